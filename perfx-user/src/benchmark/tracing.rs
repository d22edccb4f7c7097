//! Runs `perfx trace` on a worker, as a user would.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use super::orphans;
use super::worker::{Answer, Batch, Worker};
use crate::trace::backend::bpf::privileges;
use crate::trace::engines::Engine;

/// Enough for a hundred CPU samples.
const TELEMETRY_PASS: Duration = Duration::from_millis(200);

pub struct Tracing(Child);

impl Tracing {
    /// Returns once the probes are armed. An error is the reason why they cannot be.
    pub fn attach(worker: &Worker, function: &str, engine: Engine, probes_gpu: bool) -> Result<Self, String> {
        privileges::check().map_err(|error| error.cause)?;
        let mut command = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
        command.args("trace --no-save --no-subprocesses --max-overhead off --format json".split(' '));
        command.args(["--pid", &worker.pid().to_string(), "--func", function, "--engine", engine.name()]);
        command.args(["--gpu", if probes_gpu { "auto" } else { "false" }, "--accelerator", "false"]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        orphans::signal_when_perfx_ends(&mut command, Signal::TERM);
        let mut tracing = Self(command.spawn().map_err(|error| error.to_string())?);
        for line in tracing
            .0
            .stderr
            .iter_mut()
            .flat_map(|stderr| BufReader::new(stderr).lines().map_while(Result::ok))
        {
            if let Some(cause) = line.strip_prefix("perfx: error: ") {
                return Err(cause.to_owned());
            }
            if line.starts_with("perfx: tracing") {
                return Ok(tracing);
            }
        }
        Err("the tracer ended unexpectedly".to_owned())
    }

    /// The traced function's part of the result.
    pub fn finish(mut self) -> Result<Value, String> {
        self.interrupt();
        let mut output = Vec::new();
        self.0.stdout.as_mut().map(|stdout| stdout.read_to_end(&mut output));
        let mut result: Value = serde_json::from_slice(&output).map_err(|_| "the tracer gave no result")?;
        let function = result.pointer_mut("/functions/0").map(Value::take);
        function
            .filter(|function| function["calls"].as_u64() > Some(0))
            .ok_or_else(|| "the tracer saw no call".to_owned())
    }

    fn interrupt(&self) {
        let _ = rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), Signal::TERM);
    }
}

impl Drop for Tracing {
    fn drop(&mut self) {
        self.interrupt();
        (self.0.stdout, self.0.stderr) = (None, None);
        let _ = self.0.wait();
    }
}

/// Traces some more batches, after the timed ones. Each counts as one call.
pub fn telemetry(worker: &mut Worker, batch: &Batch, probes_gpu: bool) -> Answer<Result<Value, String>> {
    let is_async = ["coroutine", "async generator"].contains(&batch.kind.as_str());
    let tracing = match Tracing::attach(
        worker,
        if is_async { "__main__.await_batch" } else { "__main__.run_batch" },
        Engine::Hook,
        probes_gpu,
    ) {
        Ok(tracing) => tracing,
        Err(reason) => return Ok(Err(reason)),
    };
    let start = Instant::now();
    while start.elapsed() < TELEMETRY_PASS {
        worker.time(batch, None)?;
    }
    Ok(tracing.finish())
}
