//! Targets that reload, fork, execute or die during a trace.

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::json;

use crate::checks::{
    assert_counts, assert_warns, each_rule, losses, number, service, take_registers, wait_until,
};

#[test]
fn a_reloaded_function_is_followed() {
    for python in each_rule() {
        // The old code is freed at once, or is kept alive under another name.
        for keep in ["None", "service.nap"] {
            let mut workload = Workload::start(&python, "service importlib");
            let tracer = Tracer::attach(workload.pid, "--func service.nap --count 5");
            workload.ask(&format!("service.nap(0.002), (old := {keep}), importlib.reload(service)"));
            // Short-lived functions reuse the freed address, and must not be taken for it.
            workload.send("[(eval('lambda: 0')(), service.nap(0.002)) for _ in range(20_000)]");
            let result = tracer.wait().json();
            let function = &result["functions"][0];
            assert!(
                number(&function["metrics"]["wall_ns"]["min"]) >= 2e6 && number(&function["coverage"]) < 1.0
            );
            assert_warns(&result, "service.nap was reloaded");
        }
    }
}

#[test]
fn calls_in_a_forked_child_are_not_counted_and_the_result_says_so() {
    let mut workload = service();
    let tracer = Tracer::attach(workload.pid, "--func service.first");
    assert_eq!(workload.ask("service.call_in_a_child(9)"), 0);
    let worker = workload.ask("service.fork_worker()");
    assert_eq!(take_registers(worker.as_u64().unwrap() as u32, 4).len(), 4);
    assert_warns(&assert_counts(&mut workload, tracer), &format!("were not traced: {worker}"));
}

#[test]
fn an_exec_ends_the_trace() {
    let mut workload = service();
    let tracer = Tracer::attach(workload.pid, "--func service.first");
    workload.ask("service.first(), service.execute_again()");
    workload.ask("service.first()");
    let result = tracer.wait().json();
    assert_eq!(json!([result["ended_by"], result["functions"][0]["calls"]]), json!(["target_exec", 1]));
}

#[test]
fn a_call_in_which_the_target_is_killed_is_still_open() {
    let mut workload = Workload::start(&Python::conda(13), "service");
    let tracer = Tracer::attach(workload.pid, "--func service.hangs");
    let thread = workload.ask("service.hang()");
    drop(workload);
    let result = tracer.wait().json();
    assert_eq!(result["functions"][0]["open_calls"][0]["thread"], thread);
    assert_eq!(losses(&result), [""; 0]);
}

#[test]
fn a_suspended_perfx_disarms_first() {
    let mut workload = service();
    let tracer = Tracer::attach(workload.pid, "--func service.first");
    tracer.signal(rustix::process::Signal::TSTP);
    wait_until(|| std::fs::read_to_string(format!("/proc/{}/stat", tracer.pid())).unwrap().contains(") T "));
    workload.ask("service.repeat(service.first, 50)");
    tracer.signal(rustix::process::Signal::CONT);
    let result = tracer.stop().json();
    assert_eq!(json!([result["overhead"]["hits"], result["overhead"]["gaps"]]), json!([0, 1]));
    assert!(number(&result["functions"][0]["coverage"]) < 1.0);
}
