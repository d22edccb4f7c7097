//! Matches up two results, and says all that keeps them from being alike.

use std::collections::{BTreeMap, BTreeSet};

use super::regression::{Ratio, drift};
use super::traces::callers::{self, Inside};
use super::traces::{self, Side, censoring};
use crate::error::{Error, Result};
use crate::model::Environment;
use crate::model::completeness::coverage_percent;
use crate::model::run::{Comparison, Figures, Measurement, Run, Thresholds, Verdict};
use crate::text::{percent, some_of};

/// The reference work varies by less than this on a steady machine.
const NOTABLE_DRIFT: f64 = 0.05;
/// A rise in the share of the calls that raise or hang.
const NOTABLE_TROUBLE: f64 = 0.1;
const NAMES_SHOWN: usize = 10;

#[derive(Default)]
pub struct Findings {
    pub comparisons: Vec<Comparison>,
    pub warnings: Vec<String>,
}

/// A function, or its calls during one test.
pub struct Item<'a> {
    pub run: &'a Run,
    pub function: &'a Measurement,
    pub test: Option<&'a str>,
    metrics: &'a Figures,
    pub calls: u64,
    errors: u64,
    /// By the caller's name. A test's calls have none, since the call tree is not split by test.
    pub callers: BTreeMap<&'a str, Inside<'a>>,
}

impl Item<'_> {
    fn key(&self) -> (&str, Option<&str>) {
        (&self.function.name, self.test)
    }

    fn label(&self) -> String {
        self.test
            .map_or_else(|| self.function.name.clone(), |test| format!("{} in {test}", self.function.name))
    }
}

fn items(run: &Run) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    let mut callers = callers::of(run);
    for function in &run.functions {
        if function.tests.is_empty() {
            items.push(Item {
                run,
                function,
                test: None,
                metrics: &function.metrics,
                calls: function.calls,
                errors: function.errors,
                callers: callers.remove(function.name.as_str()).unwrap_or_default(),
            });
        }
        items.extend(function.tests.iter().map(|row| Item {
            run,
            function,
            test: row.test.as_deref(),
            metrics: &row.metrics,
            calls: row.calls,
            errors: row.errors,
            callers: BTreeMap::new(),
        }));
    }
    items
}

fn unlike(cause: String) -> Error {
    Error::refusal(cause, "compare two separate runs of the same command, on the same functions")
}

pub fn compare(baseline: &Run, current: &Run, thresholds: impl Fn(&str) -> Thresholds) -> Result<Findings> {
    if baseline.kind != current.kind {
        return Err(unlike(format!(
            "they are of different kinds: a {} and a {}",
            baseline.kind, current.kind
        )));
    }
    if !["trace", "benchmark"].contains(&baseline.kind.as_str()) {
        return Err(unlike(format!(
            "they are of the kind {}, and only traces and benchmarks can be compared",
            baseline.kind
        )));
    }
    let ids: BTreeSet<&String> = baseline.ids().collect();
    if let Some(id) = current.ids().find(|id| ids.contains(id)) {
        return Err(unlike(format!("both hold the run {id}, which would be compared with itself")));
    }
    let mut findings = Findings {
        warnings: differences(&baseline.environment, &current.environment),
        ..Findings::default()
    };
    let (before, now) = (items(baseline), items(current));
    let mut unmatched: BTreeMap<_, &Item> = before.iter().map(|item| (item.key(), item)).collect();
    let mut new = Vec::new();
    let peers = now.iter().filter(|item| item.calls > 0).count().max(1);
    for item in &now {
        match unmatched.remove(&item.key()) {
            Some(earlier) => findings.add(earlier, item, thresholds(&item.function.name), peers)?,
            None => new.push(item.label()),
        }
    }
    for (labels, side) in
        [(unmatched.values().map(|item| item.label()).collect(), "current result"), (new, "baseline")]
    {
        findings.warnings.extend((!labels.is_empty()).then(|| {
            format!("missing from the {side}, and so not compared: {}", some_of(&labels, NAMES_SHOWN))
        }));
    }
    if findings.comparisons.is_empty() {
        return Err(unlike(format!("they have nothing in common; {}", some_of(&findings.warnings, 4))));
    }
    for (run, side) in [(baseline, "the baseline"), (current, "the current result")] {
        findings.warnings.extend(run.warnings.iter().map(|warning| format!("in {side}: {warning}")));
        let lost = run.lost.iter().filter(|(cause, count)| **count > 0 && *cause != "start_not_seen");
        findings.warnings.extend(lost.map(|(cause, count)| format!("in {side}: {count} lost, as {cause}")));
    }
    if baseline.kind == "trace" {
        findings.warnings.push("traces do not record the machine's speed or the inputs, so a change in either passes for the code's".to_owned());
    }
    Ok(findings)
}

