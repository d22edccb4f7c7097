//! Compares two results function by function, and warns of differences in how they were measured.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::regression::{Ratio, drift};
use super::trace_comparison::callers::{self, CallsByCaller};
use super::trace_comparison::round_trips::{self, CountedSide};
use super::trace_comparison::{self, TraceSide, gaps};
use crate::error::{Error, Result};
use crate::model::comparison::{Comparison, ROUND_TRIPS, Thresholds, Verdict};
use crate::model::function_view::FunctionView;
use crate::model::group::CallGroup;
use crate::model::{Distribution, Environment, Measurements, Report, TestRow, Warning, WarningList};
use crate::text::some_of;

/// A benchmark times a fixed piece of reference work to gauge the machine's speed. On a steady machine that
/// time varies by less than this share, so a larger change earns a warning.
const NOTABLE_DRIFT: f64 = 0.05;
/// If the share of the calls that raise or hang grows by more than this, the times are unreliable.
const NOTABLE_RISE_IN_FAILURES: f64 = 0.1;
/// A function with less coverage than this earns a warning.
const FULL_COVERAGE: f64 = 0.99;

const BASELINE: &str = "the baseline";
const CURRENT: &str = "the current result";

/// The outcome of comparing two results.
#[derive(Default)]
pub struct Verdicts {
    pub comparisons: Vec<Comparison>,
    pub warnings: WarningList,
}

/// Whether the verdicts on round trips bear on the exit code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RoundTrips {
    Advisory,
    Gated,
}

/// The unit that is compared: a function's calls in one result, its calls during one test, or those of one group.
struct Item<'a> {
    report: &'a Report,
    function: FunctionView<'a>,
    test_row: Option<&'a TestRow>,
    group: Option<&'a CallGroup>,
    /// The function's calls by traced caller. This is empty for a test or a group, since the call tree is not
    /// split by those.
    callers: CallsByCaller<'a>,
}

impl<'a> Item<'a> {
    fn test(&self) -> Option<&'a str> {
        self.test_row?.test.as_deref()
    }

    fn group_key(&self) -> Option<&'a str> {
        Some(&self.group?.key)
    }

    fn key(&self) -> (&'a str, Option<&'a str>, Option<&'a str>) {
        (self.function.name, self.test(), self.group_key())
    }

    fn label(&self) -> String {
        match self.test() {
            Some(test) => format!("{} in {test}", self.function.name),
            None => self.group_key().unwrap_or(self.function.name).to_owned(),
        }
    }

    fn calls(&self) -> u64 {
        match (self.test_row, self.group) {
            (Some(row), _) => row.calls,
            (None, Some(group)) => group.calls,
            (None, None) => self.function.calls,
        }
    }

    fn metric(&self, key: &str) -> Option<Distribution<f64>> {
        match (self.test_row, self.group) {
            (Some(row), _) => row.metrics.value(key).cloned(),
            (None, Some(group)) if key == "wall_ns" => group.wall_ns.value().map(Distribution::to_f64),
            (None, Some(group)) if key == ROUND_TRIPS => group.round_trips.value().map(Distribution::to_f64),
            (None, Some(_)) => None,
            (None, None) => self.function.metric(key),
        }
    }

    /// Returns `None` for a group whose errors are not known.
    fn error_share(&self) -> Option<f64> {
        let errors = match (self.test_row, self.group) {
            (Some(row), _) => row.errors,
            (None, Some(group)) => group.errors?,
            (None, None) => self.function.errors,
        };
        Some(errors as f64 / self.calls().max(1) as f64)
    }

    /// The share of the function's calls that never ended. Open calls are not split by test or by group.
    fn open_share(&self) -> f64 {
        let open_calls = self.function.as_traced().map_or(0, |function| function.open_call_count) as f64;
        open_calls / (self.function.calls as f64 + open_calls).max(1.0)
    }

    /// Returns `None` unless the item is from a trace.
    fn trace_side<'b>(&'b self, wall: &'b Distribution<f64>) -> Option<TraceSide<'b>> {
        let Report::Trace(trace) = self.report else { return None };
        Some(TraceSide {
            trace,
            function: self.function.as_traced()?,
            is_one_test: self.test().is_some(),
            group: self.group,
            calls: self.calls(),
            wall,
            callers: &self.callers,
        })
    }
}

