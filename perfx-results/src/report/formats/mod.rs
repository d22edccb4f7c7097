//! The table of output formats. The values of `--format`, their help, the choice by a file's extension and
//! the errors for a format that does not fit a result are all derived from this table.
//!
//! To add a format, write a module that defines `FORMAT`, and give it a line in the table.

mod chrome;
pub mod console;
mod folded;
mod html;
pub mod json;
mod junit;
mod markdown;
mod pprof;

use super::format_definition::Definition;

macro_rules! formats {
    ($($variant:ident => $definition:path,)*) => {
        /// A format in which a [`Report`](crate::model::Report) can be written.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ReportFormat {
            $($variant,)*
        }

        impl ReportFormat {
            pub(super) const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(super) fn definition(self) -> &'static Definition {
                match self {
                    $(Self::$variant => &$definition,)*
                }
            }
        }
    };
}

// `--help` lists the formats in this order.
formats! {
    Console => console::FORMAT,
    Json => json::FORMAT,
    Markdown => markdown::FORMAT,
    Html => html::FORMAT,
    Junit => junit::FORMAT,
    Chrome => chrome::FORMAT,
    Pprof => pprof::FORMAT,
    Folded => folded::FORMAT,
}
