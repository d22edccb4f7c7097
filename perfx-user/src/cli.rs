//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};

use crate::report::Format;
use crate::target::{Pid, Selector};

/// Times single calls of Python functions in a running process, without touching it.
#[derive(Parser)]
#[command(
    name = "perfx",
    version,
    after_help = "Example: sudo perfx trace --pid 1234 --func shop.views.checkout"
)]
pub enum Command {
    /// Time every call of some functions in a running process
    Trace(TraceOptions),
    /// List the functions in a running process
    List(ListOptions),
    /// Check what works on this machine, and how to fix what does not
    Doctor(DoctorOptions),
}

#[derive(Args)]
pub struct TraceOptions {
    /// The Python process
    #[arg(long)]
    pub pid: Pid,
    #[arg(
        long = "func",
        value_name = "SELECTOR",
        required = true,
        help = "A function, as pkg.mod.fn, pkg.mod.Class.method or pkg.mod:Class.method; may be repeated"
    )]
    pub selectors: Vec<Selector>,
    /// How calls are seen
    #[arg(long, value_enum, default_value_t = Engine::Auto)]
    pub engine: Engine,
    /// Stop after this long, such as 10s or 2m
    #[arg(long, value_parser = positive_duration)]
    pub duration: Option<Duration>,
    /// Stop after this many calls, of all functions together
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Print each call that takes longer than this, such as 50ms, as it ends
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub slower_than: Option<Duration>,
    /// The most that the probes may cost, in percent of one CPU
    #[arg(long, value_name = "PERCENT|off", default_value = "5", value_parser = budget)]
    pub max_overhead: Budget,
    /// Write every call to this file, as a line of JSON
    #[arg(long, value_name = "FILE.jsonl")]
    pub calls: Option<PathBuf>,
    /// Trace this process alone, even if its children run the same functions
    #[arg(long)]
    pub no_subprocesses: bool,
    #[command(flatten)]
    pub output: OutputOptions,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Engine {
    /// Let perfx choose
    Auto,
    /// Hardware watchpoints: nothing is written to the process
    Watch,
}

/// A share of one CPU, or no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget(pub Option<f64>);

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

#[derive(Args)]
pub struct OutputOptions {
    /// The result's format [default: by the extension of --output, else console]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write the result to this file, not to stdout
    #[arg(long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl OutputOptions {
    pub fn format(&self) -> Format {
        self.format.or(self.path.as_deref().map(Format::for_file)).unwrap_or(Format::Console)
    }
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
