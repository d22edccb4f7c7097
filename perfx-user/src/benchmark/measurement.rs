//! Measures one benchmark, a round at a time. Its sides each have a process of their own, and take turns.

use std::time::Duration;

use perfx_results::analysis::benchmark::RESIDENT_NOISE_BYTES;
use perfx_results::analysis::benchmark_comparison::{self, Design, Rules};
use perfx_results::analysis::regression::MEMORY_NOISE_BYTES;
use perfx_results::model::benchmark::Samples;
use perfx_results::model::comparison::Thresholds;

use super::config::{BenchmarkConfig, Metric, TimingPlan};
use super::schedule::{Schedule, Scope};
use super::side::Side;
use super::side_result;
use super::subject::{Freshness, Subject};
use super::turns::{SideError, SideResult, on_each_side, take_turns};
use super::work;
use super::worker::{Renewal, Worker, WorkerError};

/// How many calls each process times on the GPU. A slow function gets one.
const CALLS_ON_GPU: usize = 3;
/// An undecided comparison gives up once it has taken this long, and has had `MIN_ROUNDS_TO_GIVE_UP`.
const MAX_TIME: Duration = Duration::from_mins(1);
const MIN_ROUNDS_TO_GIVE_UP: usize = 6;

/// A side that can be measured no further.
pub struct FailedSide {
    pub subject: Subject,
    pub is_under_test: bool,
    pub error: WorkerError,
}

pub struct Measurement {
    /// The function under test, followed by those that it is compared with. This is empty once the function
    /// under test has failed.
    pub sides: Vec<Side>,
    pub failed: Vec<FailedSide>,
    /// The number of complete rounds.
    pub rounds: usize,
    /// The time of those rounds, with their share of starting the workers.
    pub spent: Duration,
    plan: TimingPlan,
    thresholds: Thresholds,
    scope: Scope,
    is_finished: bool,
}

impl Measurement {
    /// Prepares to measure the subject of `config`, in turns with the `others`.
    pub fn new(config: &BenchmarkConfig, others: Vec<Subject>) -> Self {
        let scope = match &config.subject.suite {
            None => Scope::Function,
            Some(suite) if suite.is_peak_memory => Scope::PeakMemory,
            Some(_) => Scope::InSuite,
        };
        let mut plan = config.plan;
        if scope == Scope::PeakMemory {
            plan.metric = Metric::Time;
            plan.measures_memory = true;
        }
        Self {
            sides: std::iter::once(config.subject.clone()).chain(others).map(Side::new).collect(),
            failed: Vec::new(),
            rounds: 0,
            spent: Duration::ZERO,
            plan,
            thresholds: config.thresholds,
            scope,
            is_finished: false,
        }
    }

    pub fn schedule(&self) -> Schedule {
        let iteration_ns = self.sides.iter().map(|side| side.iteration_ns).fold(0.0, f64::max);
        Schedule { plan: self.plan, scope: self.scope, is_compared: self.sides.len() > 1, iteration_ns }
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished || self.sides.is_empty()
    }

    /// Returns the fewest rounds that are still to come.
    pub fn rounds_left(&self) -> usize {
        let next = self.schedule().checkpoints().into_iter().find(|&rounds| rounds > self.rounds);
        if self.is_finished() { 0 } else { next.unwrap_or(self.rounds) - self.rounds }
    }

    /// Returns the rules by which to judge this benchmark, in a run that has so many `comparisons`.
    pub fn rules(&self, design: Design, comparisons: usize) -> Rules {
        Rules {
            design,
            thresholds: self.thresholds,
            tests: comparisons * self.schedule().checkpoints().len(),
        }
    }

    /// Takes the samples of one round. Returns false if the round has only found out that the arguments must be
    /// copied, which is too late for these workers.
    pub fn run_round(&mut self, workers: &mut [Worker]) -> SideResult<bool> {
        if workers[0].loaded.is_single_call {
            return self.run_single_calls(workers).map(|()| true);
        }
        let measures_memory = self.schedule().measures_memory(self.rounds) && !self.has_equal_memory();
        if self.rounds == 0 {
            on_each_side(&mut self.sides, workers, self.rounds, |side, worker| {
                side.learn(worker, measures_memory)
            })?;
            if self.agree_on_calls() {
                return Ok(false);
            }
        }
        match self.plan.metric {
            Metric::Time => self.time_round(workers, measures_memory)?,
            Metric::Work => on_each_side(&mut self.sides, workers, self.rounds, |side, worker| {
                if self.rounds > 0 {
                    side.prime(worker, false)?;
                }
                side.count_work(worker)
            })?,
        }
        Ok(true)
    }

    /// Returns whether the first round of a suite's comparison has shown the same memory on both sides. Measuring
    /// it again, which takes several times as long as a call, would then only confirm that.
    fn has_equal_memory(&self) -> bool {
        let [current, other] = &self.sides[..] else { return false };
        let (Some(current), Some(other)) = (current.samples.first(), other.samples.first()) else {
            return false;
        };
        let allowed_share = self.thresholds.memory / 100.0 / 2.0;
        let is_close = |figure: fn(&Samples) -> Option<f64>, noise: f64| {
            let [one, other] = [current, other].map(|samples| figure(samples).unwrap_or(0.0));
            (one - other).abs() <= noise.max(allowed_share * one.min(other))
        };
        self.scope == Scope::InSuite
            && is_close(|samples| samples.peak_memory_bytes, MEMORY_NOISE_BYTES)
            && is_close(|samples| samples.peak_rss_growth_bytes, RESIDENT_NOISE_BYTES)
    }

