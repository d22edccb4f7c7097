//! What a merge, and picking one function out of a trace, do to findings, groups, callees and stacks.

use perfx_results::analysis::comparison::{RoundTrips, compare};
use perfx_results::analysis::merge::Merger;
use perfx_results::model::comparison::Thresholds;
use perfx_results::model::{Report, Trace};
use serde_json::{Value, json};

use crate::fixtures::sample;
use crate::services::{async_service_with_a_stall_and_a_hung_call, django_with_a_slow_tail, healthy_service};

fn as_trace(report: Report) -> Trace {
    let Report::Trace(trace) = report else { panic!("the result is no trace") };
    trace
}

fn merged(traces: impl IntoIterator<Item = Value>) -> Value {
    let mut merger = Merger::default();
    for (id, mut trace) in traces.into_iter().enumerate() {
        trace["run_id"] = id.to_string().into();
        merger.add(Report::from_json(&trace, None).unwrap()).unwrap();
    }
    json!(as_trace(merger.finish().unwrap()))
}

#[test]
fn a_merge_adds_up_groups_callees_and_slow_weights() {
    let one = django_with_a_slow_tail();
    let three = merged(vec![one.clone(); 3]);
    for sum in [
        "/functions/0/groups/0/calls",
        "/functions/0/groups/0/errors",
        "/functions/0/groups/0/wall_ns/total",
        "/functions/0/groups/0/lines/0/time_ns",
        "/callees/functions/0/self_ns",
        "/tree/0/children/0/wall_ns",
        "/stacks/weights/4/time_ns",
        "/stacks/slow_weights/1/time_ns",
    ] {
        assert_eq!(three.pointer(sum).unwrap(), 3 * one.pointer(sum).unwrap().as_u64().unwrap(), "{sum}");
    }
    for same in [
        "/functions/0/unit_of_work",
        "/functions/0/groups/0/wall_ns/median",
        "/functions/0/groups/0/parts/0/share",
        "/functions/0/groups/0/typical_call/wall_ns",
        "/callees/switched_off",
        "/stacks/weights/4/frame",
        "/findings/0/time_ns",
    ] {
        assert_eq!(three.pointer(same).unwrap(), one.pointer(same).unwrap(), "{same}");
    }
    let summary = one["findings"][0]["summary"].as_str().unwrap();
    assert_eq!(three["findings"][0]["summary"], format!("{summary} (in one of the merged traces)"));
    assert_eq!(three["findings"].as_array().unwrap().len(), 2);
}

#[test]
fn a_merge_adds_up_stalls_and_keeps_the_five_largest_findings() {
    let with_hung_call_at = |line: u64| {
        let mut trace = async_service_with_a_stall_and_a_hung_call();
        trace["findings"][1]["path"][1]["line"] = line.into();
        trace["findings"][1]["time_ns"] = line.into();
        trace
    };
    let all = merged((1..=7).map(with_hung_call_at));
    let times: Vec<&Value> = all["findings"].as_array().unwrap().iter().map(|one| &one["time_ns"]).collect();
    assert_eq!(times, [5_900_000_000_u64, 7, 6, 5, 4]);
    let stall = &all["loop_stalls"][0];
    assert_eq!([&stall["count"], &stall["longest_ns"]], [280, 170_000_000]);
    let group = &all["functions"][0]["groups"][0];
    assert_eq!([&group["is_estimate"], &group["errors"]], [&json!(true), &Value::Null]);
}

#[test]
fn a_trace_of_an_earlier_perfx_is_not_called_healthy_and_its_calls_have_no_route() {
    let mut earlier = healthy_service();
    earlier.as_object_mut().unwrap().remove("findings");
    earlier["functions"][0]["groups"] = json!([]);
    let both = merged([earlier, healthy_service()]);
    assert_eq!(both.get("findings"), None);
    let group = &both["functions"][0]["groups"][0];
    assert_eq!([&group["key"], &group["calls"]], [&json!("(unknown)"), &json!(1_200)]);
    assert_eq!(merged([healthy_service(), healthy_service()])["findings"], json!([]));
}

#[test]
fn a_function_that_is_picked_out_keeps_only_its_own_findings() {
    let mut json = django_with_a_slow_tail();
    json["functions"].as_array_mut().unwrap().push(sample("trace-v1")["functions"][0].take());
    let picked = |prefix: &str| {
        let mut trace = as_trace(Report::from_json(&json, None).unwrap());
        trace.retain_functions(|name| name.starts_with(prefix));
        assert!(trace.callees.is_none() && trace.tree.is_empty());
        trace.findings.map(|findings| findings.len())
    };
    assert_eq!([picked("django"), picked("measured")], [Some(2), None]);
}

/// Sets every whole number under `key`, at any depth.
fn set_numbers(json: &mut Value, key: &str, number: u64, is_under_key: bool) {
    match json {
        Value::Number(old) if is_under_key && old.is_u64() => *old = number.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| set_numbers(item, key, number, is_under_key)),
        Value::Object(entries) => {
            entries.iter_mut().for_each(|(name, value)| set_numbers(value, key, number, name == key));
        }
        _ => {}
    }
}

#[test]
fn extreme_numbers_in_a_service_are_shown_merged_and_compared_or_refused() {
    let keys = "calls errors count counts values total wall_ns self_ns start_ns time_ns total_ns typical_ns depth frame";
    let mut accepted = 0;
    for intact in [django_with_a_slow_tail(), async_service_with_a_stall_and_a_hung_call()] {
        let baseline = Report::from_json(&intact, None).unwrap();
        for (key, number) in keys.split(' ').flat_map(|key| [(key, 0), (key, u64::MAX)]) {
            let mut damaged = intact.clone();
            damaged["run_id"] = "damaged".into();
            // A faster trace makes the comparison standardize the baseline.
            set_numbers(&mut damaged, "median", 1_000, false);
            set_numbers(&mut damaged, key, number, false);
            let Ok(report) = Report::from_json(&damaged, None) else { continue };
            let thresholds = |_: &str| Thresholds { runtime: 10.0, memory: 15.0, gpu: 10.0 };
            compare(&baseline, &report, thresholds, RoundTrips::Advisory).unwrap();
            compare(&report, &baseline, thresholds, RoundTrips::Advisory).unwrap();
            let page = crate::text(&damaged, "html");
            assert!(!page.contains("NaN") && !page.contains("inf%"), "{key} = {number}");
            merged([damaged.clone(), damaged]);
            accepted += 1;
        }
    }
    assert!(accepted > 40, "{accepted}");
}
