//! A result of any kind, and the keys with which every result's JSON begins.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::comparison::Comparison;
use super::engine_cost::EngineCost;
use super::environment::Environment;
use super::function_view::FunctionView;
use super::run::Run;
use super::trace::Trace;
use super::unmeasured::{Status, Unmeasured};
use super::warning::WarningList;

pub const FORMAT: &str = "perfx-result";
pub const VERSION: u32 = 1;

/// A result that perfx can store, read again, and write in any of its formats.
// Only a few reports exist at a time, so boxing the largest variant would save nothing.
#[allow(clippy::large_enum_variant)]
#[derive(Debug)]
pub enum Report {
    Trace(Trace),
    Benchmark(Run),
    Complexity(Run),
    Comparison(ComparisonRun),
    Overhead(OverheadRun),
}

/// The result of `perfx compare`, or of `perfx benchmark` with `--vs` or `--against`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ComparisonRun {
    /// The run has no functions if two files were compared, since nothing was called.
    #[serde(flatten)]
    pub run: Run,
    /// Each figure that was compared, with its verdict.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Comparison>,
}

/// The result of `perfx overhead`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct OverheadRun {
    #[serde(flatten)]
    pub run: Run,
    /// What each engine adds to a call of the function.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub engines: Vec<EngineCost>,
}

/// The `kind` of a result, which tells which variant of [`Report`] it is.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReportKind {
    Trace,
    Benchmark,
    Complexity,
    Comparison,
    Overhead,
}

impl ReportKind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Returns whether results of this kind can be compared, and merged.
    pub fn is_comparable(self) -> bool {
        matches!(self, Self::Trace | Self::Benchmark)
    }
}

impl fmt::Display for ReportKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// A result as it is written: the keys that identify the format, and then those of `body`.
#[derive(Serialize)]
pub struct Envelope<'a, T> {
    format: &'static str,
    version: u32,
    kind: ReportKind,
    #[serde(flatten)]
    body: &'a T,
}

impl<'a, T> Envelope<'a, T> {
    pub fn new(kind: ReportKind, body: &'a T) -> Self {
        Self { format: FORMAT, version: VERSION, kind, body }
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let kind = self.kind();
        match self {
            Self::Trace(trace) => Envelope::new(kind, trace).serialize(serializer),
            Self::Benchmark(run) | Self::Complexity(run) => Envelope::new(kind, run).serialize(serializer),
            Self::Comparison(comparison) => Envelope::new(kind, comparison).serialize(serializer),
            Self::Overhead(overhead) => Envelope::new(kind, overhead).serialize(serializer),
        }
    }
}

/// The two shapes that a result's measurements come in.
#[derive(Clone, Copy)]
pub enum Measurements<'a> {
    Traced(&'a Trace),
    Timed(&'a Run),
}

impl Report {
    pub fn kind(&self) -> ReportKind {
        match self {
            Self::Trace(_) => ReportKind::Trace,
            Self::Benchmark(_) => ReportKind::Benchmark,
            Self::Complexity(_) => ReportKind::Complexity,
            Self::Comparison(_) => ReportKind::Comparison,
            Self::Overhead(_) => ReportKind::Overhead,
        }
    }

    pub fn measurements(&self) -> Measurements<'_> {
        match self {
            Self::Trace(trace) => Measurements::Traced(trace),
            Self::Benchmark(run)
            | Self::Complexity(run)
            | Self::Comparison(ComparisonRun { run, .. })
            | Self::Overhead(OverheadRun { run, .. }) => Measurements::Timed(run),
        }
    }

    pub fn run_id(&self) -> &str {
        match self.measurements() {
            Measurements::Traced(trace) => &trace.run_id,
            Measurements::Timed(run) => &run.run_id,
        }
    }

    pub fn merged_from(&self) -> &[String] {
        match self.measurements() {
            Measurements::Traced(trace) => &trace.merged_from,
            Measurements::Timed(run) => &run.merged_from,
        }
    }

    /// The ids of the runs that were merged into this result, and then its own.
    pub fn all_run_ids(&self) -> impl Iterator<Item = &str> {
        self.merged_from().iter().map(String::as_str).chain([self.run_id()])
    }

    pub fn environment(&self) -> &Environment {
        match self.measurements() {
            Measurements::Traced(trace) => &trace.environment,
            Measurements::Timed(run) => &run.environment,
        }
    }

    pub fn warnings(&self) -> &WarningList {
        match self.measurements() {
            Measurements::Traced(trace) => &trace.warnings,
            Measurements::Timed(run) => &run.warnings,
        }
    }

    pub fn functions(&self) -> Vec<FunctionView<'_>> {
        match self.measurements() {
            Measurements::Traced(trace) => trace.functions.iter().map(FunctionView::traced).collect(),
            Measurements::Timed(run) => run.functions.iter().map(FunctionView::timed).collect(),
        }
    }

    /// The verdicts of a comparison. Other kinds have none.
    pub fn comparisons(&self) -> &[Comparison] {
        match self {
            Self::Comparison(comparison) => &comparison.comparisons,
            _ => &[],
        }
    }

    /// The benchmarks of a suite that have no verdict for this reason.
    pub fn unmeasured(&self, status: Status) -> Vec<&Unmeasured> {
        match self.measurements() {
            Measurements::Traced(_) => Vec::new(),
            Measurements::Timed(run) => run.unmeasured.iter().filter(|row| row.status == status).collect(),
        }
    }

    /// The costs that an overhead run measured. Other kinds have none.
    pub fn engine_costs(&self) -> &[EngineCost] {
        match self {
            Self::Overhead(overhead) => &overhead.engines,
            _ => &[],
        }
    }

    /// Drops the functions whose names are not wanted, and returns whether the report has changed.
    ///
    /// A comparison keeps all its functions, since its verdicts are about them.
    pub fn retain_functions(&mut self, is_wanted: impl Fn(&str) -> bool) -> bool {
        if self.functions().len() <= 1 {
            return false;
        }
        match self {
            Self::Trace(trace) => trace.retain_functions(is_wanted),
            Self::Benchmark(run) | Self::Complexity(run) | Self::Overhead(OverheadRun { run, .. }) => {
                run.functions.retain(|function| is_wanted(&function.name));
            }
            Self::Comparison(_) => return false,
        }
        true
    }
}
