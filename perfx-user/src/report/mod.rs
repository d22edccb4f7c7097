//! Renders results: one module for each format, and one for what is shown during a trace.

mod console;
mod explanation;
mod histogram;
pub mod live;
mod profile;
mod tables;

use std::path::Path;

use serde::Serialize;

use crate::error::{Context, Result};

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
            Self::Json => Ok(serde_json::to_string_pretty(result).or_fail("write JSON")? + "\n"),
        }
    }
}

/// A result's form for the console.
pub trait Lines {
    fn lines(&self) -> Vec<String>;
}
