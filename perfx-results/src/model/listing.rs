//! What `perfx list` finds.

use serde::Serialize;

use super::Pid;

#[derive(Serialize)]
pub struct Listing {
    pub pid: Pid,
    pub python: String,
    pub functions: Vec<Listed>,
}

#[derive(Serialize)]
pub struct Listed {
    pub name: String,
    pub file: String,
    pub line: u32,
    pub kind: &'static str,
    /// The engines that can trace it.
    pub engines: Vec<&'static str>,
    /// Why the watch engine cannot.
    pub obstacle: Option<String>,
}
