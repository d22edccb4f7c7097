//! Renders results: one module for each format, and one for what is shown during a trace.

mod activity;
pub mod comparison;
pub mod console;
mod devices;
mod explanation;
mod histogram;
mod junit;

mod markdown;
mod profile;
mod run;
mod tables;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::model::Trace;
use crate::model::run::Run;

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

/// The formats of a result that is saved, or that perfx has timed itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RunFormat {
    Console,
    Json,
    Markdown,
    /// JUnit XML, for a comparison
    Junit,
}

impl RunFormat {
    pub fn for_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "txt" => Some(Self::Console),
            "json" => Some(Self::Json),
            "md" | "markdown" => Some(Self::Markdown),
            "xml" => Some(Self::Junit),
            _ => None,
        }
    }

    /// `json` is the whole of the result, which can be more than `run`.
    pub fn render(self, run: &Run, json: &Value, fails_on_inconclusive: bool) -> Result<String> {
        match self {
            Self::Console if run.kind == "trace" => {
                let damaged =
                    |error| Error::refusal(format!("the trace is damaged: {error}"), "use --format json");
                Format::Console.render(&Trace::deserialize(json).map_err(damaged)?)
            }
            Self::Console => Format::Console.render(run),
            Self::Json => Ok(serde_json::to_string_pretty(json).or_fail("write JSON")? + "\n"),
            Self::Markdown => Ok(markdown::render(run)),
            Self::Junit => Ok(junit::render(run, fails_on_inconclusive)),
        }
    }
}

/// A result's form for the console.
pub trait Lines {
    fn lines(&self) -> Vec<String>;
}
