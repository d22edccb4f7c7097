//! Under every engine and on every build, counts equal the workload's own, and medians are within 3 % of its clock.

use std::fs;
use std::sync::RwLock;

use perfx_tests::depth::Depth;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::checks::{builds, builds_at, is_within, losses, number};

/// Many quick calls, for specialised and compiled code; then a few that last 2 ms.
const QUICK: &str = "300";
const PACED: &str = "12, 2";

/// The host can take the CPU away in the middle of a trap. A real bias shows every time.
const TIMINGS: usize = 3;

/// In a standard run, most builds run one in this many of the scenarios.
const TURNS: usize = 3;

/// `selector` may have more arguments after it.
fn trace(workload: &mut Workload, selector: &str, scenario: &str, arguments: &str) -> (Value, Value) {
    let tracer = Tracer::attach(workload.pid, &format!("--func {selector}"));
    let truth = workload.ask(&format!("truth.measure({scenario}, {arguments})"));
    (truth, tracer.stop().json())
}

/// How the median must compare with the clock that the function reads in its own body.
#[derive(Clone, Copy)]
pub enum Median {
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

/// The counts must be right in every run, and the median in one of a few.
pub fn fault(workload: &mut Workload, selector: &str, run: (&str, &str), rule: Median) -> Option<String> {
    fault_in(TIMINGS, workload, selector, run, rule)
}

fn fault_in(
    runs: usize,
    workload: &mut Workload,
    selector: &str,
    (scenario, arguments): (&str, &str),
    rule: Median,
) -> Option<String> {
    let mut found = None;
    for _ in 0..runs {
        let (truth, result) = trace(workload, selector, scenario, arguments);
        found = mismatch(&truth, &result, rule);
        if found.is_none() || mismatch(&truth, &result, Median::Any).is_some() {
            break;
        }
    }
    found.map(|found| format!("{scenario}({arguments}): {found}"))
}

/// Most of a trace is its start and its end, which two builds can do at once. Timed calls have the machine alone.
static MACHINE: RwLock<()> = RwLock::new(());

/// One trace of the paced calls, and then of the quick ones. An error is a wrong count, and `Some` a wrong median.
fn paced_then_quick(
    workload: &mut Workload,
    selector: &str,
    (scenario, arguments): (&str, &str),
    rule: Median,
) -> Result<Option<String>, String> {
    let (log, shared) = (NamedTempFile::new().unwrap(), MACHINE.read().unwrap());
    let tracer = Tracer::attach(workload.pid, &format!("--func {selector} --calls {}", log.path().display()));
    drop(shared);
    let alone = MACHINE.write().unwrap();
    let paced = workload.ask(&format!("truth.measure({scenario}, {arguments})"));
    drop(alone);
    let _shared = MACHINE.read().unwrap();
    let quick = workload.ask(&format!("truth.measure({scenario}, {QUICK})"));
    let mut result = tracer.stop().json();

    let both = |key: &str| paced[key].as_u64().unwrap() + quick[key].as_u64().unwrap();
    let truth = json!({"calls": both("calls"), "errors": both("errors"), "median_ns": paced["median_ns"]});
    mismatch(&truth, &result, Median::Any).map_or(Ok(()), Err)?;
    let log = fs::read_to_string(log.path()).unwrap();
    let calls = log
        .lines()
        .take(number(&paced["calls"]) as usize)
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut walls: Vec<u64> = calls.map(|call| call["wall_ns"].as_u64().unwrap()).collect();
    walls.sort_unstable();
    result["functions"][0]["metrics"]["wall_ns"]["median"] = walls[(walls.len() - 1) / 2].into();
    Ok(mismatch(&truth, &result, rule))
}

/// Runs `module.run_SCENARIO` with `module.FUNCTION` traced, for each pair.
pub fn check_on(builds: &[(&str, Python)], module: &str, scenarios: &[(&str, &str)], rule: Median) {
    let faults = |(turn, (engine, python)): (usize, &(&str, Python))| {
        let shared = MACHINE.read().unwrap();
        let mut workload = Workload::start(python, &format!("truth {module}"));
        drop(shared);
        // Under the uprobe engine, each of the clock's own calls costs a single step.
        let arguments = if *engine == "uprobe" { "6, 4" } else { PACED };
        // The watch rules differ between versions. In a standard run the other builds take the scenarios in turns.
        let has_own_rule = *engine == "watch" && !python.jit && python.label != "system";
        let takes_turns = Depth::current() == Depth::Standard && !has_own_rule && scenarios.len() > TURNS;
        let (first, step) = if takes_turns { (turn % TURNS, TURNS) } else { (0, 1) };
        let chosen = scenarios.iter().skip(first).step_by(step);
        let possible = chosen.filter(|(name, _)| *name != "greenlets" || !python.is_free_threaded());
        let found = possible.filter_map(|(scenario, function)| {
            let (selector, run) =
                (format!("{module}.{function} --engine {engine}"), format!("{module}.run_{scenario}"));
            match paced_then_quick(&mut workload, &selector, (&run, arguments), rule) {
                Ok(None) => None,
                Ok(Some(_)) => {
                    let _alone = MACHINE.write().unwrap();
                    fault_in(TIMINGS - 1, &mut workload, &selector, (&run, arguments), rule)
                }
                Err(miscount) => Some(format!("{run}: {miscount}")),
            }
        });
        found.map(|found| format!("{engine} on {}, {found}", python.label)).collect::<Vec<_>>()
    };
    let every_other =
        |first: usize| builds.iter().enumerate().skip(first).step_by(2).flat_map(faults).collect::<Vec<_>>();
    let failures = std::thread::scope(|scope| {
        let other_half = scope.spawn(|| every_other(1));
        [every_other(0), other_half.join().unwrap()].concat()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn check(module: &str, scenarios: &[(&str, &str)], paced: Median) {
    check_on(&builds(), module, scenarios, paced);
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
    check("calling", &scenarios, Median::Same);
}

/// The other tests leave most builds to a heavy run.
#[test]
fn plain_calls_and_errors_on_every_build() {
    for (engine, python) in builds_at(Depth::Heavy) {
        let mut workload = Workload::start(&python, "truth raising");
        let selector = format!("raising.sometimes --engine {engine}");
        let found = fault(&mut workload, &selector, ("raising.run_caught_by_the_caller", QUICK), Median::Any);
        assert_eq!(found, None, "{engine} on {}", python.label);
    }
}

#[test]
fn old_and_new_threads() {
    check(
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
    check("raising", &scenarios, Median::Same);
}

#[test]
fn the_call_that_hits_the_recursion_limit_never_ran() {
    for (engine, python) in builds() {
        let mut workload = Workload::start(&python, "truth raising");
        let selector = format!("raising.bottomless --engine {engine}");
        let found = fault(&mut workload, &selector, ("raising.run_recursion_limit", "20"), Median::Any);
        assert_eq!(found, None, "{engine} on {}", python.label);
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
    check("meddling", &scenarios, Median::Same);
    let scenarios =
        [("code_references", "holds_code"), ("under_settrace", "observed"), ("under_cprofile", "observed")];
    check("meddling", &scenarios, Median::NoShorter);
}

#[test]
fn kept_frames_are_exact_except_under_watch_before_3_11_where_they_are_counted_losses() {
    let (exact, older): (Vec<_>, Vec<_>) =
        builds().into_iter().partition(|(engine, python)| *engine != "watch" || python.minor >= 11);
    check_on(&exact, "meddling", &[("kept_frames", "keeps_frame")], Median::Same);
    for (_, python) in older {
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
            let found =
                fault(&mut workload, "portable.timed", ("meddling.run_subinterpreters", arguments), rule);
            assert_eq!(found, None, "{}", python.label);
        }
    }
}
