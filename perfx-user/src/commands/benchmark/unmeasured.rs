//! Makes the rows for the benchmarks that could not be measured on one side.

use perfx_results::model::unmeasured::{Status, Unmeasured};

use crate::benchmark::subject::Subject;
use crate::benchmark::worker::{FailureKind, WorkerError};

pub fn in_working_tree(function: String, failure: WorkerError) -> Unmeasured {
    Unmeasured {
        // The row names the benchmark, so its reason need not.
        reason: failure
            .error
            .cause
            .strip_prefix(&format!("{function} "))
            .unwrap_or(&failure.error.cause)
            .to_owned(),
        function,
        status: if failure.kind == FailureKind::Skipped { Status::Skipped } else { Status::Failed },
        revision: None,
        output: failure.error.output,
    }
}

/// A benchmark of something that the `revision` does not have yet is no failure. Nor is a new or changed one that
/// fails only there, since it may expect the new behaviour.
pub fn at_revision(subject: &Subject, failure: WorkerError, revision: &str) -> Unmeasured {
    let is_new = failure.is_missing() || subject.suite.as_ref().is_some_and(|suite| suite.is_changed);
    let row = in_working_tree(subject.dotted(), failure);
    Unmeasured {
        status: if is_new && row.status == Status::Failed { Status::OnlyCurrent } else { row.status },
        revision: Some(revision.to_owned()),
        ..row
    }
}
