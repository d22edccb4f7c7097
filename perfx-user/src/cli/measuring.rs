//! The options of the commands that call a function themselves, and of those that read results.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use perfx_results::error::Error;
use perfx_results::report::{RunFormat, Scope};

use super::positive_duration;
use crate::config::{MAX_ITERATIONS, Settings};
use crate::cpython::Selector;

#[derive(Args)]
pub struct SubjectOptions {
    /// The function, as pkg.mod:fn or pkg.mod.fn. It is imported from the current folder
    #[arg(value_name = "MODULE:FUNCTION", value_parser = function)]
    pub function: String,
    /// The interpreter [default: the active virtual environment's, else python3]
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
    /// Python to run once in each process, untimed; may be repeated
    #[arg(long, value_name = "CODE")]
    pub setup: Vec<String>,
    /// Make the arguments anew for each call, for a function that changes them
    #[arg(long)]
    pub fresh_args: bool,
    /// Fail if a call takes longer than this, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct TimingOptions {
    #[command(flatten)]
    pub subject: SubjectOptions,
    /// The arguments, as a Python tuple such as '(data, 3)'. Making them is not timed
    #[arg(long, value_name = "EXPR", default_value = "()", allow_hyphen_values = true)]
    pub args: String,
    /// Untimed iterations in each process [default: 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_ITERATIONS)))]
    warmup: Option<u32>,
    /// Timed iterations in all, each of enough calls to take about 10 ms [default: 30]
    #[arg(long, value_name = "N", value_parser = several)]
    iterations: Option<u32>,
    /// The fresh processes that share them [default: 6, or 3 for a slow function]
    #[arg(long, value_name = "N", value_parser = several)]
    pub processes: Option<u32>,
}

impl TimingOptions {
    pub fn settings(&self) -> Settings {
        Settings { warmup: self.warmup, iterations: self.iterations, ..Settings::default() }
    }
}

#[derive(Args)]
pub struct KeepingOptions {
    /// Leave out the pass under the tracer, which runs where perfx has the privileges
    #[arg(long)]
    pub timing_only: bool,
    /// Do not keep the result in the store
    #[arg(long)]
    pub no_save: bool,
    #[command(flatten)]
    pub devices: super::devices::DeviceOptions,
}

#[derive(Args)]
pub struct GateOptions {
    /// By how many percent the time may grow [default: 10]
    #[arg(long, visible_alias = "threshold", value_name = "PERCENT", value_parser = percent)]
    runtime_threshold: Option<f64>,
    /// By how many percent peak memory may grow [default: 15]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    memory_threshold: Option<f64>,
    /// By how many percent GPU time and GPU memory may grow [default: 10]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    gpu_threshold: Option<f64>,
    /// Exit with 1 if a verdict is inconclusive, too
    #[arg(long)]
    pub fail_on_inconclusive: bool,
}

impl GateOptions {
    pub fn settings(&self) -> Settings {
        let Self { runtime_threshold, memory_threshold, gpu_threshold, .. } = *self;
        Settings { runtime_threshold, memory_threshold, gpu_threshold, ..Settings::default() }
    }
}

#[derive(Args)]
pub struct RunOutput {
    /// The result's format [default: by the extension of --output, else console; json for report, baseline and merge]
    #[arg(long, value_enum)]
    format: Option<RunFormat>,
    /// Write the result to this file; - is stdout
    #[arg(long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl RunOutput {
    pub fn format_or(&self, default: RunFormat, scope: Scope) -> Result<RunFormat, Error> {
        match (self.format, &self.path) {
            (None, Some(path)) => Ok(RunFormat::implied_by(path, scope.formats())?.unwrap_or(default)),
            (format, _) => Ok(format.unwrap_or(default)),
        }
    }
}

