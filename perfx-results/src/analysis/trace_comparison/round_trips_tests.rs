//! Compares the round trips of simulated traces.

use fastrand::Rng;
use serde_json::{Value, json};

use super::simulation::{as_a_command, cut, function, in_whole_nanoseconds, reports, trace};
use crate::analysis::comparison::{RoundTrips, Verdicts, compare};
use crate::error::Result;
use crate::model::Distribution;
use crate::model::comparison::{Comparison, Thresholds};

fn distribution(counts: &[u32]) -> Distribution {
    in_whole_nanoseconds(&counts.iter().copied().map(f64::from).collect::<Vec<_>>())
}

/// Makes a trace of one function, whose calls take a millisecond and make these numbers of round trips.
fn calls(counts: &[u32]) -> Value {
    let mut function = function("view", &vec![1e6; counts.len()]);
    function["metrics"]["round_trips"] = json!(distribution(counts));
    trace(&[function])
}

/// Makes a trace of an entry point. Each route has a key, a number of calls, and the round trips of each.
fn routes(routes: &[(&str, usize, u32)], is_estimate: bool) -> Value {
    let all: Vec<u32> = routes.iter().flat_map(|&(_, calls, count)| vec![count; calls]).collect();
    let group = |&(key, calls, count): &(&str, usize, u32)| {
        json!({
            "key": key, "is_estimate": is_estimate, "calls": calls, "errors": 0, "parts": [], "lines": [],
            "slowest_calls": [], "wall_ns": in_whole_nanoseconds(&vec![1e6; calls]),
            "round_trips": distribution(&vec![count; calls]),
        })
    };
    let mut trace = calls(&all);
    trace["functions"][0]["groups"] = routes.iter().map(group).collect();
    trace
}

fn uncounted() -> Value {
    trace(&[function("view", &[1e6; 20])])
}

fn compared(before: &Value, now: &Value, round_trips: RoundTrips) -> Result<Verdicts> {
    let [before, now] = reports(before, now);
    compare(&before, &now, |_| Thresholds { runtime: 10.0, memory: 15.0, gpu: 10.0 }, round_trips)
}

fn rows(before: &Value, now: &Value, round_trips: RoundTrips) -> Vec<Comparison> {
    let rows = compared(before, now, round_trips).unwrap().comparisons;
    rows.into_iter().filter(Comparison::is_of_round_trips).collect()
}

/// Lists the verdicts under the gate: the function's, and then each group's.
fn verdicts(before: &Value, now: &Value) -> String {
    rows(before, now, RoundTrips::Gated).iter().map(|row| row.verdict.name()).collect::<Vec<_>>().join(" ")
}

#[test]
fn one_more_round_trip_fails_only_under_the_gate() {
    let before = calls(&[100; 20]);
    let now = calls(&[101; 5]);
    assert_eq!(verdicts(&before, &now), "regressed");
    assert_eq!(verdicts(&now, &before), "improved");
    let fails = |round_trips| rows(&before, &now, round_trips)[0].fails(true);
    assert_eq!([RoundTrips::Advisory, RoundTrips::Gated].map(fails), [false, true]);
}

#[test]
fn code_without_round_trips_has_a_row_only_under_the_gate() {
    let none = calls(&[0; 20]);
    assert!(rows(&none, &none, RoundTrips::Advisory).is_empty());
    assert_eq!(verdicts(&none, &none), "unchanged");
    assert_eq!(verdicts(&none, &calls(&[1; 20])), "regressed");
}

#[test]
fn a_call_that_connects_neither_causes_nor_hides_a_regression() {
    let connecting = calls(&[[9].as_slice(), &[3; 49]].concat());
    assert_eq!(verdicts(&calls(&[3; 50]), &connecting), "unchanged");
    assert_eq!(verdicts(&connecting, &calls(&[4; 50])), "regressed");
}

#[test]
fn the_same_inputs_give_an_exact_verdict() {
    let from = |first: u32| calls(&(first..first + 40).collect::<Vec<_>>());
    assert_eq!(verdicts(&from(0), &from(0)), "unchanged");
    assert_eq!(verdicts(&from(0), &from(1)), "regressed");
}

