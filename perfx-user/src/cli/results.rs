//! The options of `perfx compare`, `perfx report` and `perfx merge`, which read saved results.

use std::path::PathBuf;

use clap::Args;
use perfx_host::config::Settings;
use perfx_results::error::Error;
use perfx_results::report::{Contents, ReportFormat};

use super::values::percent;

#[derive(Args)]
pub struct CompareOptions {
    /// A result in JSON, from before the change
    pub baseline: PathBuf,
    /// One of the same kind, from after it
    pub current: PathBuf,
    #[command(flatten)]
    pub gate: RegressionOptions,
    /// Exit with 1 if a traced call makes more round trips than before, too
    #[arg(long)]
    pub fail_on_round_trips: bool,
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

/// The options that decide what counts as a regression.
#[derive(Args)]
pub struct RegressionOptions {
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

impl RegressionOptions {
    pub fn settings(&self) -> Settings {
        let Self { runtime_threshold, memory_threshold, gpu_threshold, .. } = *self;
        Settings { runtime_threshold, memory_threshold, gpu_threshold, ..Settings::default() }
    }
}

#[derive(Args)]
pub struct RunOutput {
    /// The result's format [default: by the extension of --output, else console; json for report, baseline
    /// and merge]
    #[arg(long, value_enum)]
    format: Option<ReportFormat>,
    /// Write the result to this file; - is stdout
    #[arg(long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl RunOutput {
    /// Returns the format that `--format` names, or else that the extension of `--output` implies, or else
    /// `default`.
    pub fn format_or(&self, default: ReportFormat, contents: Contents) -> Result<ReportFormat, Error> {
        match (self.format, &self.path) {
            (None, Some(path)) => Ok(ReportFormat::for_output(path, contents)?.unwrap_or(default)),
            (format, _) => Ok(format.unwrap_or(default)),
        }
    }
}
