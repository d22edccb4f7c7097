//! Where and how a worker's interpreter runs.

use std::ffi::OsString;
use std::path::PathBuf;

/// An interpreter, with all that decides which code it imports. Each revision in a comparison has its own.
#[derive(Clone, Debug, Default)]
pub struct PythonEnv {
    pub python: PathBuf,
    /// The worker's working directory, if it is not perfx's own.
    pub folder: Option<PathBuf>,
    /// Environment variables that the worker and its children get besides perfx's own.
    pub variables: Vec<(OsString, OsString)>,
}