#[test]
fn random_inputs_raise_no_alarm_and_do_not_hide_a_loop() {
    let mut random = Rng::with_seed(17);
    for size in [5, 20, 200] {
        let mut pages = || calls(&(0..size).map(|_| random.u32(1..50)).collect::<Vec<_>>());
        let alarms = (0..200).filter(|_| verdicts(&pages(), &pages()) == "regressed").count();
        assert_eq!(alarms, 0, "with {size} calls");
        if size > 5 {
            assert_eq!(verdicts(&calls(&[2; 20]), &pages()), "regressed");
        }
    }
}

#[test]
fn other_proportions_of_the_same_counts_are_no_regression() {
    let mostly_cheap = calls(&[[0; 95].as_slice(), &[8; 5]].concat());
    assert_eq!(verdicts(&mostly_cheap, &calls(&[8; 100])), "inconclusive");
}

#[test]
fn a_single_call_counts_only_in_the_same_command() {
    assert_eq!(verdicts(&calls(&[3]), &calls(&[4])), "inconclusive");
    assert_eq!(verdicts(&as_a_command(calls(&[3])), &as_a_command(calls(&[4]))), "regressed");
}

#[test]
fn an_entry_point_is_judged_in_the_current_mix_of_routes() {
    let before = routes(&[("health", 90, 0), ("orders", 10, 20)], false);
    let busier = routes(&[("health", 10, 0), ("orders", 80, 20), ("new", 10, 500)], false);
    assert_eq!(verdicts(&before, &busier), "unchanged unchanged unchanged");
    let quieter_but_worse = routes(&[("health", 95, 0), ("orders", 5, 35)], false);
    assert_eq!(verdicts(&before, &quieter_but_worse), "regressed unchanged regressed");
    let whole = &rows(&before, &quieter_but_worse, RoundTrips::Gated)[0];
    assert_eq!(json!([whole.baseline, whole.current]), json!([1.0, 1.75]));
    assert_eq!(verdicts(&before, &routes(&[("renamed", 100, 50)], false)), "inconclusive");
}

#[test]
fn estimated_groups_give_no_verdict_when_their_mix_has_changed() {
    let before = routes(&[("orders", 100, 2)], true);
    assert_eq!(verdicts(&before, &routes(&[("orders", 100, 9)], true)), "regressed inconclusive");
    let with_a_new_route = routes(&[("orders", 50, 2), ("report", 50, 9)], true);
    assert_eq!(verdicts(&before, &with_a_new_route), "inconclusive inconclusive");
}

#[test]
fn the_side_with_fewer_round_trips_must_be_whole() {
    let more = calls(&[9; 20]);
    let with = |key: &str, value: u32| {
        let mut trace = calls(&[3; 20]);
        trace["functions"][0][key] = value.into();
        trace
    };
    for doubtful in [cut(calls(&[3; 20]), 5, 0.5, 0.5), with("calls", 30), with("errors", 10)] {
        assert_eq!(verdicts(&doubtful, &more), "inconclusive");
        assert_eq!(verdicts(&more, &doubtful), "inconclusive");
        assert_eq!(verdicts(&calls(&[1; 20]), &doubtful), "regressed");
    }
}

#[test]
fn the_gate_refuses_a_side_without_counts() {
    let counted = calls(&[3; 20]);
    let refusal = |before, now| compared(before, now, RoundTrips::Gated).err().unwrap().to_string();
    let uncounted = uncounted();
    assert!(refusal(&uncounted, &counted).contains("the baseline has none"));
    assert!(refusal(&counted, &uncounted).contains("the current result has none"));
    let warnings = compared(&uncounted, &counted, RoundTrips::Advisory).unwrap().warnings;
    assert!(
        warnings.iter().any(|warning| warning.contains("round_trips of view is missing from the baseline"))
    );
}

#[test]
fn the_gate_warns_of_a_route_without_counts() {
    let mut trace = routes(&[("health", 500, 0), ("orders", 2, 0)], false);
    trace["functions"][0]["groups"][1]["round_trips"] = json!({"unavailable": "a worker thread made them"});
    let warnings = compared(&trace, &trace, RoundTrips::Gated).unwrap().warnings;
    assert!(warnings.iter().any(|warning| warning.contains("round_trips of orders is missing from both")));
}