impl Findings {
    fn add(&mut self, before: &Item, now: &Item, thresholds: Thresholds, peers: usize) -> Result<()> {
        let (label, [old, new]) = (now.label(), [before, now].map(|item| item.function));
        if old.engine != new.engine {
            return Err(unlike(format!(
                "{label} was measured with different engines, {} and {}, whose costs differ",
                old.engine, new.engine
            )));
        }
        let benchmarks = old.benchmark.as_ref().zip(new.benchmark.as_ref());
        if let Some((old, new)) = benchmarks {
            let change = drift(&old.samples, &new.samples) - 1.0;
            self.warnings.extend((change.abs() > NOTABLE_DRIFT).then(|| {
                format!(
                    "machine drift: fixed reference work took {} {} beside {label} than in the baseline, and the interval allows for that. `perfx benchmark --against` is free of drift",
                    percent(change.abs()),
                    if change > 0.0 { "longer" } else { "less" }
                )
            }));
            self.warnings
                .extend((!old.input.is_like(&new.input)).then(|| {
                    format!("{label} had different inputs: --setup, --args or --fresh-args differ")
                }));
        }
        if old.work_seen().min(new.work_seen()) < 0.99 && old.benchmark.is_none() && now.test.is_none() {
            let [then, later] = [old, new].map(|function| coverage_percent(function.work_seen()));
            self.warnings.push(format!("{label} was traced for only part of a run: its coverage is {then} in the baseline, and {later} in the current result"));
        }
        // A call that fails early, or never ends, can only make the others look good.
        let failing = |item: &Item| item.errors as f64 / item.calls.max(1) as f64;
        let hanging = |function: &Measurement| {
            function.open_calls.len() as f64
                / (function.calls as f64 + function.open_calls.len() as f64).max(1.0)
        };
        let troubles = [
            ("raised", failing(before), failing(now)),
            ("were still open at the end", hanging(old), hanging(new)),
        ];
        let trouble = troubles.into_iter().find(|(_, before, now)| now - before > NOTABLE_TROUBLE);
        self.warnings.extend(trouble.map(|(what, before, now)| {
            format!("{} of the calls of {label} {what}, against {} in the baseline, so their times cannot clear it", percent(now), percent(before))
        }));
        // A benchmark's own wait comes once for a batch of calls.
        let applies = |&(metric, _): &(&str, f64)| metric != "gpu_sync_ns" || benchmarks.is_none();
        for (metric, threshold) in thresholds.by_metric().into_iter().filter(applies) {
            let judge = |ratio: Ratio| ratio.judge(&new.name, metric, threshold);
            let rows = match [before, now].map(|item| item.metrics.value(metric)) {
                [None, None] if metric != "wall_ns" => continue,
                [Some(earlier), Some(later)] => match benchmarks {
                    Some((old, new)) if metric == "wall_ns" => {
                        vec![judge(Ratio::separate(&old.samples, &new.samples))]
                    }
                    None if metric == "wall_ns" => traces::judge(
                        Side { item: before, wall: earlier },
                        Side { item: now, wall: later },
                        judge(Ratio::of_calls(earlier, later)),
                        peers,
                    ),
                    _ => {
                        let mut row = judge(Ratio::of_figures(metric, earlier, later));
                        censoring::restrict(&mut row, Some(old), Some(new));
                        vec![row]
                    }
                },
                // The guard has hidden every call, as it does once they outlast its windows.
                [Some(earlier), None] if metric == "wall_ns" && new.censored.is_some() => {
                    let ratio = Ratio::bare(earlier.median.max(1.0), 0.0);
                    let mut row = Comparison { interval: None, ..judge(ratio) };
                    censoring::restrict(&mut row, Some(old), Some(new));
                    vec![row]
                }
                [before, now] => {
                    let side = if now.is_some() {
                        "the baseline"
                    } else if before.is_some() {
                        "the current result"
                    } else {
                        "both"
                    };
                    self.warnings
                        .push(format!("{metric} of {label} is missing from {side}, and so not compared"));
                    continue;
                }
            };
            for mut row in rows {
                row.test = now.test.map(str::to_owned);
                if trouble.is_some() && row.verdict != Verdict::Regressed {
                    row.verdict = Verdict::Inconclusive;
                }
                self.comparisons.push(row);
            }
        }
        Ok(())
    }
}

/// A warning for each thing that bears on speed, and differs.
pub fn differences(baseline: &Environment, current: &Environment) -> Vec<String> {
    const KEYS: [&str; 11] = [
        "python",
        "python_implementation",
        "python_debug_build",
        "cpu",
        "cpus",
        "usable_cpus",
        "governor",
        "kernel",
        "os",
        "thread_settings",
        "perfx",
    ];
    let [baseline, current] =
        [baseline, current].map(|environment| serde_json::to_value(environment).unwrap_or_default());
    let differing = KEYS.into_iter().filter(|&key| baseline[key] != current[key]);
    differing
        .map(|key| {
            format!(
                "the environments differ: {key} is {} in one, and {} in the other",
                baseline[key], current[key]
            )
        })
        .collect()
}
