//! A worker is a Python process that has imported the user's code, and that calls it on request.

mod batch;
mod command;
mod error;
mod group_killer;
mod process;
mod protocol;
mod suite_modules;
mod work_modules;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use perfx_results::error::{Context, Error};
use serde::de::DeserializeOwned;

pub use self::batch::{Batch, BatchTiming};
pub use self::error::{WorkerError, WorkerResult};
pub use self::group_killer::GroupKiller;
use self::process::WorkerProcess;
pub use self::protocol::{Discovery, FailureKind, FirstCall, LoadedFunction, Primed, Renewal};
use self::protocol::{GpuTiming, Reply, Request};
use super::python_env::PythonEnv;
use super::repeatable;
use super::subject::{Subject, SuiteEntry};
use super::temp_dir::LockedTempDir;
use crate::process::Pid;
use crate::sys::signals::is_interrupted;

/// Importing and setting up may take this long, however short `--timeout` is.
const MIN_LOAD_TIMEOUT: Duration = Duration::from_mins(1);
/// Tracing allocations slows a call down, so such a call gets this many times `--timeout`.
const MEMORY_TIMEOUT_FACTOR: u32 = 30;
/// Counting instructions slows a call down even more.
const COUNTING_TIMEOUT_FACTOR: u32 = 300;

/// The real path of each imported module, by the module's name.
pub type ModuleFiles = BTreeMap<String, PathBuf>;

pub struct Worker {
    process: WorkerProcess,
    /// The folder for a suite's temporary files. It is removed after the process has ended.
    scratch: Option<LockedTempDir>,
    /// The value of `--timeout`.
    timeout: Option<Duration>,
    /// Whether a benchmark of a suite has been opened, and not yet closed.
    is_open: bool,
    pub loaded: LoadedFunction,
}

impl Worker {
    /// Starts a process that imports the function and runs `--setup`. It does not call the function yet.
    pub fn start(subject: &Subject) -> WorkerResult<Self> {
        repeatable::check_marks(subject, &subject.dotted())?;
        let mut worker = Self::spawn(&subject.env, false, subject.dotted(), subject.timeout)?;
        let loaded = worker
            .request_slowly(&Request::Load { name: &subject.name, unrepeatable: &subject.unrepeatable })?;
        worker.accept(subject, loaded)?;
        worker.request_slowly::<()>(&Request::Prepare {
            setup: &subject.setup,
            args: &subject.args,
            kwargs: &subject.kwargs,
            workload: subject.workload.as_deref(),
        })?;
        Ok(worker)
    }

    /// Starts a process that will run the benchmarks with these `names` in order. `first` is the first of them.
    pub fn start_suite(first: &Subject, suite: &SuiteEntry, names: &[&str]) -> WorkerResult<Self> {
        let mut worker = Self::spawn(&first.env, true, first.dotted(), first.timeout)?;
        let scratch = worker.make_scratch_folder()?;
        let SuiteEntry { harness, paths, .. } = suite;
        worker.request_slowly::<()>(&Request::RunSuite { harness, paths, names, scratch: &scratch })?;
        Ok(worker)
    }

    /// Lists the benchmarks in `paths` that match the expression of `-k`, in a process of its own.
    pub fn discover(env: &PythonEnv, paths: &[PathBuf], keyword: Option<&str>) -> WorkerResult<Discovery> {
        let mut worker = Self::spawn(env, true, "the search for benchmarks".to_owned(), None)?;
        let scratch = worker.make_scratch_folder()?;
        worker.request(&Request::Discover { paths, keyword, scratch: &scratch })
    }

    fn make_scratch_folder(&mut self) -> Result<PathBuf, Error> {
        let folder = LockedTempDir::new().or_fail("make a temporary folder")?;
        Ok(self.scratch.insert(folder).path().to_owned())
    }

    fn spawn(
        env: &PythonEnv,
        runs_suites: bool,
        name: String,
        timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        let process = WorkerProcess::spawn(env, runs_suites, name)?;
        let mut worker =
            Self { process, scratch: None, timeout, is_open: false, loaded: LoadedFunction::default() };
        // This request runs none of the user's code, so a failure can only be the interpreter's.
        match worker.request_slowly::<f64>(&Request::TimeReference) {
            Ok(_) => Ok(worker),
            Err(WorkerError { error, .. }) if is_interrupted() => Err(error),
            Err(WorkerError { error, .. }) => {
                let cause = format!("{} does not work as a Python of 3.8 or later", env.python.display());
                Err(Error::refusal(cause, "give another with --python").with_output(error.output))
            }
        }
    }

