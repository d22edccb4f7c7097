//! A worker is a Python process that has imported the user's function, and that calls it on request.

mod batch;
mod command;
mod group_killer;
mod process;
mod protocol;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use perfx_results::error::{Context, Error};
use serde::de::DeserializeOwned;

pub use self::batch::Batch;
use self::process::WorkerProcess;
use self::protocol::{BatchTiming, GpuTiming, Reply, Request};
pub use self::protocol::{FirstCall, LoadedFunction};
use super::repeatable;
use super::subject::Subject;
use crate::process::Pid;
use crate::sys::signals::is_interrupted;

/// Importing and setting up may take this long, however short `--timeout` is.
const MIN_LOAD_TIMEOUT: Duration = Duration::from_mins(1);
/// Tracing allocations slows a call down, so such a call gets this many times `--timeout`.
const MEMORY_TIMEOUT_FACTOR: u32 = 30;

/// Why a request has failed. The flags mark the failures from which a caller may be able to recover.
pub struct WorkerError {
    pub error: Error,
    /// Whether a module that had to be imported does not exist.
    pub is_missing: bool,
    /// Whether the input was too large for the stack or for memory.
    pub is_too_large: bool,
}

impl From<Error> for WorkerError {
    fn from(error: Error) -> Self {
        Self { error, is_missing: false, is_too_large: false }
    }
}

impl From<WorkerError> for Error {
    fn from(failure: WorkerError) -> Self {
        failure.error
    }
}

pub type WorkerResult<T> = Result<T, WorkerError>;

/// The real path of each imported module, by the module's name.
pub type ModuleFiles = BTreeMap<String, PathBuf>;

pub struct Worker {
    process: WorkerProcess,
    /// The dotted name of the function, for messages.
    name: String,
    /// The value of `--timeout`.
    timeout: Option<Duration>,
    pub loaded: LoadedFunction,
}

impl Worker {
    /// Starts a process that imports the function and runs `--setup`. It does not call the function yet.
    pub fn start(subject: &Subject) -> WorkerResult<Self> {
        let name = subject.dotted();
        repeatable::check_marks(subject, &name)?;
        let mut worker = Self {
            process: WorkerProcess::spawn(subject)?,
            name,
            timeout: subject.timeout.map(|timeout| timeout.max(MIN_LOAD_TIMEOUT)),
            loaded: LoadedFunction::default(),
        };
        worker.check_interpreter(subject)?;
        worker.load(subject)?;
        worker.request::<()>(&Request::Prepare {
            setup: &subject.setup,
            arguments: &subject.arguments,
            workload: subject.workload.as_deref(),
        })?;
        worker.timeout = subject.timeout;
        Ok(worker)
    }

    /// Sends a request that runs none of the user's code, so that a failure can only be the interpreter's.
    fn check_interpreter(&mut self, subject: &Subject) -> Result<(), Error> {
        let Err(WorkerError { error, .. }) = self.time_reference() else { return Ok(()) };
        if is_interrupted() {
            return Err(error);
        }
        let cause = format!("{} does not work as a Python of 3.8 or later", subject.python.display());
        Err(Error::refusal(cause, "give another with --python").with_output(error.output))
    }

    /// Imports the function, and refuses it if it must not be called repeatedly.
    fn load(&mut self, subject: &Subject) -> WorkerResult<()> {
        let import_paths = subject.import_paths.iter().map(|path| path.to_string_lossy().into_owned());
        let loaded: LoadedFunction = self.request(&Request::Load {
            name: &subject.name,
            import_paths: import_paths.collect(),
            unrepeatable: &subject.unrepeatable,
        })?;
        tracing::debug!(function = loaded.defined_as, file = loaded.file, python = loaded.python, "imported");
        if !loaded.is_repeatable {
            return Err(repeatable::refusal(subject).into());
        }
        repeatable::check_marks(subject, &loaded.defined_as)?;
        repeatable::check_spelling(&[&self.name, &loaded.defined_as], &loaded.absent_marks)?;
        self.loaded = loaded;
        Ok(())
    }

    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    pub fn first_call(&mut self, n: u64) -> WorkerResult<FirstCall> {
        self.request(&Request::FirstCall { n })
    }

    /// Times one batch. If `cpu` is given, the batch starts on that CPU, so that the functions in a
    /// comparison can all run on the same one.
    pub fn time_batch(&mut self, batch: &Batch, cpu: Option<usize>) -> WorkerResult<BatchTiming> {
        let Batch { n, ref kind, calls, is_fresh } = *batch;
        self.request(&Request::TimeBatch { n, kind, calls, is_fresh, cpu })
    }

    /// Returns the nanoseconds that a fixed piece of work takes, which show how fast the machine is now.
    pub fn time_reference(&mut self) -> WorkerResult<f64> {
        self.request(&Request::TimeReference)
    }

    /// Returns the nanoseconds that the timed loop itself adds to each call.
    pub fn time_empty_loop(&mut self) -> WorkerResult<f64> {
        self.request(&Request::TimeEmptyLoop)
    }

    /// Makes one more call, and returns the most bytes that it had allocated at once.
    pub fn peak_memory(&mut self, batch: &Batch) -> WorkerResult<f64> {
        let timeout = self.timeout.map(|timeout| timeout.saturating_mul(MEMORY_TIMEOUT_FACTOR));
        self.request_within(&Request::PeakMemory { n: batch.n, is_fresh: batch.is_fresh }, timeout)
    }

    pub fn peak_rss(&mut self) -> WorkerResult<f64> {
        self.request(&Request::PeakRss)
    }

    /// Times one more call on the GPU, if the function uses PyTorch on CUDA. `wall_ns` is about how long it
    /// takes.
    pub fn time_on_gpu(&mut self, batch: &Batch, wall_ns: f64) -> WorkerResult<Option<GpuTiming>> {
        self.request(&Request::TimeOnGpu { n: batch.n, is_fresh: batch.is_fresh, wall_ns })
    }

    pub fn module_files(&mut self) -> WorkerResult<ModuleFiles> {
        self.request(&Request::ModuleFiles)
    }

    fn request<T: DeserializeOwned>(&mut self, request: &Request) -> WorkerResult<T> {
        self.request_within(request, self.timeout)
    }

    fn request_within<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        timeout: Option<Duration>,
    ) -> WorkerResult<T> {
        let line = serde_json::to_string(request).or_fail("ask the Python process")?;
        let reply = self.process.exchange(&line, timeout)?;
        match serde_json::from_slice(&reply).or_fail("understand the Python process")? {
            Reply::Value(value) => Ok(value),
            Reply::Refusal { cause, fix, is_missing } => {
                Err(WorkerError { error: Error::refusal(cause, fix), is_missing, is_too_large: false })
            }
            Reply::Exception { summary, traceback, is_missing, is_too_large } => {
                let cause = format!("{} raised {summary}", self.name);
                let error = if matches!(request, Request::Load { .. }) {
                    Error::failure(format!("importing {cause}"), "fix the module")
                } else {
                    Error::failure(
                        cause,
                        "fix the function, or give it what it needs with --args and --setup",
                    )
                };
                Err(WorkerError { error: error.with_output(traceback), is_missing, is_too_large })
            }
        }
    }
}
