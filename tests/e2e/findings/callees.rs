//! `--callees` times what the traced functions call, and counts it exactly.

use perfx_tests::launched::Launched;
use perfx_tests::python::{Python, QUICK_MINOR};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};

use super::cases::HOOK;
use super::faults::is_function;
use crate::support::json::{contains_text, counts, items, losses, number, outline};
use crate::support::schema::assert_fits_the_schema;

const ENTRIES: &str = "--func callee_counts.entry --func callee_counts.async_entry --engine hook";

/// Maps the name of each callee in `callee_counts.py` to its calls and errors.
fn own_callees(result: &Value) -> Value {
    let callees = items(&result["callees"]["functions"]).iter();
    let own = callees.filter(|callee| contains_text(&callee["file"], "callee_counts.py"));
    own.map(|callee| {
        assert_eq!(callee["is_own"], true, "{callee}");
        let name = callee["name"].as_str().unwrap().rsplit(['.', ':']).next().unwrap();
        (name, json!([callee["calls"], callee["errors"]]))
    })
    .collect()
}

/// Returns the callees that take a millisecond. The generator `produce` is as slow, but is never a callee.
fn slow_callees() -> Value {
    json!({"middle": [10, 0], "leaf": [28, 0], "fails": [10, 10], "recurse": [30, 0], "awaited": [8, 0]})
}

/// Traces one run, checks the traced functions, and checks that the program still works after the detach.
fn trace_run(workload: &mut Workload, callees: &str) -> Value {
    let tracer = Tracer::attach(workload.pid, &format!("{ENTRIES} --callees {callees}"));
    assert_eq!(workload.ask("callee_counts.run()"), "done");
    let result = tracer.stop().json();
    println!("--callees {callees}: {}\n{}", result["callees"], outline(&result["tree"]));
    let expected = json!({"callee_counts.entry": [10, 0], "callee_counts.async_entry": [4, 0]});
    assert_eq!((counts(&result), losses(&result)), (expected, vec![]));
    assert_eq!(workload.ask("callee_counts.run()"), "done");
    result
}

#[test]
fn all_auto_and_none_count_exactly_with_threads_coroutines_exceptions_recursion_and_a_fork() {
    for python in Python::for_engine(HOOK) {
        println!("\n=== {}", python.label);
        let mut workload = Workload::start(&python, "callee_counts");

        let result = trace_run(&mut workload, "all");
        let mut expected = slow_callees();
        expected["tiny"] = json!([5000, 0]);
        assert_eq!(own_callees(&result), expected);
        assert_eq!(result["callees"]["switched_off"], 0);
        let entry =
            items(&result["tree"]).iter().find(|node| is_function(&node["function"], "entry")).unwrap();
        let tree = outline(&entry["children"]);
        assert!(tree.starts_with("fails 10, middle 10(leaf 20), recurse ") && tree.ends_with("tiny 5000"));
        assert_fits_the_schema(&result);

        let result = trace_run(&mut workload, "auto");
        assert_eq!(own_callees(&result), slow_callees());
        assert!(number(&result["callees"]["switched_off"]) >= 1.0);

        let result = trace_run(&mut workload, "none");
        assert_eq!(result["callees"], Value::Null);
        assert_eq!(outline(&result["tree"]), "async_entry 4, entry 10");
        assert_eq!(workload.finish(), Some(0));
    }
}

#[test]
fn a_selector_turns_callees_off_by_default() {
    let mut workload = Workload::start(&Python::conda(QUICK_MINOR), "callee_counts");
    let tracer = Tracer::attach(workload.pid, ENTRIES);
    workload.ask("callee_counts.run()");
    assert_eq!(outline(&tracer.stop().json()["tree"]), "async_entry 4, entry 10");
}

#[test]
fn a_launched_script_is_one_call_whose_callees_are_counted_in_every_thread_and_fork() {
    for python in Python::for_engine(HOOK) {
        println!("\n=== {}", python.label);
        let launched = Launched::spawn(&python, "--max-overhead off", |command| {
            command.arg(&python.executable).arg(workload::folder().join("callee_counts.py"));
        });
        let result = launched.finish().json();
        println!("{}", result["callees"]);

        let [script] = items(&result["functions"]) else { panic!("{} is not one function", counts(&result)) };
        assert_eq!(script["kind"], "script");
        assert_eq!(script["calls"], 1);
        let found = own_callees(&result);
        let expected = json!({
            "run": [1, 0], "entry": [10, 0], "middle": [10, 0], "leaf": [29, 0], "fails": [10, 10],
            "recurse": [30, 0], "async_entry": [4, 0], "awaited": [8, 0], "produce": null,
        });
        for (name, count) in expected.as_object().unwrap() {
            assert_eq!(&found[name], count, "{name}");
        }
    }
}
