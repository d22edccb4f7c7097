//! The target and the trace that the tests in this folder share.

use std::process::Command;

use perfx_tests::python::Python;
use perfx_tests::tracer::{Finished, Tracer, perfx};
use perfx_tests::workload::Workload;
use serde_json::Value;

use crate::support::assertions::assert_counts;

pub const WATCH_AND_HOOK: [&str; 2] = ["watch", "hook"];

pub fn start_target(python: &Python) -> Workload {
    Workload::start(python, "service self_checking process_quirks")
}

pub fn trace_arguments(pid: u32, engine: &str) -> String {
    format!("trace --pid {pid} --func service.first --engine {engine} --format json --max-overhead off")
}

pub fn attach_with(pid: u32, engine: &str) -> Tracer {
    Tracer::armed(&mut perfx(&trace_arguments(pid, engine)))
}

/// Runs the shortest possible trace, which perfx may refuse.
pub fn try_to_attach(pid: u32, engine: &str) -> Finished {
    Tracer::spawn(perfx(&trace_arguments(pid, engine)).arg("--duration=1ms")).wait()
}

pub fn assert_exact_with(workload: &mut Workload, engine: &str) -> Value {
    let tracer = attach_with(workload.pid, engine);
    assert_counts(workload, tracer)
}

/// Runs a trace, which must be exact if it starts. If perfx refuses, this returns its message.
pub fn exact_or_refused(workload: &mut Workload, command: &mut Command) -> Option<String> {
    let mut tracer = Tracer::spawn(command);
    if tracer.try_wait_for("perfx: tracing").is_some() {
        assert_counts(workload, tracer);
        return None;
    }
    let finished = tracer.wait();
    assert!(matches!(finished.code, Some(2 | 3)) && finished.stderr.contains("fix:"), "{finished:?}");
    assert_eq!(workload.ask("1"), 1);
    Some(finished.stderr)
}
