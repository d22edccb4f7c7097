//! The options of `perfx trace`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use perfx_common::telemetry::marks::MAX_COUNTERS;
use perfx_results::error::Error;

use super::devices::DeviceOptions;
use super::export::ExportOptions;
use super::output::TraceOutput;
use super::target::TargetOptions;
use super::values::{duration, positive_duration};
use crate::cpython::{Block, NativeSelector, RequestedValues, Selector, ValueExpression};
use crate::process::Pid;
use crate::trace::backend::CounterName;
use crate::trace::config::CalleeMode;
use crate::trace::engines::EngineKind;

/// The share of one CPU that the probes may cost a process which perfx has attached to.
const DEFAULT_MAX_OVERHEAD: f64 = 0.05;
const PYTEST_NAMES: [&str; 4] = ["pytest", "py.test", "-mpytest", "pytest-3"];

#[derive(Args)]
// Each bool is a flag of its own on the command line.
#[allow(clippy::struct_excessive_bools)]
#[command(
    override_usage = "perfx trace [--func <SELECTOR>] [OPTIONS] (--pid <PID> | --cgroup <PATH> | --container <ID> | -- <COMMAND>...)"
)]
pub struct TraceOptions {
    #[command(flatten)]
    pub target: TargetOptions,
    #[arg(
        long = "func",
        value_name = "SELECTOR",
        help = "A function, as pkg.mod.fn, pkg.mod:Class.method or a glob such as 'pkg.mod.Class.*'; may be repeated [default: the program's requests, tasks or heaviest functions]"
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
    /// Also time what the traced functions call; needs the hook engine [default: auto with no selector under
    /// hook, and otherwise none]
    #[arg(long, value_enum)]
    callees: Option<CalleeChoice>,
    /// Record this value with each kept call, such as order.id, 'len(items)' or result; may be repeated; needs the
    /// hook engine
    #[arg(long = "capture", value_name = "EXPR")]
    captures: Vec<ValueExpression>,
    /// Group the calls by this value; needs the hook engine
    #[arg(long, value_name = "EXPR")]
    group_by: Option<ValueExpression>,
    /// Fit each call's CPU time against this size, such as 'len(items)'; needs the hook engine
    #[arg(long, value_name = "EXPR")]
    size: Option<ValueExpression>,
    /// How calls are seen
    #[arg(long, value_enum, default_value_t = EngineChoice::Auto)]
    engine: EngineChoice,
    /// Stop after this long, such as 10s or 2m
    #[arg(long, value_parser = positive_duration)]
    pub duration: Option<Duration>,
    /// Stop after this many calls, of all functions together
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Print each call that takes longer than this, such as 50ms, and compare those with the rest
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub slower_than: Option<Duration>,
    /// The most that the probes may cost, in percent of one CPU for each process and of the CPUs that they
    /// share [default: 5, or off for a command]
    #[arg(long, value_name = "PERCENT|off", value_parser = max_overhead)]
    max_overhead: Option<MaxOverhead>,
    /// The performance counters to read for each call, by perf's names, or none [default:
    /// cycles,instructions,cache-misses,branch-misses]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', conflicts_with = "timing_only")]
    counters: Vec<CounterName>,
    /// Only time the calls: read no stacks, wait reasons, memory, I/O or counters
    #[arg(long)]
    timing_only: bool,
    /// Write every call to this file, as a line of JSON; - is stdout
    #[arg(long, value_name = "FILE.jsonl")]
    pub calls: Option<PathBuf>,
    /// Split the calls by pytest's test ids, as is done for any command that names pytest
    #[arg(long)]
    per_test: bool,
    /// Do not keep the result in the store
    #[arg(long)]
    pub no_save: bool,
    /// The store of the perfx that started this one through sudo, which drops `PERFX_STORE`
    #[arg(long, hide = true, requires = "raised_by")]
    pub store: Option<PathBuf>,
    #[command(flatten)]
    pub export: ExportOptions,
    #[command(flatten)]
    pub devices: DeviceOptions,
    #[command(flatten)]
    pub output: TraceOutput,
    /// The unprivileged perfx that started this one through sudo, and that will run the command
    #[arg(long, hide = true, requires = "command")]
    pub raised_by: Option<Pid>,
    /// Say on stdout whether the probes are armed, for the perfx that has started this one
    #[arg(long, hide = true)]
    pub handshake: bool,
}

impl TraceOptions {
    /// Returns whether the user has left it to perfx to choose what is traced.
    pub fn is_automatic(&self) -> bool {
        self.selectors.is_empty() && self.blocks.is_empty() && self.natives.is_empty()
    }