#[derive(Args)]
pub struct BenchmarkOptions {
    #[command(flatten)]
    pub timing: TimingOptions,
    /// Take turns with this function, and exit with 1 if it is the faster; may be repeated
    #[arg(long, value_name = "MODULE:FUNCTION", value_parser = function)]
    pub vs: Vec<String>,
    /// Take turns with the same function at this git revision, and exit with 1 on a regression
    #[arg(long, value_name = "GIT_REF", conflicts_with = "vs")]
    pub against: Option<String>,
    #[command(flatten)]
    pub gate: GateOptions,
    #[command(flatten)]
    pub keeping: KeepingOptions,
    #[command(flatten)]
    pub output: RunOutput,
}

#[derive(Args)]
pub struct ComplexityOptions {
    #[command(flatten)]
    pub subject: SubjectOptions,
    /// Makes the input of size n, untimed: an expression such as 'list(range(n))', a lambda, or MODULE:FUNCTION
    #[arg(long, value_name = "EXPR|MODULE:FUNCTION")]
    pub workload: String,
    /// Four or more values of n [default: picked to fit --budget]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = size)]
    pub sizes: Vec<u64>,
    /// About how long to measure for
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = timeout)]
    pub budget: Duration,
    #[command(flatten)]
    pub keeping: KeepingOptions,
    #[command(flatten)]
    pub output: RunOutput,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BaselineSource {
    /// Its latest stored trace; nothing is called
    Trace,
    /// A fresh benchmark
    Benchmark,
}

#[derive(Args)]
pub struct BaselineOptions {
    #[command(flatten)]
    pub timing: TimingOptions,
    /// Where it comes from [default: trace if the function's latest stored result is one, else benchmark]
    #[arg(long, value_enum)]
    pub from: Option<BaselineSource>,
    #[command(flatten)]
    pub keeping: KeepingOptions,
    #[command(flatten)]
    pub output: RunOutput,
}

#[derive(Args)]
pub struct CompareOptions {
    /// A result in JSON, from before the change
    pub baseline: PathBuf,
    /// One of the same kind, from after it
    pub current: PathBuf,
    #[command(flatten)]
    pub gate: GateOptions,
    #[command(flatten)]
    pub output: RunOutput,
}

#[derive(Args)]
pub struct ReportOptions {
    /// A function, for its latest stored result; or a result in JSON
    #[arg(value_name = "MODULE.FUNCTION|FILE")]
    pub what: PathBuf,
    #[command(flatten)]
    pub output: RunOutput,
}

#[derive(Args)]
pub struct MergeOptions {
    /// Traces, or benchmarks, in JSON
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub output: RunOutput,
}

#[derive(Args)]
pub struct OverheadOptions {
    #[command(flatten)]
    pub timing: TimingOptions,
    #[command(flatten)]
    pub output: RunOutput,
}

fn function(text: &str) -> Result<String, String> {
    // A block and a native function have such names in a trace, of which `baseline` can write one.
    if text.contains(".py:") && text.ends_with(|last: char| last.is_ascii_digit()) && text.contains('-') {
        return Ok(text.to_owned());
    }
    if text.parse::<Selector>()?.is_glob() {
        return Err("name one function, and no pattern".to_owned());
    }
    Ok(text.trim().to_owned())
}

fn several(text: &str) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| (2..=MAX_ITERATIONS).contains(number));
    number.ok_or_else(|| {
        format!("expected a number from 2 to {MAX_ITERATIONS}: a single run is never a benchmark")
    })
}

/// A bare number is seconds.
fn timeout(text: &str) -> Result<Duration, String> {
    positive_duration(&if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_owned() })
}

fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim_end_matches('%').trim().parse::<f64>().ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or_else(|| "expected a percentage, such as 10".to_owned())
}

fn size(text: &str) -> Result<u64, String> {
    let number = text
        .trim()
        .replace('_', "")
        .parse::<f64>()
        .ok()
        .filter(|number| (1.0..9e15).contains(number) && number.fract() == 0.0);
    number
        .map(|number| number as u64)
        .ok_or_else(|| "expected whole numbers from 1 up, such as 100,1000,10000,1e5".to_owned())
}