fn items(report: &Report) -> Vec<Item<'_>> {
    let mut callers_by_function = match report {
        Report::Trace(trace) => callers::by_function(trace),
        _ => BTreeMap::new(),
    };
    let mut items = Vec::new();
    for function in report.functions() {
        let whole = || Item { report, function, test_row: None, group: None, callers: BTreeMap::new() };
        if function.tests().is_empty() {
            let callers = callers_by_function.remove(function.name).unwrap_or_default();
            items.push(Item { callers, ..whole() });
        }
        for row in function.tests() {
            items.push(Item { test_row: Some(row), ..whole() });
        }
        // If no route is known, the one group would only repeat the function.
        let is_ungrouped = matches!(function.groups(), [only] if only.key == CallGroup::UNKNOWN);
        for group in function.groups().iter().filter(|_| !is_ungrouped) {
            items.push(Item { group: Some(group), ..whole() });
        }
    }
    items
}

fn not_comparable(cause: String) -> Error {
    Error::refusal(cause, "compare two separate runs of the same command, on the same functions")
}

/// Makes the refusal to gate on round trips that were not counted.
pub fn no_round_trips(cause: &str) -> Error {
    Error::refusal(
        format!("--fail-on-round-trips needs counts of round trips, and {cause}"),
        "trace both versions with this perfx, with eBPF and without --timing-only. A coroutine needs --engine hook",
    )
}

fn check_comparable(baseline: &Report, current: &Report) -> Result<()> {
    let kind = baseline.kind();
    if kind != current.kind() {
        return Err(not_comparable(format!(
            "they are of different kinds: a {kind} and a {}",
            current.kind()
        )));
    }
    if !kind.is_comparable() {
        return Err(not_comparable(format!(
            "they are of the kind {kind}, and only traces and benchmarks can be compared"
        )));
    }
    let baseline_ids: BTreeSet<&str> = baseline.all_run_ids().collect();
    if let Some(id) = current.all_run_ids().find(|id| baseline_ids.contains(id)) {
        return Err(not_comparable(format!("both hold the run {id}, which would be compared with itself")));
    }
    Ok(())
}

/// Compares two traces, or two benchmarks. `thresholds` maps a function's name to its thresholds.
pub fn compare(
    baseline: &Report,
    current: &Report,
    thresholds: impl Fn(&str) -> Thresholds,
) -> Result<Verdicts> {
    compare_with(baseline, current, thresholds, RoundTrips::Advisory)
}

/// Does as [`compare`], and can also gate on round trips. It then refuses results that have none to compare.
pub fn compare_with(
    baseline: &Report,
    current: &Report,
    thresholds: impl Fn(&str) -> Thresholds,
    round_trips: RoundTrips,
) -> Result<Verdicts> {
    check_comparable(baseline, current)?;
    let mut verdicts = Verdicts::default();
    verdicts.warnings.extend(environment_differences(baseline.environment(), current.environment()));

    let baseline_items = items(baseline);
    let current_items = items(current);
    let items_called = current_items.iter().filter(|item| item.calls() > 0).count().max(1);
    let mut only_in_baseline: BTreeMap<_, &Item> =
        baseline_items.iter().map(|item| (item.key(), item)).collect();
    let mut only_in_current = Vec::new();
    for now in &current_items {
        match only_in_baseline.remove(&now.key()) {
            Some(before) => {
                let pair = ItemPair { before, now, items_called };
                verdicts.add(&pair, thresholds(now.function.name))?;
                verdicts.add_round_trips(&pair, round_trips);
            }
            None => only_in_current.push(now.label()),
        }
    }
    let only_in_baseline: Vec<String> = only_in_baseline.values().map(|item| item.label()).collect();
    for (functions, side) in [(only_in_baseline, CURRENT), (only_in_current, BASELINE)] {
        if !functions.is_empty() {
            verdicts.warnings.push(&Warning::FunctionsMissing { side, functions });
        }
    }
    if verdicts.comparisons.is_empty() {
        return Err(not_comparable(format!(
            "they have nothing in common; {}",
            some_of(&verdicts.warnings, 4)
        )));
    }
    if round_trips == RoundTrips::Gated && !verdicts.comparisons.iter().any(Comparison::is_of_round_trips) {
        let has_counts = |items: &[Item]| items.iter().any(|item| item.metric(ROUND_TRIPS).is_some());
        return Err(no_round_trips(match [has_counts(&baseline_items), has_counts(&current_items)] {
            [false, true] => "the baseline has none",
            [true, false] => "the current result has none",
            _ => "no function has them in both results",
        }));
    }

    verdicts.pass_on_warnings(baseline, BASELINE);
    verdicts.pass_on_warnings(current, CURRENT);
    if matches!(baseline, Report::Trace(_)) {
        verdicts.warnings.push(&Warning::TracesUncontrolled);
    }
    Ok(verdicts)
}

