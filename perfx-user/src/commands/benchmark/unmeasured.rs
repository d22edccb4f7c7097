//! Makes the rows for the benchmarks that could not be measured on one side.

use perfx_results::model::unmeasured::{Status, Unmeasured};

use crate::benchmark::subject::{History, Subject};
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

/// A benchmark that is newer than the `revision` may need what that lacks, which is no failure. One that the
/// revision has in the same form must work there.
pub fn at_revision(subject: &Subject, failure: WorkerError, revision: &str) -> Unmeasured {
    let status = match subject.suite.as_ref().map(|suite| suite.history) {
        _ if failure.kind == FailureKind::Skipped => Status::Skipped,
        Some(History::New) => Status::OnlyCurrent,
        Some(History::Changed) => Status::Changed,
        None if failure.is_missing() => Status::OnlyCurrent,
        Some(History::Same) | None => Status::Failed,
    };
    Unmeasured { status, revision: Some(revision.to_owned()), ..in_working_tree(subject.dotted(), failure) }
}
