//! Coroutines, generators and greenlets are counted exactly, and each is charged only for its own steps.

use perfx_tests::python::{Python, WEB_MINORS};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::support::builds::builds;
use crate::support::ground_truth::{MedianRule, assert_exact_on, find_mismatch};
use crate::support::json::{is_within, losses, number};
use crate::support::schema::assert_fits_the_schema;

fn with_coroutines() -> Vec<(&'static str, Python)> {
    builds().into_iter().filter(|(engine, python)| *engine != "watch" || python.minor >= 11).collect()
}

fn with_steps() -> Vec<(&'static str, Python)> {
    builds().into_iter().filter(|(engine, _)| *engine != "watch").collect()
}

#[test]
fn five_hundred_interleaved_coroutines_some_raising_and_some_cancelled() {
    for (engine, python) in with_coroutines() {
        let mut workload = Workload::start(&python, "ground_truth coroutines");
        let selector = format!("coroutines.request --engine {engine}");
        let found =
            find_mismatch(&mut workload, &selector, "coroutines.run_requests", "500", MedianRule::Same);
        assert_eq!(found, None, "{engine} on {}", python.label);
    }
}

#[test]
fn coroutines_that_never_wait_are_counted() {
    assert_exact_on(&with_coroutines(), "coroutines", &[("quick", "quick")], MedianRule::Same);
}

#[test]
fn a_start_that_the_jit_hides_from_watch_is_a_counted_loss() {
    for python in Python::all().iter().filter(|python| python.jit) {
        let mut workload = Workload::start(python, "ground_truth coroutines");
        let tracer = Tracer::attach(workload.pid, "--func coroutines.quick");
        workload.ask("coroutines.run_quick(12_000)");
        let result = tracer.stop().json();
        let calls = number(&result["functions"][0]["calls"]);
        let unseen = number(&result["lost"]["start_not_seen"]);
        assert_eq!(((calls + unseen) as u32, unseen > 0.0), (12_000, python.minor >= 15), "{}", python.label);
    }
}

#[test]
fn generators_are_counted_however_they_end() {
    assert_exact_on(
        &with_steps(),
        "coroutines",
        &[("generators", "numbers"), ("streams", "stream")],
        MedianRule::Same,
    );
    assert_exact_on(
        &with_steps(),
        "coroutines",
        &[("abandoned", "unguarded"), ("dropped_streams", "endless")],
        MedianRule::NoShorter,
    );
}

#[test]
fn thousands_in_flight_are_open_calls_or_counted_losses() {
    for (engine, minor) in [("watch", 11), ("watch", 13), ("hook", 10), ("hook", 13)] {
        let mut workload = Workload::start(&Python::conda(minor), "coroutines");
        let pid = workload.pid;
        let arguments = format!("--func coroutines.waits --engine {engine}");
        let tracer = Tracer::attach(pid, &arguments);
        workload.ask("(older := coroutines.leave_in_flight(5000))");
        let function = &tracer.stop().json()["functions"][0];
        assert_eq!(json!([function["calls"], function["open_call_count"]]), json!([0, 5000]));

        let tracer = Tracer::attach(pid, &arguments);
        workload.ask("coroutines.leave_in_flight(5000)(), older()");
        let result = tracer.stop().json();
        assert_eq!(result["functions"][0]["calls"], 5000, "{engine} on 3.{minor}");
        assert_eq!(losses(&result), ["start_not_seen=5000"], "{engine} on 3.{minor}");
    }
}

/// Checks a function whose calls compute for 5 ms, and are suspended while other code computes for 20 ms.
fn assert_own_cpu_time(function: &Value) {
    let metrics = &function["metrics"];
    assert!(is_within(&metrics["cpu_ns"]["median"], 5e6, 0.1), "{}", metrics["cpu_ns"]);
    assert!(number(&metrics["suspended_ns"]["min"]) >= 20e6, "{}", metrics["suspended_ns"]);
    let total = |metric: &str| metrics[metric]["total"].as_u64().unwrap();
    let parts = ["cpu_ns", "runqueue_ns", "blocked_ns", "suspended_ns"];
    assert_eq!(total("wall_ns"), parts.map(total).iter().sum::<u64>());
}

#[test]
fn a_call_is_charged_only_for_its_own_steps() {
    for (engine, python) in with_steps() {
        let mut workload = Workload::start(&python, "coroutines");
        let tracer =
            Tracer::attach(workload.pid, &format!("--func coroutines.computes_and_* --engine {engine}"));
        workload.ask("coroutines.run_beside_a_busy_task()");
        let result = tracer.stop().json();
        assert_eq!(
            json!([result["functions"][0]["kind"], result["functions"][1]["kind"]]),
            json!(["coroutine", "generator"])
        );
        result["functions"].as_array().unwrap().iter().for_each(assert_own_cpu_time);
        assert_fits_the_schema(&result);
    }
}

#[test]
fn under_gevent_no_other_greenlet_is_charged_to_the_call() {
    for python in WEB_MINORS.map(Python::conda) {
        let mut workload = Workload::start(&python, "coroutines gevent greenlet");
        workload.ask("greenlet.settrace(rival := lambda *_: seen.append(1)), (seen := [])");
        let tracer = Tracer::attach(workload.pid, "--func coroutines.cooperates --engine hook");
        workload.ask("coroutines.run_under_gevent()");
        assert_own_cpu_time(&tracer.stop().json()["functions"][0]);
        let after = workload.ask("len(seen) > 9, gevent.sleep(0), greenlet.gettrace() is rival");
        assert_eq!(after, json!([true, null, true]));
    }
}

#[test]
fn watch_says_that_it_cannot_split_a_coroutine() {
    let mut workload = Workload::start(&Python::conda(12), "coroutines");
    let tracer = Tracer::attach(workload.pid, "--func coroutines.parent");
    workload.ask("coroutines.run_parents_and_leaves()");
    let result = tracer.stop().json();
    for metric in ["cpu_ns", "runqueue_ns", "blocked_ns", "suspended_ns"] {
        assert!(
            result["functions"][0]["metrics"][metric]["unavailable"]
                .as_str()
                .unwrap()
                .contains("--engine hook")
        );
    }
    assert!(result["functions"][0]["slowest_calls"][0].get("cpu_ns").is_none());
    assert_fits_the_schema(&result);
}