/// The same item in the baseline and in the current result.
struct ItemPair<'a> {
    before: &'a Item<'a>,
    now: &'a Item<'a>,
    /// How many items of the current result have calls. Each is another chance of a false alarm.
    items_called: usize,
}

impl ItemPair<'_> {
    /// Returns a warning for each way in which the two items were measured under different conditions.
    fn unlike_conditions(&self) -> Vec<Warning> {
        let [before, now] = [self.before.function, self.now.function];
        let mut warnings = Vec::new();
        if let (Some(before), Some(now)) = (before.benchmark(), now.benchmark()) {
            let change = drift(&before.samples, &now.samples) - 1.0;
            if change.abs() > NOTABLE_DRIFT {
                warnings.push(Warning::MachineDrift { function: self.now.label(), change });
            }
            if !before.input.is_like(&now.input) {
                warnings.push(Warning::InputsDiffer { function: self.now.label() });
            }
        }
        if let (Some(before), Some(now)) = (before.as_traced(), now.as_traced())
            && before.work_seen().min(now.work_seen()) < FULL_COVERAGE
            && self.now.test().is_none()
            && self.now.group.is_none()
        {
            let function = self.now.label();
            warnings.push(Warning::PartialCoverage {
                function,
                baseline: before.work_seen(),
                current: now.work_seen(),
            });
        }
        warnings
    }

    /// Warns if more calls raise or hang than before. A call that fails early, or never ends, can only make
    /// the times look good.
    fn more_failures(&self) -> Option<Warning> {
        if let [Some(baseline), Some(current)] = [self.before, self.now].map(Item::error_share)
            && current - baseline > NOTABLE_RISE_IN_FAILURES
        {
            return Some(Warning::MoreErrors { function: self.now.label(), baseline, current });
        }
        let [baseline, current] = [self.before, self.now].map(Item::open_share);
        if current - baseline > NOTABLE_RISE_IN_FAILURES {
            return Some(Warning::MoreOpenCalls { function: self.now.label(), baseline, current });
        }
        None
    }

    /// Returns the rows for one metric, or the warning that it is missing.
    fn judge(&self, metric: &'static str, threshold: f64) -> std::result::Result<Vec<Comparison>, Warning> {
        let is_wall_time = metric == "wall_ns";
        let is_censored = self.now.function.as_traced().is_some_and(|function| function.censored.is_some());
        let missing_from = |side| Warning::MetricMissing { metric, function: self.now.label(), side };
        let name = self.now.function.name;
        let mut row = match (self.before.metric(metric), self.now.metric(metric)) {
            (Some(before), Some(now)) if is_wall_time => {
                return Ok(self.judge_wall_time(&before, &now, threshold));
            }
            (Some(before), Some(now)) => {
                Ratio::of_metric(metric, &before, &now).judge(name, metric, threshold)
            }
            // The current trace timed no call. That happens when every call lasts longer than the overhead
            // guard leaves the probes armed. The time is given as a lower bound of zero, and `gaps::withhold_if_censored`
            // makes the row inconclusive.
            (Some(before), None) if is_wall_time && is_censored => {
                let row = Ratio::bare(before.median.max(1.0), 0.0).judge(name, metric, threshold);
                Comparison { interval: None, ..row }
            }
            (Some(_), None) => return Err(missing_from(CURRENT)),
            (None, Some(_)) => return Err(missing_from(BASELINE)),
            (None, None) if is_wall_time => return Err(missing_from("both")),
            (None, None) => return Ok(Vec::new()),
        };
        gaps::withhold_if_censored(&mut row, self.before.function.as_traced(), self.now.function.as_traced());
        Ok(vec![row])
    }

    /// Returns `None` unless both items are from traces.
    fn judge_round_trips(&self, before: &Distribution<f64>, now: &Distribution<f64>) -> Option<Comparison> {
        let before_wall = self.before.metric("wall_ns")?;
        let now_wall = self.now.metric("wall_ns")?;
        let mut row = round_trips::judge(
            CountedSide { side: self.before.trace_side(&before_wall)?, counts: before },
            CountedSide { side: self.now.trace_side(&now_wall)?, counts: now },
        );
        row.test = self.now.test().map(str::to_owned);
        row.group = self.now.group_key().map(str::to_owned);
        row.calls = Some([self.before.calls(), self.now.calls()]);
        // A call that fails may stop before its queries, so the side with more failures looks too good.
        let swapped = ItemPair { before: self.now, now: self.before, ..*self };
        let (doubted, side) =
            if row.verdict == Verdict::Regressed { (&swapped, BASELINE) } else { (self, CURRENT) };
        if row.verdict != Verdict::Inconclusive && doubted.more_failures().is_some() {
            row.withhold(&format!("more calls fail or hang in {side}"));
        }
        Some(row)
    }

    fn judge_wall_time(
        &self,
        before: &Distribution<f64>,
        now: &Distribution<f64>,
        threshold: f64,
    ) -> Vec<Comparison> {
        let ratio = match (self.before.function.benchmark(), self.now.function.benchmark()) {
            (Some(before), Some(now)) => Ratio::separate(&before.samples, &now.samples),
            _ => Ratio::of_calls(before, now),
        };
        let median = ratio.judge(self.now.function.name, "wall_ns", threshold);
        match (self.before.trace_side(before), self.now.trace_side(now)) {
            (Some(before), Some(now)) => trace_comparison::judge(before, now, median, self.items_called),
            _ => vec![median],
        }
    }
}

