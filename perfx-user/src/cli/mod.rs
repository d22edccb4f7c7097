//! The command line.

pub mod devices;
pub mod fleet;
pub mod measuring;
mod output;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, ValueEnum};
use perfx_common::telemetry::marks::MAX_COUNTERS;
use perfx_results::error::Error;

use self::devices::{DeviceOptions, InventoryOptions};
use self::fleet::{ExportOptions, GroupOptions};
use self::measuring::{
    BaselineOptions, BenchmarkOptions, CompareOptions, ComplexityOptions, MergeOptions, OverheadOptions,
    ReportOptions,
};
pub use self::output::{OutputOptions, TraceOutput};
use crate::cpython::block::Block;
use crate::cpython::{NativeSelector, Selector};
use crate::process::Pid;
use crate::trace::backend::bpf::telemetry::counters::Counter;
use crate::trace::engines;

/// Times single calls of Python functions in a running process, with no code change.
#[derive(Parser)]
#[command(
    name = "perfx",
    version,
    after_help = "Example: sudo perfx trace --pid 1234 --func shop.views.checkout"
)]
pub enum Command {
    /// Time every call of some functions, in a running process, a service, a container or a command
    Trace(Box<TraceOptions>),
    /// Sample a whole process, to find the functions that are worth tracing
    Top(TopOptions),
    /// List the functions in a running process
    List(ListOptions),
    /// Check what works on this machine, and how to fix what does not
    Doctor(DoctorOptions),
    /// List the CPUs, GPUs, TPUs and NPUs, and say why a kind is absent
    Devices(InventoryOptions),
    /// Time a function in fresh processes, alone or side by side with another
    Benchmark(Box<BenchmarkOptions>),
    /// Estimate how a function's time and memory grow with its input
    Complexity(ComplexityOptions),
    /// Write a result to compare later ones with
    Baseline(BaselineOptions),
    /// Compare two results, and exit with 1 on a regression
    Compare(CompareOptions),
    /// Print a function's latest stored result, or a saved one
    Report(ReportOptions),
    /// Combine results from many workers or hosts
    Merge(MergeOptions),
    /// Measure what each engine adds to a function's calls
    Overhead(OverheadOptions),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, for `man -l -`
    Man,
}

#[derive(Args)]
// They are flags.
#[allow(clippy::struct_excessive_bools)]
#[command(
    group(ArgGroup::new("target").required(true).args(["pid", "cgroup", "container", "command"])),
    group(ArgGroup::new("selection").required(true).multiple(true).args(["selectors", "blocks", "natives"])),
    override_usage = "perfx trace --func <SELECTOR> [OPTIONS] (--pid <PID> | --cgroup <PATH> | --container <ID> | -- <COMMAND>...)"
)]
pub struct TraceOptions {
    /// The Python process, or its parent
    #[arg(long)]
    pub pid: Option<Pid>,
    #[command(flatten)]
    pub group: GroupOptions,
    /// A command to launch, and trace from its first call
    #[arg(last = true)]
    pub command: Vec<OsString>,
    #[arg(
        long = "func",
        value_name = "SELECTOR",
        help = "A function, as pkg.mod.fn, pkg.mod:Class.method or a glob such as 'pkg.mod.Class.*'; may be repeated"
    )]
    pub selectors: Vec<Selector>,
    /// Leave these out of what the globs match; may be repeated
    #[arg(long = "exclude", value_name = "SELECTOR", requires = "selectors")]
    pub excludes: Vec<Selector>,
    /// A range of lines, such as app.py:120-135; may be repeated
    #[arg(long = "block", value_name = "FILE:FIRST-LAST")]
    pub blocks: Vec<Block>,
    /// A C or Rust function, such as libz.so.1:deflate; may be repeated
    #[arg(long = "native", value_name = "LIBRARY:SYMBOL")]
    pub natives: Vec<NativeSelector>,
    /// How calls are seen
    #[arg(long, value_enum, default_value_t = Engine::Auto)]
    engine: Engine,
    /// Stop after this long, such as 10s or 2m
    #[arg(long, value_parser = positive_duration)]
    pub duration: Option<Duration>,
    /// Stop after this many calls, of all functions together
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Print each call that takes longer than this, such as 50ms, and compare those with the rest
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub slower_than: Option<Duration>,
    /// The most that the probes may cost, in percent of one CPU for each process and of the CPUs that they share [default: 5, or off for a command]
    #[arg(long, value_name = "PERCENT|off", value_parser = budget)]
    max_overhead: Option<Budget>,
    /// The performance counters to read for each call, by perf's names, or none [default: cycles,instructions,cache-misses,branch-misses]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', conflicts_with = "timing_only")]
    counters: Vec<Counter>,
    /// Only time the calls: read no stacks, wait reasons, memory, I/O or counters
    #[arg(long)]
    timing_only: bool,
    /// Write every call to this file, as a line of JSON; - is stdout
    #[arg(long, value_name = "FILE.jsonl")]
    pub calls: Option<PathBuf>,
    /// Trace this process alone, and none of its workers
    #[arg(long)]
    pub no_subprocesses: bool,
    /// Split the calls by pytest's test ids, as is done for any command that names pytest
    #[arg(long)]
    per_test: bool,
    /// Do not keep the result in the store
    #[arg(long)]
    pub no_save: bool,
    /// That of the perfx which has raised this one, since sudo drops `PERFX_STORE`
    #[arg(long, hide = true, requires = "raised_by")]
    pub store: Option<PathBuf>,
    #[command(flatten)]
    pub export: ExportOptions,
    #[command(flatten)]
    pub devices: DeviceOptions,
    #[command(flatten)]
    pub output: TraceOutput,
    /// The unprivileged perfx that has raised this one through sudo, and will run the command
    #[arg(long, hide = true, requires = "command")]
    pub raised_by: Option<Pid>,
}

