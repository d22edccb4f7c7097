//! Runs both sides of each regression once more, to find what accounts for it.

use perfx_results::model::ComparisonRun;
use perfx_results::model::comparison::{Comparison, FIRST_CALL, Verdict};
use perfx_results::model::reason::Reason;

use crate::benchmark::progress_bar;
use crate::benchmark::reason::{self, ProfiledSide};
use crate::benchmark::revisions::Baseline;
use crate::benchmark::rounds::start_worker;
use crate::benchmark::side::Side;
use crate::benchmark::side_result::SINGLE_CALL;
use crate::benchmark::worker::{Worker, WorkerResult};
use crate::output::stderr;
use crate::sys::signals::is_interrupted;

/// Only the worst regressions are explained, since each takes a few seconds.
const MAX_EXPLAINED: usize = 20;
const SECONDS_PER_REASON: usize = 3;

/// A regression in time or in work.
pub struct Regression<'a> {
    /// The index of its row in the result's comparisons.
    row: usize,
    pub ratio: f64,
    baseline: &'a Side,
    current: &'a Side,
}

impl<'a> Regression<'a> {
    /// Returns `None` if the `row` at this `index` is no such regression.
    pub fn of(row: &Comparison, index: usize, baseline: &'a Side, current: &'a Side) -> Option<Self> {
        // A first call cannot be repeated for a profile.
        let is_regression =
            row.verdict == Verdict::Regressed && row.is_of_time_or_work() && row.metric != FIRST_CALL;
        is_regression.then_some(Self { row: index, ratio: row.ratio, baseline, current })
    }
}

/// Adds the reasons to the result, the worst regression first. An interruption keeps the verdicts.
pub fn explain_all(
    result: &mut ComparisonRun,
    mut regressions: Vec<Regression>,
    baseline: Option<&Baseline>,
) {
    regressions.sort_by(|one, other| other.ratio.total_cmp(&one.ratio));
    let to_explain = regressions.len().min(MAX_EXPLAINED);
    let progress = progress_bar("regressions explained", to_explain);
    if to_explain > 1 {
        let seconds = SECONDS_PER_REASON * to_explain;
        progress.suspend(|| {
            stderr::say(&format!(
                "perfx: finding the reasons for {to_explain} regressions, about {seconds}s left"
            ));
        });
    }
    for (rank, regression) in regressions.iter().enumerate() {
        let row = &mut result.comparisons[regression.row];
        if rank >= MAX_EXPLAINED {
            row.add_note(&format!("only the worst {MAX_EXPLAINED} are explained; select this one with -k"));
            continue;
        }
        if regression.current.loaded.is_single_call {
            row.add_note(&format!("its reason is not known, since {SINGLE_CALL}"));
            continue;
        }
        match explain(row, regression, baseline) {
            Ok(reason) => result.run.reasons.push(reason),
            Err(_) if is_interrupted() => return,
            // The verdict stands without its reason.
            Err(failure) => row.add_note(&format!("its reason was not found, since {}", failure.error.cause)),
        }
        progress.inc(1);
    }
}

fn warm_worker(side: &Side) -> WorkerResult<Worker> {
    let mut worker = start_worker(&side.subject, &[&side.subject.name])?;
    if side.subject.suite.is_some() {
        worker.open(&side.subject)?;
    }
    side.warm_up(&mut worker, 1)?;
    Ok(worker)
}

fn explain(row: &Comparison, regression: &Regression, baseline: Option<&Baseline>) -> WorkerResult<Reason> {
    let mut before = warm_worker(regression.baseline)?;
    let mut now = warm_worker(regression.current)?;
    let original = |file: &str| baseline.map_or(file.to_owned(), |baseline| baseline.original(file));
    let reason = reason::explain(
        row,
        ProfiledSide {
            worker: &mut before,
            batch: regression.baseline.batch_for(&row.metric),
            original: &original,
        },
        ProfiledSide {
            worker: &mut now,
            batch: regression.current.batch_for(&row.metric),
            original: &str::to_owned,
        },
    );
    // The benchmarks have passed their own checks in every round, so only their teardown matters here.
    let _ = [before.close(), now.close()];
    reason
}