impl Verdicts {
    fn add(&mut self, pair: &ItemPair, thresholds: Thresholds) -> Result<()> {
        let [before, now] = [pair.before.function, pair.now.function];
        if before.engine != now.engine {
            return Err(not_comparable(format!(
                "{} was measured with different engines, {} and {}, whose costs differ",
                pair.now.label(),
                before.engine,
                now.engine
            )));
        }
        self.warnings.extend(pair.unlike_conditions());
        let failures = pair.more_failures();
        let has_more_failures = failures.is_some();
        // The open calls are the whole function's, which has had its warning.
        if pair.now.group.is_none() || !matches!(failures, Some(Warning::MoreOpenCalls { .. })) {
            self.warnings.extend(failures);
        }

        let are_benchmarks = before.benchmark().is_some() && now.benchmark().is_some();
        for (metric, threshold) in thresholds.by_metric() {
            // The benchmark's own timing loop waits for the GPU, once for a whole batch of calls, so this
            // metric does not describe the function.
            if metric == "gpu_sync_ns" && are_benchmarks {
                continue;
            }
            let rows = pair.judge(metric, threshold).unwrap_or_else(|warning| {
                self.warnings.push(&warning);
                Vec::new()
            });
            for mut row in rows {
                row.test = pair.now.test().map(str::to_owned);
                row.group = pair.now.group_key().map(str::to_owned);
                if has_more_failures && row.verdict != Verdict::Regressed {
                    row.verdict = Verdict::Inconclusive;
                }
                self.comparisons.push(row);
            }
        }
        Ok(())
    }

    /// Adds the row for the round trips, or warns that they are missing. Without the gate, code that is not
    /// known to make any gets neither.
    fn add_round_trips(&mut self, pair: &ItemPair, round_trips: RoundTrips) {
        let is_advisory = round_trips == RoundTrips::Advisory;
        let counts = [pair.before, pair.now].map(|item| item.metric(ROUND_TRIPS));
        if is_advisory && counts.iter().flatten().all(|counts| counts.total == 0.0) {
            return;
        }
        let side = match &counts {
            [Some(before), Some(now)] => {
                let Some(mut row) = pair.judge_round_trips(before, now) else { return };
                row.is_advisory = is_advisory;
                if is_advisory && row.verdict == Verdict::Regressed {
                    row.add_note("this fails only with --fail-on-round-trips");
                }
                return self.comparisons.push(row);
            }
            [Some(_), None] => CURRENT,
            [None, Some(_)] => BASELINE,
            [None, None] => "both",
        };
        // If a group's whole function lacks the counts, that has had the warning.
        let has_counts = |item: &Item| item.function.metric(ROUND_TRIPS).is_some();
        if pair.now.group.is_none() || has_counts(pair.before) && has_counts(pair.now) {
            self.warnings.push(&Warning::MetricMissing {
                metric: ROUND_TRIPS,
                function: pair.now.label(),
                side,
            });
        }
    }

