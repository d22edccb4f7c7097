//! A benchmark that a run has found, and has no figures or no verdict for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A benchmark that a run has found, and has no figures or no verdict for.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Unmeasured {
    /// The benchmark's name, or that of a file that could not be imported.
    pub function: String,
    pub status: Status,
    /// The revision at which it failed or was skipped, unless that happened in the working tree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// What happened, in one line.
    pub reason: String,
    /// The traceback, or what the process wrote before it crashed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

/// Why a benchmark has no figures or no verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It raised, crashed or timed out. This makes the exit code 3.
    Failed,
    /// Its suite skips it, or it is marked as not repeatable.
    Skipped,
    /// The revision of `--against` lacks something that it uses.
    OnlyCurrent,
    /// The working tree no longer has it.
    OnlyBaseline,
}
