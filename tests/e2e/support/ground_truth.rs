//! Compares a trace with the workload's own count and clock, which `workloads/ground_truth.py` keeps.

use std::fs;
use std::sync::RwLock;

use perfx_tests::depth::Depth;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::json::{is_within, losses, number};

/// The arguments for many quick calls, which make the interpreter specialise and compile the code.
pub const QUICK_CALLS: &str = "300";

/// The arguments for a few calls that each last 2 ms, which is long enough to compare their durations.
pub const PACED_CALLS: &str = "12, 2";

/// How many times a median is measured before it counts as wrong. One attempt can be off because the host
/// took the CPU away in the middle of a probe's hit, but a real bias shows in every attempt.
const TIMING_ATTEMPTS: usize = 3;

/// In a standard run, most builds run only every Nth scenario. This is N.
const SCENARIO_STRIDE: usize = 3;

/// Traces one scenario, and returns the workload's own figures and the result. `selector` may be followed by
/// more arguments for perfx.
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

/// How perfx's median must compare with the one that the function measures in its own body.
#[derive(Clone, Copy)]
pub enum MedianRule {
    /// The two medians are within 3 % of each other.
    Same,
    /// perfx's median may be longer, because much of a call is spent outside its body.
    NoShorter,
    /// Only the counts are compared.
    Any,
}

fn mismatch(truth: &Value, result: &Value, rule: MedianRule) -> Option<String> {
    let function = &result["functions"][0];
    let median = &function["metrics"]["wall_ns"]["median"];
    let expected = number(&truth["median_ns"]);
    let agrees = function["calls"] == truth["calls"]
        && function["errors"] == truth["errors"]
        && function["open_calls"] == json!([])
        && losses(result).is_empty()
        && match rule {
            MedianRule::Same => is_within(median, expected, 0.03),
            MedianRule::NoShorter => number(median) >= expected * 0.99,
            MedianRule::Any => true,
        };
    if agrees {
        return None;
    }
    let calls = &function["calls"];
    let errors = &function["errors"];
    let open = &function["open_calls"];
    Some(format!(
        "expected {truth}, found {calls} calls, {errors} errors, median {median}, open {open}, lost {:?}",
        losses(result)
    ))
}

/// Describes how a trace differs from the workload's own figures, if it does. The counts must be right in
/// every attempt, and the median in one of them.
pub fn find_mismatch(
    workload: &mut Workload,
    selector: &str,
    scenario: &str,
    arguments: &str,
    rule: MedianRule,
) -> Option<String> {
    find_mismatch_in(TIMING_ATTEMPTS, workload, selector, scenario, arguments, rule)
}

fn find_mismatch_in(
    runs: usize,
    workload: &mut Workload,
    selector: &str,
    scenario: &str,
    arguments: &str,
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

/// Two builds are tested at once, since a trace spends most of its time starting and ending. A test holds
/// this lock for writing while it makes the timed calls, so that those calls have the machine to themselves.
static MACHINE_LOCK: RwLock<()> = RwLock::new(());

/// Makes the paced calls and then the quick ones, in one trace. An `Err` describes a wrong count, and an
/// `Ok(Some(..))` a wrong median.
fn paced_then_quick(
    workload: &mut Workload,
    selector: &str,
    scenario: &str,
    arguments: &str,
    rule: MedianRule,
) -> Result<Option<String>, String> {
    let log = NamedTempFile::new().unwrap();
    let shared = MACHINE_LOCK.read().unwrap();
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

/// Checks each scenario on each build. For each pair `(SCENARIO, FUNCTION)` in `scenarios`, it runs
/// `module.run_SCENARIO` and traces `module.FUNCTION`.
pub fn assert_exact_on(
    builds: &[(&str, Python)],
    module: &str,
    scenarios: &[(&str, &str)],
    rule: MedianRule,
) {
    let mismatches = |(turn, (engine, python)): (usize, &(&str, Python))| {
        let shared = MACHINE_LOCK.read().unwrap();
        let mut workload = Workload::start(python, &format!("ground_truth {module}"));
        drop(shared);
        // Under the uprobe engine, each call that reads the clock makes the kernel single-step an
        // instruction. The paced calls are longer there, so that this cost matters less.
        let arguments = if *engine == "uprobe" { "6, 4" } else { PACED_CALLS };
        // The watch engine's rules differ between versions of Python, so its plain build of each version runs
        // every scenario. In a standard run, the other builds share the scenarios out among them.
        let has_own_rule = *engine == "watch" && !python.jit && python.label != "system";
        let takes_turns =
            Depth::current() == Depth::Standard && !has_own_rule && scenarios.len() > SCENARIO_STRIDE;
        let (first, step) = if takes_turns { (turn % SCENARIO_STRIDE, SCENARIO_STRIDE) } else { (0, 1) };
        let chosen = scenarios.iter().skip(first).step_by(step);
        let possible = chosen.filter(|(name, _)| *name != "greenlets" || !python.is_free_threaded());
        let found = possible.filter_map(|(scenario, function)| {
            let selector = format!("{module}.{function} --engine {engine}");
            let run = format!("{module}.run_{scenario}");
            match paced_then_quick(&mut workload, &selector, &run, arguments, rule) {
                Ok(None) => None,
                Ok(Some(_)) => {
                    let _alone = MACHINE_LOCK.write().unwrap();
                    find_mismatch_in(TIMING_ATTEMPTS - 1, &mut workload, &selector, &run, arguments, rule)
                }
                Err(miscount) => Some(format!("{run}: {miscount}")),
            }
        });
        found.map(|found| format!("{engine} on {}, {found}", python.label)).collect::<Vec<_>>()
    };
    let every_other = |first: usize| {
        builds.iter().enumerate().skip(first).step_by(2).flat_map(mismatches).collect::<Vec<_>>()
    };
    let failures = std::thread::scope(|scope| {
        let other_half = scope.spawn(|| every_other(1));
        [every_other(0), other_half.join().unwrap()].concat()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
