//! Renders results, with a module for each format. `comparison`, `phrases`, `stacks` and `units` are what
//! the formats share, and `document` is what Markdown and HTML lay out.

mod chrome;
pub mod comparison;
pub mod console;
mod document;
mod folded;
mod format;
mod html;
mod json;
mod junit;
mod markdown;
mod phrases;
mod pprof;
mod stacks;
mod units;

use std::path::Path;

use serde::Serialize;

use self::console::Lines;
pub use self::format::{RunFormat, Scope};
use crate::error::Result;

/// The formats of what is no result: listings, profiles and diagnoses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Console,
    Json,
}

impl Format {
    pub fn for_file(path: &Path) -> Self {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            Self::Json
        } else {
            Self::Console
        }
    }

    pub fn render(self, result: &(impl Serialize + Lines)) -> Result<String> {
        match self {
            Self::Console => Ok(console::render(result)),
            Self::Json => json::render(result),
        }
    }
}
