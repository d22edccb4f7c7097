//! The options of the commands that call a function themselves: `benchmark`, `complexity`, `baseline` and
//! `overhead`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use perfx_host::config::{Config, MAX_ITERATIONS, Settings};
use perfx_results::error::Error;

use super::devices::DeviceOptions;
use super::results::{RegressionOptions, RunOutput};
use super::values::duration_or_seconds;
use crate::benchmark::python_env::PythonEnv;
use crate::benchmark::subject::{Freshness, Subject, find_python};
use crate::benchmark::{BenchmarkConfig, Metric};
use crate::cpython::Selector;

#[derive(Args)]
pub struct FunctionOption {
    /// The function, as pkg.mod:fn or pkg.mod.fn. It is imported from the current folder
    #[arg(value_name = "MODULE:FUNCTION", value_parser = function_name)]
    pub name: String,
}

/// The options that say in which Python to call a function, and how.
#[derive(Args)]
pub struct SubjectOptions {
    /// The interpreter [default: the active virtual environment's, else python3]
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
    /// Python to run once in each process, untimed; may be repeated
    #[arg(long, value_name = "CODE")]
    pub setup: Vec<String>,
    /// Make the arguments anew for each call [default: only if the first call changes them]
    #[arg(long)]
    fresh_args: bool,
    /// Give every call the same arguments, even if it changes them
    #[arg(long, conflicts_with = "fresh_args")]
    shared_args: bool,
    /// Fail if a call takes longer than this, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = duration_or_seconds)]
    timeout: Option<Duration>,
}

impl SubjectOptions {
    fn subject(&self, name: &str) -> Subject {
        Subject {
            name: name.to_owned(),
            env: PythonEnv { python: find_python(self.python.as_deref()), ..PythonEnv::default() },
            setup: self.setup.join("\n"),
            freshness: match (self.fresh_args, self.shared_args) {
                (true, _) => Freshness::Always,
                (_, true) => Freshness::Never,
                _ => Freshness::IfChanged,
            },
            timeout: self.timeout,
            ..Subject::default()
        }
    }
}

/// The options that say with which arguments to call a function, and how many times.
#[derive(Args)]
pub struct TimingOptions {
    #[command(flatten)]
    pub subject: SubjectOptions,
    /// The arguments, as a Python tuple such as '(data, 3)'. Making them is not timed
    #[arg(long, value_name = "EXPR", default_value = NO_ARGS, allow_hyphen_values = true)]
    args: String,
    /// The keyword arguments, as a Python dict such as 'dict(limit=3)'
    #[arg(long, value_name = "EXPR")]
    kwargs: Option<String>,
    /// Untimed iterations in each process [default: 5, or fewer in a suite]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_ITERATIONS)))]
    warmup: Option<u32>,
    /// Timed iterations in all, each of enough calls to take about 10 ms [default: 30, or in a comparison as
    /// many as its verdict needs]
    #[arg(long, value_name = "N", value_parser = repetitions)]
    iterations: Option<u32>,
    /// The fresh processes that share them [default: 6, or 3 for a slow function, or up to 30 in a comparison]
    #[arg(long, value_name = "N", value_parser = repetitions)]
    processes: Option<u32>,
}

const NO_ARGS: &str = "()";

impl TimingOptions {
    /// Returns the subject for the function or the benchmark of this name.
    pub fn subject(&self, name: &str) -> Subject {
        Subject {
            args: self.args.clone(),
            kwargs: self.kwargs.clone().unwrap_or_default(),
            ..self.subject.subject(name)
        }
    }

    /// Combines these options, the command's `other_flags` and pyproject.toml.
    pub fn config(&self, subject: Subject, other_flags: Settings, file: &Config) -> BenchmarkConfig {
        let flags = Settings { warmup: self.warmup, iterations: self.iterations, ..other_flags };
        let mut config = BenchmarkConfig::new(subject, flags, file);
        config.plan.processes = self.processes.map(|processes| processes as usize);
        config
    }

    /// Returns the Python that the user has given to make the input.
    pub fn code(&self) -> Vec<&str> {
        let args = Some(&self.args).filter(|args| *args != NO_ARGS);
        self.subject.setup.iter().chain(args).chain(&self.kwargs).map(String::as_str).collect()
    }
}

/// The options that say what to record besides the times, and whether to store the result.
#[derive(Args)]
pub struct RecordingOptions {
    /// Leave out the pass under the tracer, which runs where perfx has the privileges
    #[arg(long)]
    pub timing_only: bool,
    /// Do not keep the result in the store
    #[arg(long)]
    pub no_save: bool,
    #[command(flatten)]
    pub devices: DeviceOptions,
}

