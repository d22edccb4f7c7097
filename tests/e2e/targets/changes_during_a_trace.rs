//! A trace survives a target that reloads a module or is killed, and a perfx that is suspended.

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::json;

use crate::support::assertions::assert_warns;
use crate::support::builds::one_build_per_watch_rule;
use crate::support::json::{losses, number};
use crate::support::processes::{start_service, wait_until};

#[test]
fn a_reloaded_function_is_followed() {
    for python in one_build_per_watch_rule() {
        // The old code is freed at once, or is kept alive under another name.
        for keep in ["None", "service.nap"] {
            let mut workload = Workload::start(&python, "service importlib");
            let tracer = Tracer::attach(workload.pid, "--func service.nap --count 5");
            workload.ask(&format!("service.nap(0.002), (old := {keep}), importlib.reload(service)"));
            // Short-lived functions reuse the freed address, and must not be mistaken for the old function.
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
fn under_hook_a_reload_loses_no_call() {
    for python in [10, 13].map(Python::conda) {
        let mut workload = Workload::start(&python, "service importlib");
        let tracer = Tracer::attach(workload.pid, "--func service.first --engine hook");
        workload.ask("[(service.first(), importlib.reload(service), service.first()) for _ in range(3)]");
        let function = &tracer.stop().json()["functions"][0];
        assert_eq!(json!([function["calls"], function["coverage"]]), json!([6, 1.0]));
    }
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
    let mut workload = start_service();
    let tracer = Tracer::attach(workload.pid, "--func service.first");
    tracer.signal(rustix::process::Signal::TSTP);
    wait_until(|| std::fs::read_to_string(format!("/proc/{}/stat", tracer.pid())).unwrap().contains(") T "));
    workload.ask("service.repeat(service.first, 50)");
    tracer.signal(rustix::process::Signal::CONT);
    let result = tracer.stop().json();
    assert_eq!(json!([result["overhead"]["hits"], result["overhead"]["gaps"]]), json!([0, 1]));
    assert!(number(&result["functions"][0]["coverage"]) < 1.0);
}
