//! Reads a [`Report`] from its JSON, and refuses one whose contents make no sense.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use strum::VariantNames;

use super::benchmark::Samples;
use super::comparison::Comparison;
use super::engine_cost::EngineCost;
use super::function_view::FunctionView;
use super::report::{ComparisonRun, OverheadRun, Report, ReportKind};
use super::run::Run;

/// A comparison repeats a function's name for each of its tests and groups, so a small file with long names could make a
/// huge report. The bytes by which names exceed `USUAL_NAME_BYTES` are therefore counted once for each of those,
/// and may add up to `MAX_REPEATED_BYTES`.
const USUAL_NAME_BYTES: usize = 256;
const MAX_REPEATED_BYTES: usize = 2 << 20;

#[derive(Deserialize)]
struct Header {
    #[serde(rename = "version")]
    _version: u32,
    kind: String,
}

/// The keys that a comparison or an overhead result has in addition to those of a `Run`. They are read
/// separately from the `Run`, because serde would lose the path and the line of an error inside a flattened
/// field.
#[derive(Deserialize)]
struct RunExtras {
    #[serde(default)]
    comparisons: Vec<Comparison>,
    #[serde(default)]
    engines: Vec<EngineCost>,
}

struct Source<'a> {
    json: &'a Value,
    text: Option<&'a str>,
}

impl Source<'_> {
    fn read<T: DeserializeOwned>(&self) -> Result<T, String> {
        T::deserialize(self.json).map_err(|error| self.locate::<T>().unwrap_or_else(|| error.to_string()))
    }

    fn read_run(&self) -> Result<Run, String> {
        let run: Run = self.read()?;
        match run.reasons.iter().position(|reason| !reason.is_valid()) {
            Some(index) => {
                Err(format!("reasons[{index}] is too large, or its costs or frames make no sense"))
            }
            None => Ok(run),
        }
    }

    /// Reads a `T` again, more slowly, to get an error with the path of the faulty key and its line.
    fn locate<T: DeserializeOwned>(&self) -> Option<String> {
        let Some(text) = self.text else {
            return serde_path_to_error::deserialize::<_, T>(self.json).err().map(|error| error.to_string());
        };
        let mut parser = serde_json::Deserializer::from_str(text);
        parser.disable_recursion_limit();
        serde_path_to_error::deserialize::<_, T>(&mut parser).err().map(|error| error.to_string())
    }
}

impl Report {
    /// Reads a result of any kind. Keys that this perfx does not know are ignored. The error says what is
    /// damaged, and where.
    ///
    /// `text` is what `json` was parsed from, and lets an error give its line number. Reading is recursive,
    /// so the caller must have checked that the JSON is not nested deeply enough to overflow the stack.
    pub fn from_json(json: &Value, text: Option<&str>) -> Result<Self, String> {
        let source = Source { json, text };
        let Header { kind, .. } = source.read()?;
        let Ok(kind) = kind.parse() else {
            let kinds = ReportKind::VARIANTS.join(", ");
            return Err(format!("its \"kind\" is {kind:?}, and must be one of {kinds}"));
        };
        let report = match kind {
            ReportKind::Trace => Self::Trace(source.read()?),
            ReportKind::Benchmark => Self::Benchmark(source.read_run()?),
            ReportKind::Complexity => Self::Complexity(source.read_run()?),
            ReportKind::Comparison => Self::Comparison(ComparisonRun {
                run: source.read_run()?,
                comparisons: source.read::<RunExtras>()?.comparisons,
            }),
            ReportKind::Overhead => Self::Overhead(OverheadRun {
                run: source.read_run()?,
                engines: source.read::<RunExtras>()?.engines,
            }),
        };
        check_functions(&report.functions())?;
        Ok(report)
    }
}

fn check_functions(functions: &[FunctionView]) -> Result<(), String> {
    let repeated_bytes = |function: &FunctionView| {
        function.name.len().saturating_sub(USUAL_NAME_BYTES)
            * (function.tests().len() + function.groups().len())
    };
    if functions.iter().map(repeated_bytes).sum::<usize>() > MAX_REPEATED_BYTES {
        return Err("its functions' names are too long for so many tests or groups".to_owned());
    }
    match functions.iter().find(|function| !has_valid_times(function)) {
        Some(function) => Err(format!("the times of {} make no sense", function.name)),
        None => Ok(()),
    }
}

/// Returns whether the times are such that the statistics can be computed from them.
fn has_valid_times(function: &FunctionView) -> bool {
    if let Some(benchmark) = function.benchmark()
        && (benchmark.samples.is_empty() || !benchmark.samples.iter().all(are_valid_samples))
    {
        return false;
    }
    let own = function.metric("wall_ns");
    let by_test = function.tests().iter().filter_map(|row| row.metrics.value("wall_ns"));
    let mut by_group = function.groups().iter().filter_map(|group| group.wall_ns.value());
    own.iter().chain(by_test).all(|wall| wall.count > 0 && wall.median >= 0.0)
        && by_group.all(|wall| wall.count > 0)
}

fn are_valid_samples(samples: &Samples) -> bool {
    !samples.wall_ns.is_empty()
        && samples.wall_ns.len() == samples.reference_ns.len()
        && samples.wall_ns.iter().chain(&samples.cpu_ns).all(|&time| time >= 0.0)
        && samples.reference_ns.iter().all(|&time| time > 0.0)
}
