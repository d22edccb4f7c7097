//! A kept slow call has its own tree and timeline, and a line of `--calls` names the call that made it.

use std::collections::BTreeMap;
use std::fs;

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::Value;
use tempfile::TempDir;

use super::cases::{HOOK, WATCH};
use super::faults::{Culprit, Fault, View, is_function};
use super::service::{FLASK, Service, group};
use crate::support::json::{items, number};

/// The planted slow tail sleeps for this long, on top of what every call sleeps.
const EXTRA_NS: f64 = 80e6;
const USUAL_NS: f64 = 2e6;

fn find_node<'a>(nodes: &'a Value, function: &str) -> Option<&'a Value> {
    items(nodes).iter().find_map(|node| {
        if is_function(&node["function"], function) {
            Some(node)
        } else {
            find_node(&node["children"], function)
        }
    })
}

fn assert_children_fit(node: &Value) {
    let children = items(&node["children"]);
    let inside: f64 = children.iter().map(|child| number(&child["wall_ns"])).sum();
    assert!(inside + number(&node["self_ns"]) <= number(&node["wall_ns"]), "{node}");
    children.iter().for_each(assert_children_fit);
}

fn assert_tree_shows_the_wait(call: &Value, function: &str) {
    let [root] = items(&call["tree"]) else { panic!("the tree needs one root") };
    assert_eq!(root["wall_ns"], call["wall_ns"]);
    assert_children_fit(root);
    let view = find_node(&call["tree"], "show_order").expect("the tree lacks the view");
    let node = find_node(&view["children"], function).expect("the tree lacks the slow function");
    assert_eq!(node["calls"], 1);
    assert_eq!(node["is_own"], true);
    let waiting = number(&node["waiting_ns"]);
    assert!((EXTRA_NS..=number(&node["wall_ns"])).contains(&waiting), "{node}");
    assert!((USUAL_NS..EXTRA_NS / 4.0).contains(&number(&node["typical_ns"])), "{node}");
}

fn assert_timeline_shows_the_wait(call: &Value, culprit: &Culprit, function: &str) {
    let start = |entry: &Value| number(&entry["start_ns"]);
    let spans = items(&call["timeline"]["spans"]);
    assert!(spans.is_sorted_by_key(start), "the spans are out of order");
    let span = spans.iter().find(|span| is_function(&span["function"], function)).expect("there is no span");
    let span_end = start(span) + number(&span["wall_ns"]);
    assert!(span_end <= number(&call["wall_ns"]), "the span ends after the call");
    let waits = items(&call["timeline"]["waits"]);
    let wait = waits.iter().find(|wait| culprit.is_at(wait)).expect("there is no wait at the planted line");
    assert!(number(&wait["time_ns"]) >= 0.95 * EXTRA_NS, "{wait}");
    assert!(
        start(span) <= start(wait) && start(wait) + number(&wait["time_ns"]) <= span_end,
        "{wait} {span}"
    );
}

#[test]
fn a_kept_slow_call_has_its_tree_its_timeline_and_the_times_of_a_typical_call() {
    let mut service = Service::web(&Python::conda(13), FLASK);
    let (result, _) = service.trace_fault(Fault::SlowTail, HOOK);
    let group = group(&result, &service.key);
    assert!((USUAL_NS..EXTRA_NS / 4.0).contains(&number(&group["typical_call"]["wall_ns"])));

    let call = &group["slowest_calls"][0];
    println!("the slowest call: {call:#}");
    assert_eq!(call["group"], service.key);
    let culprit = Culprit::of(Fault::SlowTail, View::Blocking);
    let function = culprit.function.as_deref().unwrap();
    assert_tree_shows_the_wait(call, function);
    assert_timeline_shows_the_wait(call, &culprit, function);
}

#[test]
fn each_logged_call_has_its_own_id_and_that_of_the_call_that_made_it() {
    for engine in [WATCH, HOOK] {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("calls.jsonl");
        let mut workload = Workload::start(&Python::conda(13), "callee_counts");
        let functions = "--func callee_counts.middle --func callee_counts.leaf";
        let tracer = Tracer::attach(
            workload.pid,
            &format!("{functions} --engine {engine} --calls {}", path.display()),
        );
        workload.ask("callee_counts.run_in_threads(), callee_counts.leaf()");
        tracer.stop().json();

        let log = fs::read_to_string(path).unwrap();
        println!("under {engine}:\n{log}");
        let calls: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
        let by_id: BTreeMap<String, &Value> =
            calls.iter().map(|call| (call["id"].to_string(), call)).collect();
        assert_eq!((calls.len(), by_id.len()), (19, 19), "the ids are not distinct");
        let roots = calls.iter().filter(|call| call.get("parent_id") == Some(&Value::Null));
        assert_eq!(roots.count(), 7, "six calls of `middle` and one of `leaf` have no parent");
        for parent in calls.iter().filter(|call| call["function"] == "callee_counts.middle") {
            let children: Vec<&Value> =
                calls.iter().filter(|call| call["parent_id"] == parent["id"]).collect();
            assert_eq!(children.len(), 2, "{parent}");
            assert!(children.iter().all(|child| child["thread"] == parent["thread"]), "{parent}");
            let inside: f64 = children.iter().map(|child| number(&child["wall_ns"])).sum();
            assert_eq!(parent["self_ns"], number(&parent["wall_ns"]) - inside, "{parent}");
        }
    }
}
