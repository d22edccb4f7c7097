//! A coroutine's wait for its loop is told from what it awaits, and a hung request from an idle connection.

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;

use super::cases::{HOOK, WATCH, web_pythons};
use super::faults::{Fault, UNTIL_HUNG, assert_healthy, assert_names_the_fault};
use super::service::{FASTAPI, Service, attach, stop};
use crate::support::json::number;

/// The workload reads its clock a little before or after each event.
const TOLERANCE_NS: f64 = 4e6;

fn assert_split_is_the_workloads_own(scenario: &str) {
    for python in web_pythons(13) {
        for event_loop in ["asyncio", "uvloop"] {
            let mut workload = Workload::start(&python, "loop_waits");
            workload.ask(&format!("loop_waits.choose_loop('{event_loop}')"));
            let tracer = Tracer::attach(workload.pid, "--func loop_waits.waits --engine hook");
            let truth = workload.ask(&format!("loop_waits.run(loop_waits.{scenario})"));
            let result = tracer.stop().json();
            for metric in ["suspended_ns", "loop_wait_ns"] {
                let found = &result["functions"][0]["metrics"][metric];
                let is_close = |median: f64| (median - number(&truth[metric])).abs() < TOLERANCE_NS;
                let case = format!("{event_loop} on {}", python.label);
                assert!(
                    found["median"].as_f64().is_some_and(is_close),
                    "{case}: {metric} is {found}, in {truth}"
                );
            }
        }
    }
}

#[test]
fn the_time_from_a_futures_result_to_the_resumption_is_a_wait_for_the_loop() {
    assert_split_is_the_workloads_own("for_a_future");
}

#[test]
fn the_time_by_which_a_timer_is_overdue_is_a_wait_for_the_loop() {
    assert_split_is_the_workloads_own("for_a_timer");
}

#[test]
fn a_sleep_on_an_idle_loop_is_no_wait_for_the_loop() {
    assert_split_is_the_workloads_own("on_an_idle_loop");
}

/// The lifespan and one websocket are open before perfx attaches, and another websocket opens afterwards.
#[test]
fn a_lifespan_and_an_open_websocket_are_not_hung_calls() {
    let mut service = Service::web(&Python::conda(13), FASTAPI);
    assert_eq!(service.client.ask("client.open_websocket()"), 101);
    for engine in [WATCH, HOOK] {
        println!("\n=== {engine}");
        let tracer = attach(service.pid, engine);
        assert_eq!(service.client.ask("client.open_websocket()"), 101);
        let counts = service.client.ask("client.plant('none', orders=10)");
        std::thread::sleep(UNTIL_HUNG);
        let result = stop(tracer);
        assert_healthy(&result);
        service.assert_counts(&result, engine, counts);
    }
}

#[test]
fn a_request_that_hung_at_an_await_before_the_trace_is_reported() {
    let mut service = Service::web(&Python::conda(13), FASTAPI);
    service.client.ask("client.plant('hung_call', orders=1)");
    for engine in [WATCH, HOOK] {
        println!("\n=== {engine}");
        let tracer = attach(service.pid, engine);
        std::thread::sleep(UNTIL_HUNG);
        let result = stop(tracer);
        assert_names_the_fault(&result, Fault::HungCall, FASTAPI.view);
        assert_eq!(result["functions"][0]["open_call_count"], 1);
    }
    service.client.ask("client.recover()");
}
