//! Runs `perfx trace` on a worker, as a user would, to get the kernel's metrics or to measure an engine's
//! cost.

use std::io::BufReader;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use super::worker::{Batch, Worker, WorkerResult};
use crate::sys::pre_exec::PreExec;
use crate::trace::engines::EngineKind;
use crate::trace::handshake::Handshake;
use crate::trace::privileges;

/// Batches are traced for this long, which is enough for a hundred CPU samples.
const TRACE_TIME: Duration = Duration::from_millis(200);

/// A child perfx that is tracing a worker. Dropping this ends the trace.
pub struct Tracer {
    child: Child,
    output: Option<BufReader<ChildStdout>>,
}

impl Tracer {
    /// Starts `perfx trace` on the worker, and returns once the probes are armed. An error says why they
    /// could not be armed.
    pub fn attach(
        worker: &Worker,
        function: &str,
        engine: EngineKind,
        probes_gpu: bool,
    ) -> Result<Self, String> {
        privileges::check().map_err(|error| error.cause)?;
        let mut command = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
        command.args(
            "trace --handshake --no-save --no-subprocesses --max-overhead off --format json".split(' '),
        );
        command.args(["--pid", &worker.pid().to_string(), "--func", function, "--engine", engine.name()]);
        command.args(["--gpu", if probes_gpu { "auto" } else { "false" }, "--accelerator", "false"]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        command.parent_death_signal(Signal::TERM);
        let mut child = command.spawn().map_err(|error| error.to_string())?;
        let mut tracer = Self { output: child.stdout.take().map(BufReader::new), child };
        match tracer.wait_until_armed() {
            Ok(()) => {
                tracing::debug!(function, engine = engine.name(), "tracing a worker");
                Ok(tracer)
            }
            Err(reason) => {
                tracing::debug!(function, engine = engine.name(), reason, "cannot trace a worker");
                Err(reason)
            }
        }
    }

    fn wait_until_armed(&mut self) -> Result<(), String> {
        match self.output.as_mut().and_then(Handshake::receive) {
            Some(Handshake::Armed) => Ok(()),
            Some(Handshake::Failed(cause)) => Err(cause),
            None => Err("the tracer ended unexpectedly".to_owned()),
        }
    }

    /// Ends the trace, and returns the traced function's part of the JSON result.
    pub fn finish(mut self) -> Result<Value, String> {
        self.terminate();
        let result = self.output.take().and_then(|output| serde_json::from_reader(output).ok());
        let mut result: Value = result.ok_or("the tracer gave no result")?;
        match result.pointer_mut("/functions/0") {
            Some(function) if function["calls"].as_u64() > Some(0) => Ok(function.take()),
            _ => Err("the tracer saw no call".to_owned()),
        }
    }

    fn terminate(&self) {
        let _ = rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), Signal::TERM);
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.terminate();
        // With its pipe closed, the child cannot block on writing a result that nobody reads.
        self.output = None;
        let _ = self.child.wait();
    }
}

/// Traces some more batches, after the timed ones. Each batch counts as one call in the result.
///
/// The outer error is a failure of the worker. The inner error says why the batches could not be traced, and
/// the benchmark goes on after it.
pub fn trace_batches(
    worker: &mut Worker,
    batch: &Batch,
    probes_gpu: bool,
) -> WorkerResult<Result<Value, String>> {
    let function = if batch.is_async() { "__main__.await_batch" } else { "__main__.run_batch" };
    let tracer = match Tracer::attach(worker, function, EngineKind::Hook, probes_gpu) {
        Ok(tracer) => tracer,
        Err(reason) => return Ok(Err(reason)),
    };
    let start = Instant::now();
    while start.elapsed() < TRACE_TIME {
        worker.time_batch(batch, None)?;
    }
    Ok(tracer.finish())
}
