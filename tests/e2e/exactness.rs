//! On every build, counts equal the workload's own, and medians are within 3 % of its clock.

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::checks::{is_within, losses, number};

/// Many quick calls, for specialised and compiled code; then a few that last 2 ms.
const QUICK: &str = "300";
const PACED: &str = "12, 2";

fn trace(workload: &mut Workload, selector: &str, scenario: &str, arguments: &str) -> (Value, Value) {
    let tracer = Tracer::attach(workload.pid, &format!("--func {selector}"));
    let truth = workload.ask(&format!("truth.measure({scenario}, {arguments})"));
    (truth, tracer.stop().json())
}

/// How the median must compare with the clock that the function reads in its own body.
#[derive(Clone, Copy)]
enum Median {
    Same,
    /// Where much of a call is spent outside its body.
    NoShorter,
    Any,
}

fn mismatch(truth: &Value, result: &Value, rule: Median) -> Option<String> {
    let function = &result["functions"][0];
    let (median, expected) = (&function["metrics"]["wall_ns"]["median"], number(&truth["median_ns"]));
    let agrees = function["calls"] == truth["calls"]
        && function["errors"] == truth["errors"]
        && function["open_calls"] == json!([])
        && losses(result).is_empty()
        && match rule {
            Median::Same => is_within(median, expected, 0.03),
            Median::NoShorter => number(median) >= expected * 0.99,
            Median::Any => true,
        };
    (!agrees).then(|| {
        let (calls, errors, open) = (&function["calls"], &function["errors"], &function["open_calls"]);
        format!(
            "expected {truth}, found {calls} calls, {errors} errors, median {median}, open {open}, lost {:?}",
            losses(result)
        )
    })
}

/// Runs `module.run_SCENARIO` with `module.FUNCTION` traced, for each pair.
fn check(pythons: &[Python], module: &str, scenarios: &[(&str, &str)], paced: Median) {
    let mut failures = Vec::new();
    for python in pythons {
        let mut workload = Workload::start(python, &format!("truth {module}"));
        for (scenario, function) in scenarios {
            for (arguments, rule) in [(QUICK, Median::Any), (PACED, paced)] {
                let (selector, run) = (format!("{module}.{function}"), format!("{module}.run_{scenario}"));
                let (truth, result) = trace(&mut workload, &selector, &run, arguments);
                let found = mismatch(&truth, &result, rule);
                failures
                    .extend(found.map(|found| format!("{}, {scenario}({arguments}): {found}", python.label)));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_way_to_call() {
    let scenarios = [
        ("plain", "plain"),
        ("from_c", "plain"),
        ("from_generators", "plain"),
        ("from_a_signal_handler", "keywords"),
        ("keywords", "keywords"),
        ("failed_binding", "keywords"),
        ("init", "Thing.__init__"),
        ("property", "Thing.size"),
        ("subscript", "Thing.__getitem__"),
        ("method", "Thing.method"),
        ("closures", "outer.inner"),
        ("recursion", "recursive"),
    ];
    check(Python::all(), "calling", &scenarios, Median::Same);
}

#[test]
fn old_and_new_threads() {
    check(
        Python::all(),
        "calling",
        &[("old_threads", "plain"), ("new_threads", "plain"), ("as_a_threads_body", "thread_body")],
        Median::Same,
    );
}

#[test]
fn exceptions() {
    let scenarios = [
        ("caught_by_the_caller", "sometimes"),
        ("through_c", "sometimes"),
        ("kept_tracebacks", "with_finally"),
        ("handled_inside", "handles"),
        ("bare_raise", "reraises"),
        ("stop_iteration", "Empty.__next__"),
        ("hasattr", "Empty.__getattr__"),
        ("through_recursion", "descends"),
    ];
    check(Python::all(), "raising", &scenarios, Median::Same);
}

#[test]
fn the_call_that_hits_the_recursion_limit_never_ran() {
    for python in Python::all() {
        let mut workload = Workload::start(python, "truth raising");
        let (truth, result) = trace(&mut workload, "raising.bottomless", "raising.run_recursion_limit", "20");
        assert_eq!(mismatch(&truth, &result, Median::Any), None, "{}", python.label);
    }
}

#[test]
fn other_code_that_touches_the_function() {
    let scenarios = [
        ("logging", "logs"),
        ("destructors", "cleared"),
        ("new_call_sites", "observed"),
        ("greenlets", "switches"),
    ];
    check(Python::all(), "meddling", &scenarios, Median::Same);
    let scenarios =
        [("code_references", "holds_code"), ("under_settrace", "observed"), ("under_cprofile", "observed")];
    check(Python::all(), "meddling", &scenarios, Median::NoShorter);
}

#[test]
fn kept_frames_are_exact_from_3_11_and_counted_losses_before() {
    let (newer, older): (Vec<_>, Vec<_>) =
        Python::all().iter().cloned().partition(|python| python.minor >= 11);
    check(&newer, "meddling", &[("kept_frames", "keeps_frame")], Median::Same);
    for python in older {
        let mut workload = Workload::start(&python, "truth meddling");
        let (truth, result) = trace(&mut workload, "meddling.keeps_frame", "meddling.run_kept_frames", QUICK);
        assert_eq!(losses(&result), [format!("end_not_seen={}", truth["calls"])], "{}", python.label);
        assert_eq!(
            (&result["functions"][0]["calls"], &result["functions"][0]["open_calls"]),
            (&json!(0), &json!([]))
        );
        assert!(result["warnings"].to_string().contains("whose frame something kept"));
    }
}

#[test]
fn subinterpreters() {
    for python in Python::all() {
        let mut workload = Workload::start(python, "truth meddling portable");
        workload.ask("meddling.start_subinterpreter()");
        for (arguments, rule) in [(QUICK, Median::Any), (PACED, Median::Same)] {
            let (truth, result) =
                trace(&mut workload, "portable.timed", "meddling.run_subinterpreters", arguments);
            assert_eq!(mismatch(&truth, &result, rule), None, "{}", python.label);
        }
    }
}
