//! TODO

use std::fs;
use std::sync::RwLock;

use perfx_tests::depth::Depth;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::json::{is_within, losses, number};

/// Many quick calls, for specialised and compiled code; then a few that last 2 ms.
pub const QUICK_CALLS: &str = "300";

pub const PACED_CALLS: &str = "12, 2";

/// The host can take the CPU away in the middle of a trap. A real bias shows every time.
const TIMING_ATTEMPTS: usize = 3;

/// In a standard run, most builds run one in this many of the scenarios.
const SCENARIO_STRIDE: usize = 3;

/// `selector` may have more arguments after it.
pub fn trace_scenario(
    workload: &mut Workload,
    selector: &str,
    scenario: &str,
    arguments: &str,
) -> (Value, Value) {
    let tracer = Tracer::attach(workload.pid, &format!("--func {selector}"));
    let truth = workload.ask(&format!("ground_truth.measure({scenario}, {arguments})"));
    (truth, tracer.stop().json())
}

/// How the median must compare with the clock that the function reads in its own body.
#[derive(Clone, Copy)]
pub enum MedianRule {
    Same,
    /// Where much of a call is spent outside its body.
    NoShorter,
    Any,
}

fn mismatch(truth: &Value, result: &Value, rule: MedianRule) -> Option<String> {
    let function = &result["functions"][0];
    let (median, expected) = (&function["metrics"]["wall_ns"]["median"], number(&truth["median_ns"]));
    let agrees = function["calls"] == truth["calls"]
        && function["errors"] == truth["errors"]
        && function["open_calls"] == json!([])
        && losses(result).is_empty()
        && match rule {
            MedianRule::Same => is_within(median, expected, 0.03),
            MedianRule::NoShorter => number(median) >= expected * 0.99,
            MedianRule::Any => true,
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
pub fn find_mismatch(
    workload: &mut Workload,
    selector: &str,
    run: (&str, &str),
    rule: MedianRule,
) -> Option<String> {
    find_mismatch_in(TIMING_ATTEMPTS, workload, selector, run, rule)
}

fn find_mismatch_in(
    runs: usize,
    workload: &mut Workload,
    selector: &str,
    (scenario, arguments): (&str, &str),
    rule: MedianRule,
) -> Option<String> {
    let mut found = None;
    for _ in 0..runs {
        let (truth, result) = trace_scenario(workload, selector, scenario, arguments);
        found = mismatch(&truth, &result, rule);
        if found.is_none() || mismatch(&truth, &result, MedianRule::Any).is_some() {
            break;
        }
    }
    found.map(|found| format!("{scenario}({arguments}): {found}"))
}

/// Most of a trace is its start and its end, which two builds can do at once. Timed calls have the machine alone.
static MACHINE_LOCK: RwLock<()> = RwLock::new(());

/// One trace of the paced calls, and then of the quick ones. An error is a wrong count, and `Some` a wrong median.
fn paced_then_quick(
    workload: &mut Workload,
    selector: &str,
    (scenario, arguments): (&str, &str),
    rule: MedianRule,
) -> Result<Option<String>, String> {
    let (log, shared) = (NamedTempFile::new().unwrap(), MACHINE_LOCK.read().unwrap());
    let tracer = Tracer::attach(workload.pid, &format!("--func {selector} --calls {}", log.path().display()));
    drop(shared);
    let alone = MACHINE_LOCK.write().unwrap();
    let paced = workload.ask(&format!("ground_truth.measure({scenario}, {arguments})"));
    drop(alone);
    let _shared = MACHINE_LOCK.read().unwrap();
    let quick = workload.ask(&format!("ground_truth.measure({scenario}, {QUICK_CALLS})"));
    let mut result = tracer.stop().json();

    let both = |key: &str| paced[key].as_u64().unwrap() + quick[key].as_u64().unwrap();
    let truth = json!({"calls": both("calls"), "errors": both("errors"), "median_ns": paced["median_ns"]});
    mismatch(&truth, &result, MedianRule::Any).map_or(Ok(()), Err)?;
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
pub fn assert_exact_on(
    builds: &[(&str, Python)],
    module: &str,
    scenarios: &[(&str, &str)],
    rule: MedianRule,
) {
    let faults = |(turn, (engine, python)): (usize, &(&str, Python))| {
        let shared = MACHINE_LOCK.read().unwrap();
        let mut workload = Workload::start(python, &format!("ground_truth {module}"));
        drop(shared);
        // Under the uprobe engine, each of the clock's own calls costs a single step.
        let arguments = if *engine == "uprobe" { "6, 4" } else { PACED_CALLS };
        // The watch rules differ between versions. In a standard run the other builds take the scenarios in turns.
        let has_own_rule = *engine == "watch" && !python.jit && python.label != "system";
        let takes_turns =
            Depth::current() == Depth::Standard && !has_own_rule && scenarios.len() > SCENARIO_STRIDE;
        let (first, step) = if takes_turns { (turn % SCENARIO_STRIDE, SCENARIO_STRIDE) } else { (0, 1) };
        let chosen = scenarios.iter().skip(first).step_by(step);
        let possible = chosen.filter(|(name, _)| *name != "greenlets" || !python.is_free_threaded());
        let found = possible.filter_map(|(scenario, function)| {
            let (selector, run) =
                (format!("{module}.{function} --engine {engine}"), format!("{module}.run_{scenario}"));
            match paced_then_quick(&mut workload, &selector, (&run, arguments), rule) {
                Ok(None) => None,
                Ok(Some(_)) => {
                    let _alone = MACHINE_LOCK.write().unwrap();
                    find_mismatch_in(TIMING_ATTEMPTS - 1, &mut workload, &selector, (&run, arguments), rule)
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