    /// Copies the warnings of one of the two results, keeping their codes, and adds a warning for each kind
    /// of event that the result lost.
    fn pass_on_warnings(&mut self, report: &Report, side: &'static str) {
        for (code, text) in report.warnings().entries() {
            self.warnings.push_stored(code, format!("in {side}: {text}"));
        }
        let lost = match report.measurements() {
            Measurements::Traced(trace) => trace.lost.faults(),
            Measurements::Timed(run) => {
                run.lost.iter().map(|(cause, &events)| (cause.as_str(), events)).collect()
            }
        };
        for (cause, events) in lost {
            if events > 0 {
                self.warnings.push(&Warning::EventsLost { side, cause: cause.to_owned(), events });
            }
        }
    }
}

/// A file that can be compared. It is either a result, or a baseline file of the unrelated `perfx` package on
/// PyPI, which holds only one wall time.
#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Report(&'a Report),
    WallTime(f64),
}

/// Compares two files, at least one of which holds only one wall time. A single time has no spread, so the
/// threshold alone decides the verdict.
pub fn compare_by_threshold(
    baseline: Operand,
    current: Operand,
    threshold: impl Fn(&str) -> f64,
) -> Result<Verdicts> {
    let (before, baseline_ns) = only_median(baseline)?;
    let (now, current_ns) = only_median(current)?;
    let name = now.or(before).map_or("the function", |function| function.name);
    let mut row = Ratio::bare(baseline_ns.max(1e-3), current_ns).judge(name, "wall_ns", threshold(name));
    let [before, now] = [before, now].map(|function| function?.as_traced());
    gaps::withhold_if_censored(&mut row, before, now);
    Ok(Verdicts { comparisons: vec![row], warnings: [Warning::ThresholdOnly].into_iter().collect() })
}

/// Returns the one time that a file stands for, and its function if it has one.
fn only_median(operand: Operand<'_>) -> Result<(Option<FunctionView<'_>>, f64)> {
    let report = match operand {
        Operand::WallTime(time_ns) => return Ok((None, time_ns)),
        Operand::Report(report) => report,
    };
    if report.kind().is_comparable()
        && let [function] = report.functions()[..]
        && let Some(wall) = function.metric("wall_ns")
    {
        return Ok((Some(function), wall.median));
    }
    Err(Error::refusal(
        "a wall_time_ns can be matched only with a benchmark or a trace of one function that was called",
        "write one with `perfx baseline mod.fn`",
    ))
}

/// Returns a warning for each fact that bears on speed, and that differs between two environments.
pub fn environment_differences(one: &Environment, other: &Environment) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for ((key, one), (_, other)) in speed_factors(one).into_iter().zip(speed_factors(other)) {
        if one != other {
            warnings.push(Warning::EnvironmentsDiffer {
                key,
                one: one.to_string(),
                other: other.to_string(),
            });
        }
    }
    warnings
}

/// The facts that bear on speed, with their keys and values as the result's JSON has them.
fn speed_factors(environment: &Environment) -> [(&'static str, Value); 11] {
    let conditions = environment.conditions.as_ref();
    [
        ("python", json!(environment.python)),
        ("python_implementation", json!(conditions.map(|known| &known.python_implementation))),
        ("python_debug_build", json!(conditions.map(|known| known.python_debug_build))),
        ("cpu", json!(environment.cpu)),
        ("cpus", json!(environment.cpus)),
        ("usable_cpus", json!(conditions.map(|known| known.usable_cpus))),
        ("governor", json!(conditions.map(|known| &known.governor))),
        ("kernel", json!(environment.kernel)),
        ("os", json!(conditions.map(|known| &known.os))),
        ("thread_settings", json!(conditions.map(|known| &known.thread_settings))),
        ("perfx", json!(environment.perfx)),
    ]
}
