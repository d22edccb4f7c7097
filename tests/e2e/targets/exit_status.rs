//! If the target dies during a trace, the report says how.

use perfx_tests::python::{self, Python};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::json;

use crate::support::assertions::assert_warns;

fn start() -> Workload {
    let mut workload = Workload::start(&Python::conda(python::QUICK_MINOR), "busy_service resource service");
    workload.ask("resource.setrlimit(resource.RLIMIT_CORE, (0, 0)), service.hang()");
    workload
}

#[test]
fn the_result_has_the_signal_or_the_exit_status() {
    for (engine, ending, status, text) in [
        ("watch", "busy_service.die_by(11)", 139, "was killed during the trace, by signal 11 (SIGSEGV)"),
        ("hook", "busy_service.die_by(9)", 137, "by signal 9 (SIGKILL)"),
        ("watch", "os._exit(7)", 7, "with exit status 7"),
    ] {
        let mut workload = start();
        let tracer = Tracer::attach(workload.pid, &format!("--func busy_service.handle --engine {engine}"));
        workload.send(ending);
        let result = tracer.wait().json();
        assert_eq!(
            json!([result["ended_by"], result["target"]["exit_status"]]),
            json!(["target_exit", status])
        );
        assert_warns(&result, text);
    }
}

#[test]
fn a_worker_that_crashes_is_named() {
    let mut workload = start();
    let tracer = Tracer::attach(workload.pid, "--func busy_service.handle");
    let worker = workload.ask("busy_service.crash_a_worker()");
    let result = tracer.stop().json();
    assert_warns(&result, &format!("process {worker} was killed during the trace, by signal 11"));
    assert!(result["target"]["exit_status"].is_null());
}
