//! What `perfx doctor` finds.

use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// Tracing works, but with a limit.
    Warning,
    /// The feature is absent or was not checked. Tracing does not depend on it.
    Unavailable,
    /// Tracing cannot work.
    Failed,
}
