//! Renders results: one module for each format, and one for what is shown during a trace.

mod activity;
mod chrome;
pub mod comparison;
pub mod console;
mod devices;
mod document;
mod explanation;
mod folded;
mod format;
mod histogram;
mod html;
mod json;
mod junit;
mod markdown;
mod pprof;
mod profile;
mod run;
mod stacks;
mod tables;

use std::path::Path;

use serde::Serialize;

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
            // Escaping whole lines means that no renderer can forget to escape a name.
            Self::Console => {
                Ok(result.lines().iter().map(|line| crate::text::printable(line.trim_end()) + "\n").collect())
            }
            Self::Json => json::render(result),
        }
    }
}

/// A result's form for the console.
pub trait Lines {
    fn lines(&self) -> Vec<String>;
}
