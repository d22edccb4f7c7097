//! What `perfx list` finds.

use serde::Serialize;

use super::pid::Pid;

#[derive(Serialize)]
pub struct Listing {
    pub pid: Pid,
    pub python: String,
    pub functions: Vec<Listed>,
}

/// A function that the process has loaded.
#[derive(Serialize)]
pub struct Listed {
    pub name: String,
    pub file: String,
    pub line: u32,
    pub kind: &'static str,
    /// The engines that can trace the function.
    pub engines: Vec<&'static str>,
    /// The reason why the watch engine cannot trace the function, if there is one.
    pub obstacle: Option<String>,
}