    /// Measures the one call that each process may make, with no warm-up and no call for the memory.
    fn run_single_calls(&mut self, workers: &mut [Worker]) -> SideResult<()> {
        self.plan.warmup = Some(0);
        for (side, worker) in self.sides.iter_mut().zip(&*workers) {
            side.loaded = worker.loaded.clone();
            "function".clone_into(&mut side.first.kind);
            side.batch = side.first.batch(0);
        }
        if self.plan.metric == Metric::Work {
            return on_each_side(&mut self.sides, workers, self.rounds, |side, worker| {
                side.work.push((work::count_only_call(worker, &side.batch)?, None));
                Ok(())
            });
        }
        for side in &mut self.sides {
            side.start_samples(None);
        }
        take_turns(&mut self.sides, workers, self.rounds, 1)
    }

    /// Makes all sides call their functions alike, since fresh arguments are not yet in the CPU's caches, and
    /// shared ones are. Returns whether more arguments must be copied than the first call knew.
    fn agree_on_calls(&mut self) -> bool {
        let mut is_fresh = self.sides[0].batch.is_fresh;
        let mut copied = self.sides[0].batch.copied.clone();
        let known_copies = copied.len();
        let mut has_cached_arguments = false;
        if self.sides[0].subject.freshness != Freshness::Never {
            for side in &self.sides {
                is_fresh |= side.first.renewal == Renewal::Possible;
                has_cached_arguments |= side.first.renewal == Renewal::ForColdCalls;
                copied.extend(&side.first.copied);
            }
        }
        copied.sort_unstable();
        copied.dedup();
        let max_items = self.sides.iter().filter_map(|side| side.first.max_items).min();
        for side in &mut self.sides {
            side.batch.is_fresh = is_fresh;
            side.batch.copied.clone_from(&copied);
            if ["generator", "iterator"].contains(&side.batch.kind.as_str()) {
                side.batch.max_items = max_items;
            }
            side.add_second_batch(has_cached_arguments);
        }
        copied.len() > known_copies
    }

    fn time_round(&mut self, workers: &mut [Worker], measures_memory: bool) -> SideResult<()> {
        let schedule = self.schedule();
        let is_first = self.rounds == 0;
        on_each_side(&mut self.sides, workers, self.rounds, |side, worker| {
            let mut primed = None;
            if is_first {
                side.calibrate(worker, |iteration_ns| Schedule { iteration_ns, ..schedule }.warmup())?;
                primed = Some(side.first.primed);
            } else if schedule.warmup() > 0 {
                let (first, iterations_done) = side.prime(worker, measures_memory)?;
                side.warm_up(worker, schedule.warmup() - iterations_done)?;
                primed = Some(first);
            }
            side.start_samples(primed);
            Ok(())
        })?;

        // The calibration has shown how slow the function is.
        let schedule = self.schedule();
        take_turns(&mut self.sides, workers, self.rounds, schedule.iterations(self.rounds))?;
        on_each_side(&mut self.sides, workers, self.rounds, |side, worker| {
            if measures_memory {
                // Tracing a slow function's allocations takes long, so only its first round does that.
                side.measure_memory(worker, is_first || !schedule.is_slow())?;
            }
            if schedule.plan.measures_gpu {
                side.measure_on_gpu(worker, if schedule.is_slow() { 1 } else { CALLS_ON_GPU })?;
            }
            Ok(())
        })
    }

    /// Counts a complete round, and decides whether the benchmark needs more.
    pub fn end_round(&mut self, time: Duration, design: Design, comparisons: usize) {
        self.rounds += 1;
        self.spent += time;
        let schedule = self.schedule();
        let checkpoints = schedule.checkpoints();
        if checkpoints.last() <= Some(&self.rounds) {
            self.is_finished = true;
        } else if checkpoints.contains(&self.rounds) {
            let rules = self.rules(design, comparisons);
            let current = side_result::function(&self.sides[0], &schedule);
            let is_undecided = self.sides[1..].iter().any(|other| {
                benchmark_comparison::is_undecided(&side_result::function(other, &schedule), &current, rules)
            });
            let gives_up = self.spent > MAX_TIME && self.rounds >= MIN_ROUNDS_TO_GIVE_UP;
            self.is_finished = !is_undecided || gives_up;
        }
    }

    /// Goes back to shared arguments if perfx has chosen fresh ones, and the first round with them has failed. A
    /// copy of a connection may not work, or the arguments may open too many files. Returns whether it did.
    pub fn share_arguments(&mut self) -> bool {
        let Side { subject, batch, second_batch, .. } = &self.sides[0];
        let is_fresh = batch.is_fresh || second_batch.as_ref().is_some_and(|second| second.is_fresh);
        if self.rounds > 0 || !is_fresh || subject.freshness != Freshness::IfChanged {
            return false;
        }
        for side in &mut self.sides {
            *side = Side::new(Subject { freshness: Freshness::Never, ..side.subject.clone() });
        }
        true
    }

    /// Removes the side that has failed. The others start again, unless it was the function under test.
    pub fn remove_side(&mut self, SideError { side, error }: SideError) {
        let subject = self.sides.remove(side).subject;
        self.failed.push(FailedSide { subject, is_under_test: side == 0, error: *error });
        if side == 0 {
            self.sides.clear();
        }
        for side in &mut self.sides {
            *side = Side::new(side.subject.clone());
        }
        self.rounds = 0;
    }
}