    pub fn callees(&self) -> Result<CalleeMode, Error> {
        let engine = self.engine();
        let has_helper = engine.capabilities().has_helper;
        let mode = match self.callees {
            Some(CalleeChoice::Auto) => CalleeMode::Auto,
            Some(CalleeChoice::All) => CalleeMode::All,
            None if has_helper && self.is_automatic() => CalleeMode::Auto,
            Some(CalleeChoice::None) | None => return Ok(CalleeMode::None),
        };
        if self.selectors.is_empty() && !self.is_automatic() {
            return Err(Error::refusal(
                "--callees times what Python functions call, and not what a --block or a --native calls",
                "add --func with the function that holds those lines or makes that call, or drop --callees",
            ));
        }
        if !has_helper {
            return Err(Error::refusal(
                format!("the {} engine cannot time callees", engine.name()),
                "add --engine hook, which loads a helper into the process; or drop --callees",
            ));
        }
        Ok(mode)
    }

    /// Returns the values that are to be read in each call.
    pub fn values(&self) -> Result<RequestedValues, Error> {
        let values = RequestedValues::new(&self.captures, self.group_by.as_ref(), self.size.as_ref())?;
        if self.export.export_values && (values.is_empty() || !self.export.is_any()) {
            return Err(Error::refusal(
                "--export-values needs a value to export, and somewhere to export it",
                "give --capture, --group-by or --size, with --prometheus or --otlp; or drop --export-values",
            ));
        }
        if values.is_empty() {
            return Ok(values);
        }
        if self.selectors.is_empty() && !self.is_automatic() {
            return Err(Error::refusal(
                "values are read from the arguments of Python functions, which a --block or a --native lacks",
                "add --func with the function that has the value, or drop --capture, --group-by and --size",
            ));
        }
        let engine = self.engine();
        if !engine.capabilities().has_helper {
            return Err(Error::refusal(
                format!("the {} engine cannot read values", engine.name()),
                "add --engine hook, which loads a helper into the process; or drop --capture, --group-by and --size",
            ));
        }
        Ok(values)
    }

    pub fn engine(&self) -> EngineKind {
        match self.engine {
            EngineChoice::Auto if self.target.launches() => EngineKind::Hook,
            EngineChoice::Auto | EngineChoice::Watch => EngineKind::Watch,
            EngineChoice::Hook => EngineKind::Hook,
            EngineChoice::Usdt => EngineKind::Usdt,
            EngineChoice::Uprobe => EngineKind::Uprobe,
        }
    }

    /// Returns the performance counters to read, or `None` if the calls are only to be timed.
    pub fn counters(&self) -> Result<Option<Vec<CounterName>>, Error> {
        if self.timing_only {
            return Ok(None);
        }
        if self.counters.is_empty() {
            return Ok(Some(CounterName::defaults()));
        }
        let mut chosen: Vec<CounterName> = Vec::new();
        for counter in &self.counters {
            if counter.name() != "none" && !chosen.contains(counter) {
                chosen.push(counter.clone());
            }
        }
        if chosen.len() > MAX_COUNTERS {
            return Err(Error::refusal(
                format!("--counters names {} counters, and the limit is {MAX_COUNTERS}", chosen.len()),
                "trace again for the others",
            ));
        }
        Ok(Some(chosen))
    }

    /// Returns whether calls are grouped by pytest's test ids. The command may name pytest inside a shell
    /// script or a path.
    pub fn splits_by_test(&self) -> bool {
        let names_pytest = |word: &OsString| {
            word.to_string_lossy().split([' ', '/']).any(|part| PYTEST_NAMES.contains(&part))
        };
        self.per_test || self.target.command.iter().any(names_pytest)
    }

    /// Returns the share of one CPU that the probes may cost, or `None` if there is no limit.
    pub fn budget(&self) -> Option<f64> {
        match self.max_overhead {
            Some(MaxOverhead(share)) => share,
            None if self.target.launches() => None,
            None => Some(DEFAULT_MAX_OVERHEAD),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum EngineChoice {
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

#[derive(Clone, Copy, ValueEnum)]
enum CalleeChoice {
    /// Those that take long enough to be worth their cost
    Auto,
    /// Every Python function, however small
    All,
    /// Only the selected functions
    None,
}

/// The value of `--max-overhead`: a share of one CPU, or `None` for `off`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct MaxOverhead(Option<f64>);

fn max_overhead(text: &str) -> Result<MaxOverhead, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(MaxOverhead(None));
    }
    match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(percent) if percent > 0.0 && percent <= 100.0 => Ok(MaxOverhead(Some(percent / 100.0))),
        _ => Err("expected a percentage above 0 and up to 100, or `off`".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_maximum_overhead_is_a_percentage_or_off() {
        assert_eq!(
            ["50", "50%", "off"].map(max_overhead),
            [Some(0.5), Some(0.5), None].map(|share| Ok(MaxOverhead(share)))
        );
        assert!(["0", "-1", "101", "nan", "five"].map(max_overhead).iter().all(Result::is_err));
    }
}
