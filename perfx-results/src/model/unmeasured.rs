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
    /// It is new, and does not run at the revision of `--against`.
    OnlyCurrent,
    /// The revision has it in another form, and the new form fails there. It counts as inconclusive.
    Changed,
    /// The working tree no longer has it.
    OnlyBaseline,
}

impl Status {
    pub const WORST_FIRST: [Self; 5] =
        [Self::Failed, Self::Changed, Self::OnlyCurrent, Self::OnlyBaseline, Self::Skipped];

    /// The word that a report has in place of a verdict.
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::OnlyCurrent => "new",
            Self::Changed => "changed",
            Self::OnlyBaseline => "removed",
        }
    }
}

impl Unmeasured {
    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed
    }

    /// Gives the reason, with the side that it applies to.
    pub fn explanation(&self) -> String {
        let reason = &self.reason;
        match (self.status, &self.revision) {
            (Status::Changed, _) => {
                format!("not compared, since its new code fails at the revision: {reason}")
            }
            (Status::OnlyCurrent, _) => format!("only in the working tree: {reason}"),
            (Status::OnlyBaseline, _) => format!("only in the baseline: {reason}"),
            (Status::Failed | Status::Skipped, Some(revision)) => format!("at {revision}: {reason}"),
            (Status::Failed | Status::Skipped, None) => reason.clone(),
        }
    }
}