#[derive(Args)]
pub struct BenchmarkOptions {
    /// A function, as pkg.mod:fn or pkg.mod.fn; or a file or folder of benchmarks for pytest-benchmark,
    /// pytest-codspeed or asv, or of bench_* functions
    #[arg(required = true, value_name = "MODULE:FUNCTION|PATH")]
    pub targets: Vec<String>,
    /// Run only the benchmarks in PATH whose names match, as with pytest: 'parse and not slow'
    #[arg(short = 'k', value_name = "PATTERN")]
    pub keyword: Option<String>,
    /// What to measure
    #[arg(long, value_enum, default_value = "time")]
    pub metric: Metric,
    #[command(flatten)]
    pub timing: TimingOptions,
    /// Take turns with this function, and exit with 1 if it is the faster; may be repeated
    #[arg(long, value_name = "MODULE:FUNCTION", value_parser = function_name)]
    pub vs: Vec<String>,
    /// Take turns with the same benchmarks at this git revision, and exit with 1 on a regression
    #[arg(long, value_name = "GIT_REF", conflicts_with = "vs")]
    pub against: Option<String>,
    /// Build each revision in an environment of its own with this shell command, such as 'pip install .'
    #[arg(long, value_name = "COMMAND")]
    pub build: Option<String>,
    #[command(flatten)]
    pub gate: RegressionOptions,
    #[command(flatten)]
    pub recording: RecordingOptions,
    #[command(flatten)]
    pub output: RunOutput,
}

#[derive(Args)]
pub struct ComplexityOptions {
    #[command(flatten)]
    pub function: FunctionOption,
    #[command(flatten)]
    pub subject: SubjectOptions,
    /// Makes the input of size n, untimed: an expression such as 'list(range(n))', a lambda, or
    /// MODULE:FUNCTION
    #[arg(long, value_name = "EXPR|MODULE:FUNCTION")]
    pub workload: String,
    /// Four or more values of n [default: picked to fit --budget]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = input_size)]
    pub sizes: Vec<u64>,
    /// About how long to measure for
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration_or_seconds)]
    pub budget: Duration,
    #[command(flatten)]
    pub recording: RecordingOptions,
    #[command(flatten)]
    pub output: RunOutput,
}

impl ComplexityOptions {
    /// Combines these options and pyproject.toml.
    pub fn config(&self) -> Result<BenchmarkConfig, Error> {
        let subject =
            Subject { workload: Some(self.workload.clone()), ..self.subject.subject(&self.function.name) };
        Ok(BenchmarkConfig::new(subject, self.recording.devices.settings(), &crate::config::nearest()?))
    }

    /// Returns the Python that the user has given to make the input.
    pub fn code(&self) -> Vec<&str> {
        self.subject.setup.iter().chain([&self.workload]).map(String::as_str).collect()
    }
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
    pub function: FunctionOption,
    #[command(flatten)]
    pub timing: TimingOptions,
    /// Where it comes from [default: trace if the function's latest stored result is one, else benchmark]
    #[arg(long, value_enum)]
    pub from: Option<BaselineSource>,
    #[command(flatten)]
    pub recording: RecordingOptions,
    #[command(flatten)]
    pub output: RunOutput,
}

#[derive(Args)]
pub struct OverheadOptions {
    #[command(flatten)]
    pub function: FunctionOption,
    #[command(flatten)]
    pub timing: TimingOptions,
    #[command(flatten)]
    pub output: RunOutput,
}

pub fn function_name(text: &str) -> Result<String, String> {
    // A block's name, FILE.py:FIRST-LAST, does not parse as a selector. It is accepted all the same, because
    // `baseline` can write a block's stored trace.
    let is_block =
        text.contains(".py:") && text.ends_with(|last: char| last.is_ascii_digit()) && text.contains('-');
    if is_block {
        return Ok(text.to_owned());
    }
    if text.parse::<Selector>()?.is_glob() {
        return Err("name one function, and no pattern".to_owned());
    }
    Ok(text.trim().to_owned())
}

fn repetitions(text: &str) -> Result<u32, String> {
    match text.parse() {
        Ok(number @ 2..=MAX_ITERATIONS) => Ok(number),
        _ => Err(format!("expected a number from 2 to {MAX_ITERATIONS}: a single run is never a benchmark")),
    }
}

/// Parses a size as a float, so that `1e5` is accepted. Below 9e15 a float holds every whole number exactly.
fn input_size(text: &str) -> Result<u64, String> {
    match text.trim().replace('_', "").parse::<f64>() {
        Ok(number) if (1.0..9e15).contains(&number) && number.fract() == 0.0 => Ok(number as u64),
        _ => Err("expected whole numbers from 1 up, such as 100,1000,10000,1e5".to_owned()),
    }
}