    /// Sets up the next benchmark of a suite, which is `subject`.
    pub fn open(&mut self, subject: &Subject) -> WorkerResult<()> {
        self.process.name = subject.dotted();
        let loaded = self.request_slowly(&Request::Open { unrepeatable: &subject.unrepeatable })?;
        self.is_open = true;
        self.accept(subject, loaded).map_err(|error| WorkerError { error, kind: FailureKind::Skipped })
    }

    /// Lets the open benchmark of a suite check its result and tear itself down, if there is one.
    pub fn close(&mut self) -> WorkerResult<()> {
        if !std::mem::take(&mut self.is_open) || self.is_stopped() {
            return Ok(());
        }
        self.request_slowly(&Request::Close)
    }

    /// Refuses the loaded function if it must not be called repeatedly.
    fn accept(&mut self, subject: &Subject, loaded: LoadedFunction) -> Result<(), Error> {
        tracing::debug!(function = loaded.defined_as, file = loaded.file, python = loaded.python, "imported");
        if !loaded.is_repeatable {
            return Err(repeatable::refusal(subject));
        }
        repeatable::check_marks(subject, &loaded.defined_as)?;
        repeatable::check_spelling(&[&subject.dotted(), &loaded.defined_as], &loaded.absent_marks)?;
        self.loaded = loaded;
        Ok(())
    }

    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    pub fn is_stopped(&self) -> bool {
        self.process.is_stopped()
    }

    /// Makes one call with the arguments and the caches that `batch` asks for.
    pub fn first_call(&mut self, batch: &Batch, measures_memory: bool) -> WorkerResult<FirstCall> {
        self.request(&Request::FirstCall { batch, measures_memory })
    }

    /// Makes the first call in a process, once the function is known.
    pub fn prime(&mut self, batch: &Batch, measures_memory: bool) -> WorkerResult<Primed> {
        self.request(&Request::Prime { batch, measures_memory })
    }

    /// Times one batch. If `cpu` is given, the batch starts on that CPU, so that the functions in a
    /// comparison can all run on the same one.
    pub fn time_batch(&mut self, batch: &Batch, cpu: Option<usize>) -> WorkerResult<BatchTiming> {
        self.request(&Request::TimeBatch { batch, cpu })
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
        self.request_within(&Request::PeakMemory { batch }, timeout)
    }

    pub fn peak_rss(&mut self) -> WorkerResult<f64> {
        self.request(&Request::PeakRss)
    }

    /// Makes one more call, and counts what it executes: in all, or also `by_place`.
    pub fn count_work<T: DeserializeOwned>(&mut self, batch: &Batch, by_place: bool) -> WorkerResult<T> {
        let timeout = self.timeout.map(|timeout| timeout.saturating_mul(COUNTING_TIMEOUT_FACTOR));
        self.request_within(&Request::CountWork { batch, by_place }, timeout)
    }

    /// Times one more call on the GPU, if the function uses PyTorch on CUDA. `wall_ns` is about how long it
    /// takes.
    pub fn time_on_gpu(&mut self, batch: &Batch, wall_ns: f64) -> WorkerResult<Option<GpuTiming>> {
        self.request(&Request::TimeOnGpu { batch, wall_ns })
    }

    pub fn module_files(&mut self) -> WorkerResult<ModuleFiles> {
        self.request_slowly(&Request::ModuleFiles)
    }

    fn request<T: DeserializeOwned>(&mut self, request: &Request) -> WorkerResult<T> {
        self.request_within(request, self.timeout)
    }

    /// Sends a request that is not about a call, so that a short `--timeout` does not apply to it.
    fn request_slowly<T: DeserializeOwned>(&mut self, request: &Request) -> WorkerResult<T> {
        self.request_within(request, self.timeout.map(|timeout| timeout.max(MIN_LOAD_TIMEOUT)))
    }

    fn request_within<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        timeout: Option<Duration>,
    ) -> WorkerResult<T> {
        let line = serde_json::to_string(request).or_fail("ask the Python process")?;
        let start = Instant::now();
        let reply = self.process.exchange(&line, timeout)?;
        tracing::trace!(took = ?start.elapsed(), "a worker has replied to {line:.100}");
        match serde_json::from_slice(&reply).or_fail("understand the Python process")? {
            Reply::Value(value) => Ok(value),
            Reply::Problem(problem) => Err(problem.into()),
            Reply::Refusal { cause, fix, kind } => {
                Err(WorkerError { error: Error::refusal(cause, fix), kind })
            }
            Reply::Exception { summary, traceback, kind } => {
                let cause = format!("{} raised {summary}", self.process.name);
                let error = if matches!(request, Request::Load { .. }) {
                    Error::failure(format!("importing {cause}"), "fix the module")
                } else {
                    Error::failure(
                        cause,
                        "fix the function, or give it what it needs with --args and --setup",
                    )
                };
                Err(WorkerError { error: error.with_output(traceback), kind })
            }
        }
    }
}