impl TraceOptions {
    /// Otherwise perfx attaches to what is running.
    pub fn launches(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn engine(&self) -> engines::Engine {
        match self.engine {
            Engine::Auto if self.launches() => engines::Engine::Hook,
            Engine::Auto | Engine::Watch => engines::Engine::Watch,
            Engine::Hook => engines::Engine::Hook,
            Engine::Usdt => engines::Engine::Usdt,
            Engine::Uprobe => engines::Engine::Uprobe,
        }
    }

    /// `None` if the calls are only to be timed.
    pub fn counters(&self) -> Result<Option<Vec<Counter>>, Error> {
        let mut chosen: Vec<Counter> = Vec::new();
        for counter in self.counters.iter().filter(|counter| counter.name() != "none") {
            chosen.extend((!chosen.contains(counter)).then(|| counter.clone()));
        }
        if chosen.len() > MAX_COUNTERS {
            return Err(Error::refusal(
                format!("--counters names {} counters, and the limit is {MAX_COUNTERS}", chosen.len()),
                "trace again for the others",
            ));
        }
        Ok((!self.timing_only).then(|| if self.counters.is_empty() { Counter::defaults() } else { chosen }))
    }

    pub fn splits_by_test(&self) -> bool {
        let names_pytest = |word: &OsString| {
            word.to_string_lossy()
                .split([' ', '/'])
                .any(|part| ["pytest", "py.test", "-mpytest", "pytest-3"].contains(&part))
        };
        self.per_test || self.command.iter().any(names_pytest)
    }

    pub fn budget(&self) -> Option<f64> {
        self.max_overhead.map_or((!self.launches()).then_some(0.05), |budget| budget.0)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Engine {
    /// hook for a command, and otherwise watch
    Auto,
    /// Hardware watchpoints: nothing is written to the process
    Watch,
    /// A small helper in the process: thousands of functions, of any kind
    Hook,
    /// CPython's own probes, on 3.9 and 3.10 built --with-dtrace: every call pays
    Usdt,
    /// Uprobes on the evaluation loop, on 3.9 and 3.10: every call pays
    Uprobe,
}

/// A share of one CPU, or no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Budget(Option<f64>);

#[derive(Args)]
pub struct TopOptions {
    /// The Python process, or its parent
    #[arg(long)]
    pub pid: Pid,
    /// Stop after this long, such as 10s or 2m
    #[arg(long, value_parser = positive_duration)]
    pub duration: Option<Duration>,
    /// Samples a second
    #[arg(long, value_name = "HZ", default_value_t = 99, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub rate: u32,
    /// Sample this process alone, and none of its workers
    #[arg(long)]
    pub no_subprocesses: bool,
    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args)]
pub struct ListOptions {
    /// The Python process
    #[arg(long)]
    pub pid: Pid,
    /// A glob such as 'shop.views.*', or any part of a name
    pub pattern: Option<String>,
    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Args)]
pub struct DoctorOptions {
    /// Also check that this process can be traced
    #[arg(long)]
    pub pid: Option<Pid>,
    #[command(flatten)]
    pub output: OutputOptions,
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| "expected a number and a unit, such as 500us, 50ms, 1.5s or 2m".to_owned())
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|length| !length.is_zero())
        .ok_or_else(|| "must be longer than zero".to_owned())
}

fn budget(text: &str) -> Result<Budget, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(Budget(None));
    }
    match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(percent) if percent > 0.0 && percent <= 100.0 => Ok(Budget(Some(percent / 100.0))),
        _ => Err("expected a percentage above 0 and up to 100, or `off`".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit() {
        let micros = |text| duration(text).ok().map(|length| length.as_micros());
        assert_eq!(
            ["1.5s", "50 ms", "500us", "500µs", "2m"].map(micros),
            [1_500_000, 50_000, 500, 500, 120_000_000].map(Some)
        );
        assert_eq!(["10", "-1s", "1,5s", ""].map(micros), [None; 4]);
        assert!(positive_duration("0s").is_err());
    }

    #[test]
    fn a_budget_is_a_percentage_or_off() {
        assert_eq!(
            ["50", "50%", "off"].map(budget),
            [Some(0.5), Some(0.5), None].map(|share| Ok(Budget(share)))
        );
        assert!(["0", "-1", "101", "nan", "five"].map(budget).iter().all(Result::is_err));
    }
}
