//! A line of Python code.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A line of Python code.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema)]
pub struct Place {
    pub function: Arc<str>,
    pub file: Arc<str>,
    pub line: u32,
}

/// Shows the file's name and the line, such as `cache.py:31`.
impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.file.rsplit('/').next().unwrap_or_default(), self.line)
    }
}
