//! Measures what tracing costs, and prints a Markdown table.

mod footprint;
mod pairs;
mod slowdown;

use anyhow::Result;
use perfx_tests::paths;
use serde_json::Value;

use self::pairs::Comparison;
use crate::{provision, shell};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the benchmarks whose names contain this
    filter: Option<String>,
}

const BENCHMARKS: [(&str, fn()); 9] = [
    ("untraced", slowdown::untraced),
    ("traced", slowdown::traced),
    ("accuracy", slowdown::accuracy),
    ("guard-hot", slowdown::guard_on_a_hot_function),
    ("guard-copies", slowdown::guard_on_copies),
    ("guard-tail", slowdown::slow_tail),
    ("kill", slowdown::after_a_kill),
    ("start", footprint::start_up),
    ("memory", footprint::memory_and_losses),
];

/// One version for each way that CPython keeps its frames.
const MINORS: [u32; 2] = [10, 13];

pub fn run(options: &Options) -> Result<()> {
    MINORS.into_iter().try_for_each(provision::interpreter)?;
    let settings = paths::settings();
    if !shell::is_root() {
        let mut again = shell::as_root("env", "the benchmarks load eBPF programs");
        again.args(settings.map(|(name, path)| format!("{name}={}", path.display())));
        return shell::run(again.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)));
    }
    println!(
        "| measure | result [95 % interval] | control | target | verdict |\n| --- | --- | --- | --- | --- |"
    );
    let chosen =
        BENCHMARKS.iter().filter(|(name, _)| name.contains(options.filter.as_deref().unwrap_or_default()));
    chosen.for_each(|(_, benchmark)| benchmark());
    Ok(())
}

fn row(measure: &str, result: &str, target: &str, verdict: &str) {
    println!("| {measure} | {result} | | {target} | {verdict} |");
}

fn compared(measure: &str, comparison: &Comparison, target: &str, verdict: &str) {
    println!("| {measure} | {} | {} | {target} | {verdict} |", comparison.ratio, comparison.control);
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
