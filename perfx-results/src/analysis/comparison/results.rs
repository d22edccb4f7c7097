//! Matches the items of two results, and gathers their rows and their warnings.

use std::collections::{BTreeMap, BTreeSet};

use super::environment::environment_differences;
use super::item::{Item, items};
use super::pair::{BASELINE, CURRENT, ItemPair};
use crate::error::{Error, Result};
use crate::model::comparison::{Comparison, ROUND_TRIPS, Thresholds, Verdict};
use crate::model::{Measurements, Report, Warning, WarningList};
use crate::text::some_of;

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

/// Compares two traces, or two benchmarks. `thresholds` maps a function's name to its thresholds. A gate on
/// round trips refuses results that have none to compare.
pub fn compare(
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

        let (rows, missing) = pair.judge_all(thresholds);
        self.warnings.extend(missing);
        for mut row in rows {
            row.test = pair.now.test().map(str::to_owned);
            row.group = pair.now.group_key().map(str::to_owned);
            if has_more_failures && row.verdict != Verdict::Regressed {
                row.verdict = Verdict::Inconclusive;
            }
            self.comparisons.push(row);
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
