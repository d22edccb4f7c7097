//! Places where profilers are known to fail. In each, perfx is exact or says what to do.

mod builds;
mod confined;
mod copies;
mod neighbours;
mod upheavals;

use std::process::Command;

use perfx_tests::python::Python;
use perfx_tests::tracer::{Finished, Tracer, is_in_state, perfx};
use perfx_tests::workload::Workload;
use serde_json::Value;

use crate::checks::assert_counts;

const BOTH: [&str; 2] = ["watch", "hook"];

fn start(python: &Python) -> Workload {
    Workload::start(python, "service sturdy surroundings")
}

fn arguments(pid: u32, engine: &str) -> String {
    format!("trace --pid {pid} --func service.first --engine {engine} --format json --max-overhead off")
}

fn attach(pid: u32, engine: &str) -> Tracer {
    Tracer::armed(&mut perfx(&arguments(pid, engine)))
}

fn attempt(pid: u32, engine: &str) -> Finished {
    Tracer::spawn(perfx(&arguments(pid, engine)).arg("--duration=1ms")).wait()
}

fn assert_exact(workload: &mut Workload, engine: &str) -> Value {
    let tracer = attach(workload.pid, engine);
    assert_counts(workload, tracer)
}

/// A trace that starts must be exact. Returns the message of one that does not.
fn exact_or_refused(workload: &mut Workload, command: &mut Command) -> Option<String> {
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
