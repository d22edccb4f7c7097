//! Measures what tracing costs, and prints a Markdown table.

mod captured_values;
mod complexity;
mod entry_points;
mod hook_engine;
mod other_profilers;
mod python_api;
mod regression_checks;
mod safeguards;
mod startup_and_memory;
mod statistics;
mod suites;
mod telemetry;
mod twin_processes;
mod uprobe_engines;
mod watch_engine;

use anyhow::Result;
use perfx_tests::tracer::Tracer;
use serde_json::Value;

use self::statistics::Comparison;
use crate::{provision, shell};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the benchmarks whose names contain this
    filter: Option<String>,
}

/// Each benchmark, with the name by which `cargo xtask bench FILTER` selects it.
const BENCHMARKS: [(&str, fn()); 35] = [
    ("watch-untraced", watch_engine::untraced),
    ("watch-call", watch_engine::traced),
    ("watch-accuracy", watch_engine::accuracy),
    ("watch-guard-hot", watch_engine::guard_on_a_hot_function),
    ("watch-guard-copies", watch_engine::guard_on_copies),
    ("watch-guard-workers", watch_engine::guard_on_many_workers),
    ("watch-guard-tail", watch_engine::slow_tail),
    ("watch-kill", watch_engine::after_a_kill),
    ("watch-stop", watch_engine::after_a_stop),
    ("hook-call", hook_engine::against_cprofile),
    ("hook-capture", captured_values::per_call),
    ("hook-flight", other_profilers::hook_against_flight_profiler),
    ("hook-django", other_profilers::django_under_hook),
    ("hook-rate", hook_engine::sustained_rate),
    ("hook-untraced", hook_engine::untraced),
    ("hook-guard-hot", hook_engine::guard_on_a_hot_function),
    ("hook-guard-workers", hook_engine::guard_on_many_workers),
    ("hook-kill", hook_engine::after_a_kill),
    ("hook-stop", hook_engine::after_a_stop),
    ("entry-points", entry_points::with_no_selector),
    ("telemetry-call", telemetry::per_call),
    ("telemetry-driver", telemetry::driver_call),
    ("telemetry-bystanders", telemetry::untraced_processes),
    ("top", telemetry::top),
    ("others", uprobe_engines::others),
    ("start", startup_and_memory::start_up),
    ("memory", startup_and_memory::memory_and_losses),
    ("gate", regression_checks::rates),
    ("suite-alarms", suites::false_alarms),
    ("suite-slowdowns", suites::slowdowns),
    ("suite-time", suites::duration),
    ("pyperf", regression_checks::beside_pyperf),
    ("complexity", complexity::known_functions),
    ("python-api", python_api::costs),
    ("rivals", other_profilers::side_by_side),
];

/// One minor version for each of the two main ways that CPython keeps its frames.
const MINORS: [u32; 2] = [10, 13];

pub fn run(options: &Options) -> Result<()> {
    provision::interpreters()?;
    if !shell::is_root() {
        return shell::run_again_as_root("the benchmarks load eBPF programs");
    }
    println!(
        "| measure | result [95 % interval] | control | target | verdict |\n| --- | --- | --- | --- | --- |"
    );
    let chosen =
        BENCHMARKS.iter().filter(|(name, _)| name.contains(options.filter.as_deref().unwrap_or_default()));
    for (name, benchmark) in chosen {
        println!("| **{name}** | | | | |");
        benchmark();
    }
    Ok(())
}

/// Prints a row of the table, with no control.
fn row(measure: &str, result: &str, target: &str, verdict: &str) {
    println!("| {measure} | {result} | | {target} | {verdict} |");
}

fn comparison_row(measure: &str, comparison: &Comparison, target: &str, verdict: &str) {
    println!("| {measure} | {} | {} | {target} | {verdict} |", comparison.ratio, comparison.control);
}

/// Ends a trace, and checks that it gave a result, so that a failed trace cannot pass for a cheap one.
fn stop(tracer: Tracer) {
    tracer.stop().json();
}

/// Checks that a trace lost nothing, that it covered all its functions all the time, and that the one
/// called `name` had exactly this many calls.
fn assert_complete(result: &Value, name: &str, calls: f64) {
    let lost = result["lost"].as_object().expect("counts by cause");
    assert!(lost.values().all(|count| count == 0), "events were lost: {}", result["lost"]);
    let functions = result["functions"].as_array().expect("a list");
    for function in functions {
        assert_eq!(function["coverage"], 1.0, "a function was not covered in full: {result}");
    }
    let named = functions.iter().find(|function| function["name"] == name).expect("it was traced");
    assert_eq!(named["calls"], calls, "the count of {name} is not exact");
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
