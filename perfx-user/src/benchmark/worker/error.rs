//! Why a request to a worker has failed.

use perfx_results::error::Error;

use super::protocol::{FailureKind, Problem, ProblemStatus};

pub type WorkerResult<T> = Result<T, WorkerError>;

pub struct WorkerError {
    pub error: Error,
    pub kind: FailureKind,
}

impl WorkerError {
    /// Returns whether the code uses something that this version of the project or its environment lacks.
    pub fn is_missing(&self) -> bool {
        matches!(self.kind, FailureKind::MissingModule | FailureKind::MissingApi)
    }
}

impl From<Problem> for WorkerError {
    fn from(problem: Problem) -> Self {
        let kind = match problem.status {
            ProblemStatus::Failed => FailureKind::Other,
            ProblemStatus::Skipped => FailureKind::Skipped,
            ProblemStatus::Missing => FailureKind::MissingApi,
        };
        Self {
            error: Error::failure(problem.summary, "fix the benchmark").with_output(problem.traceback),
            kind,
        }
    }
}

impl From<Error> for WorkerError {
    fn from(error: Error) -> Self {
        Self { error, kind: FailureKind::Other }
    }
}

impl From<WorkerError> for Error {
    fn from(failure: WorkerError) -> Self {
        failure.error
    }
}
