//! What a format consists of. Each file in `formats/` defines one, and `formats/mod.rs` lists them.

use super::view::elements::View;
use crate::error::Result;
use crate::model::{Report, Trace};

pub struct Definition {
    /// The value of `--format`.
    pub name: &'static str,
    /// Other values of `--format` that mean the same.
    pub aliases: &'static [&'static str],
    /// The format's line in `--help`.
    pub help: &'static str,
    /// What an error calls a report in this format, as in "can be written as JUnit XML".
    pub noun: &'static str,
    /// The endings of a file's name that choose this format, in lower case. Messages suggest the first.
    pub extensions: &'static [&'static str],
    /// A binary format is refused where it would go to a terminal.
    pub is_binary: bool,
    pub renderer: Renderer,
}

/// The function that writes a format. The type of its argument decides which results can be written in the
/// format.
#[derive(Clone, Copy)]
pub enum Renderer {
    /// The format lays out the view, and so fits any result.
    View(fn(View) -> Result<Rendered>),
    /// The format writes the result as it is, and so fits any result.
    Data(fn(&Report) -> Result<Rendered>),
    /// The format fits only a result that has verdicts.
    Comparison(fn(&Report, RenderOptions) -> Result<Rendered>),
    /// The format fits only a single trace.
    Trace(fn(&Trace) -> Result<Rendered>),
}

#[derive(Clone, Copy, Default)]
pub struct RenderOptions {
    /// An inconclusive comparison counts as a failure, as under `--fail-on-inconclusive`.
    pub fails_on_inconclusive: bool,
}

pub struct Rendered {
    pub bytes: Vec<u8>,
    /// The caveats that the format has no place for, which the caller prints on stderr.
    pub warnings: Vec<&'static str>,
}

impl From<String> for Rendered {
    fn from(text: String) -> Self {
        Self { bytes: text.into_bytes(), warnings: Vec::new() }
    }
}
