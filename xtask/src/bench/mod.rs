//! Measures what tracing costs, and prints a Markdown table.

mod footprint;
mod gate;
mod growth;
mod pairs;
mod rivals;
mod slowdown;
mod telemetry;
mod twins;
mod uprobes;

use anyhow::Result;
use perfx_tests::tracer::Tracer;
use serde_json::Value;

use self::pairs::Comparison;
use crate::{provision, shell};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the benchmarks whose names contain this
    filter: Option<String>,
}

const BENCHMARKS: [(&str, fn()); 22] = [
    ("watch-untraced", slowdown::untraced),
    ("watch-call", slowdown::traced),
    ("watch-accuracy", slowdown::accuracy),
    ("watch-guard-hot", slowdown::guard_on_a_hot_function),
    ("watch-guard-copies", slowdown::guard_on_copies),
    ("watch-guard-workers", slowdown::guard_on_many_workers),
    ("watch-guard-tail", slowdown::slow_tail),
    ("watch-kill", slowdown::after_a_kill),
    ("watch-stop", slowdown::after_a_stop),
    ("hook-call", uprobes::hooked_call),
    ("hook-untraced", uprobes::beside_the_hook),
    ("telemetry-call", telemetry::per_call),
    ("telemetry-driver", telemetry::driver_call),
    ("telemetry-bystanders", telemetry::bystanders),
    ("top", telemetry::top),
    ("others", uprobes::others),
    ("start", footprint::start_up),
    ("memory", footprint::memory_and_losses),
    ("gate", gate::rates),
    ("pyperf", gate::beside_pyperf),
    ("complexity", growth::known_functions),
    ("rivals", rivals::side_by_side),
];

/// One version for each way that CPython keeps its frames.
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

fn row(measure: &str, result: &str, target: &str, verdict: &str) {
    println!("| {measure} | {result} | | {target} | {verdict} |");
}

fn compared(measure: &str, comparison: &Comparison, target: &str, verdict: &str) {
    println!("| {measure} | {} | {} | {target} | {verdict} |", comparison.ratio, comparison.control);
}

/// Makes sure that the trace was a real one.
fn stop(tracer: Tracer) {
    tracer.stop().json();
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
