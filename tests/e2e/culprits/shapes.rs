//! Each round trip is counted for the right call, however the call makes it, or else the count is withheld.

use perfx_tests::launched::Launched;
use perfx_tests::python::{Python, QUICK_MINOR};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::support::json::{contains_text, items};

fn trace(functions: &[&str], calls: &str) -> (Value, String) {
    let mut workload = Workload::start(&Python::conda(QUICK_MINOR), "round_trips");
    let selectors: Vec<String> = functions.iter().map(|name| format!("--func round_trips.{name}")).collect();
    let tracer = Tracer::attach(workload.pid, &format!("--engine hook {}", selectors.join(" ")));
    workload.ask(calls);
    (tracer.stop().json(), format!("127.0.0.1:{}", workload.ask("round_trips.DATABASE[1]")))
}

fn round_trips<'a>(result: &'a Value, function: &str) -> &'a Value {
    let is_named = |traced: &&Value| traced["name"] == format!("round_trips.{function}");
    &items(&result["functions"]).iter().find(is_named).unwrap()["metrics"]["round_trips"]
}

fn spread(round_trips: &Value) -> Value {
    json!([round_trips["count"], round_trips["min"], round_trips["max"]])
}

#[test]
fn a_coroutine_has_its_own_count_even_if_a_traced_call_runs_its_loop() {
    let (result, _) = trace(&["run_a_loop", "in_its_own_steps"], "round_trips.run_a_loop()");
    assert_eq!(spread(round_trips(&result, "in_its_own_steps")), json!([5, 3, 3]));
    assert_eq!(spread(round_trips(&result, "run_a_loop")), json!([1, 30, 30]));
}

#[test]
fn round_trips_in_other_tasks_or_threads_are_no_exact_zero() {
    let functions = ["in_other_tasks", "in_a_pool"];
    let (result, _) =
        trace(&functions, "round_trips.run_a_loop(), [round_trips.in_a_pool() for _ in range(5)]");
    for function in functions {
        let metric = round_trips(&result, function);
        assert!(contains_text(&metric["unavailable"], "other tasks or threads"), "{function}: {metric}");
    }
}

#[test]
fn a_longer_loop_of_quick_round_trips_does_not_hide_a_slow_one() {
    let (result, database) = trace(&["two_loops"], "[round_trips.two_loops() for _ in range(5)]");
    let finding = &result["findings"][0];
    let found = json!([finding["code"], finding["peer"], finding["round_trips"]]);
    assert_eq!(found, json!(["repeated_round_trips", database, 12.0]), "{finding}");
}

#[test]
fn a_single_call_names_its_peer_though_it_is_no_finding() {
    let (result, database) = trace(&["one_slow_query"], "round_trips.one_slow_query()");
    assert_eq!(result["findings"], json!([]));
    assert_eq!(result["functions"][0]["slowest_calls"][0]["mostly"]["peer"], database);
}

#[test]
fn each_query_of_sqlite_counts_once_from_its_import_on() {
    let mut pythons = Python::versions();
    pythons.push(Python::free_threaded());
    for python in pythons {
        let mut launched = Launched::start(&python, "--func round_trips.query_sqlite", "round_trips");
        assert_eq!(launched.ask("[round_trips.query_sqlite() for _ in range(3)]"), json!([11, 11, 11]));
        let result = launched.finish().json();
        assert_eq!(spread(round_trips(&result, "query_sqlite")), json!([3, 7, 7]), "{}", python.label);
    }
}
