//! Decides how many rounds a benchmark gets, and how many iterations each round has.
//!
//! An iteration is one timed batch of calls. A round is one fresh process for each side. The iterations are
//! spread over several rounds, because a function's speed differs from one process to the next.

use super::config::{Metric, TimingPlan};

pub const DEFAULT_WARMUP: usize = 5;
pub const DEFAULT_ITERATIONS: usize = 30;
const DEFAULT_ROUNDS: usize = 6;
/// Each round costs a warm-up, so a slow function that is not being compared gets fewer rounds. So does a
/// figure that hardly varies.
const FEWER_ROUNDS: usize = 3;
/// An open-ended comparison is judged after these numbers of rounds, and ends once it is decided.
const CHECKPOINTS: [usize; 6] = [3, 6, 9, 14, 20, 30];
/// A function counts as slow if each of its calls takes longer than this.
const SLOW_CALL_NS: f64 = 50e6;
/// In a suite, a round has only as many iterations as fit in this time. It has at least one.
const SUITE_ROUND_NS: f64 = 150e6;
/// A benchmark that is still undecided after its first rounds gets this time, so that its iterations outweigh the
/// cost of starting and setting up its processes.
const LATER_SUITE_ROUND_NS: f64 = 750e6;
const SUITE_WARMUP: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Function,
    InSuite,
    /// A suite's benchmark whose time is not judged.
    PeakMemory,
}

#[derive(Clone, Copy)]
pub struct Schedule {
    pub plan: TimingPlan,
    pub scope: Scope,
    pub is_compared: bool,
    /// How long an iteration of the slowest side takes, or 0 until that is known.
    pub iteration_ns: f64,
}

impl Schedule {
    pub fn is_slow(&self) -> bool {
        self.iteration_ns > SLOW_CALL_NS
    }

    /// Returns whether the number of rounds depends on how soon the verdict is clear.
    fn is_open_ended(&self) -> bool {
        self.is_compared
            && self.scope != Scope::PeakMemory
            && self.plan.iterations.is_none()
            && self.plan.processes.is_none()
    }

    fn fixed_rounds(&self) -> usize {
        let needs_few = self.plan.metric == Metric::Work
            || self.scope == Scope::PeakMemory
            || self.is_slow() && !self.is_compared;
        let rounds = self.plan.processes.unwrap_or(if needs_few { FEWER_ROUNDS } else { DEFAULT_ROUNDS });
        match (self.plan.iterations, self.scope) {
            (Some(iterations), _) => rounds.min(iterations),
            (None, Scope::Function) => rounds.min(DEFAULT_ITERATIONS),
            (None, Scope::InSuite | Scope::PeakMemory) => rounds,
        }
    }

    /// Returns the numbers of rounds after which the benchmark may end, in rising order.
    pub fn checkpoints(&self) -> Vec<usize> {
        if !self.is_open_ended() {
            return vec![self.fixed_rounds()];
        }
        // One function takes little time, so its ratio may as well be precise.
        let is_one_timing = self.scope == Scope::Function && self.plan.metric == Metric::Time;
        CHECKPOINTS[usize::from(is_one_timing)..].to_vec()
    }

    /// Returns the number of untimed iterations in each round.
    pub fn warmup(&self) -> usize {
        self.plan.warmup.unwrap_or(match self.scope {
            Scope::Function => DEFAULT_WARMUP,
            Scope::InSuite if !self.is_slow() => SUITE_WARMUP,
            Scope::InSuite | Scope::PeakMemory => 1,
        })
    }

    /// Returns the number of timed iterations in a round. The first round is number 0.
    pub fn iterations(&self, round: usize) -> usize {
        let usual = DEFAULT_ITERATIONS / DEFAULT_ROUNDS;
        let total = match (self.plan.iterations, self.scope) {
            (Some(iterations), _) => iterations,
            (None, Scope::Function) if self.is_open_ended() => return usual,
            (None, Scope::Function) => DEFAULT_ITERATIONS,
            (None, Scope::InSuite) => {
                let is_undecided = self.is_open_ended() && round >= CHECKPOINTS[0];
                let round_ns = if is_undecided { LATER_SUITE_ROUND_NS } else { SUITE_ROUND_NS };
                return ((round_ns / self.iteration_ns) as usize).clamp(1, usual);
            }
            (None, Scope::PeakMemory) => return 1,
        };
        // The earlier rounds take the remainder.
        let rounds = self.fixed_rounds();
        total / rounds + usize::from(round < total % rounds)
    }

    /// Returns whether a round measures memory. A peak hardly varies, so the first few rounds are enough.
    pub fn measures_memory(&self, round: usize) -> bool {
        let rounds = if self.scope == Scope::Function { DEFAULT_ROUNDS } else { FEWER_ROUNDS };
        self.plan.measures_memory && self.plan.metric == Metric::Time && round < rounds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(
        scope: Scope,
        iteration_ms: f64,
        iterations: Option<usize>,
        processes: Option<usize>,
    ) -> Schedule {
        let plan = TimingPlan {
            warmup: None,
            iterations,
            processes,
            metric: Metric::Time,
            measures_cpu: true,
            measures_memory: true,
            measures_gpu: true,
        };
        Schedule { plan, scope, is_compared: false, iteration_ns: iteration_ms * 1e6 }
    }

    fn iterations_by_round(schedule: Schedule) -> Vec<usize> {
        (0..schedule.checkpoints()[0]).map(|round| schedule.iterations(round)).collect()
    }

    #[test]
    fn the_rounds_share_the_iterations() {
        assert_eq!(iterations_by_round(schedule(Scope::Function, 10.0, None, None)), [5; 6]);
        assert_eq!(iterations_by_round(schedule(Scope::Function, 900.0, None, None)), [10; 3]);
        assert_eq!(iterations_by_round(schedule(Scope::Function, 10.0, Some(7), Some(3))), [3, 2, 2]);
        assert_eq!(iterations_by_round(schedule(Scope::InSuite, 10.0, Some(2), None)), [1, 1]);
        assert_eq!(iterations_by_round(schedule(Scope::InSuite, 900.0, None, None)), [1; 3]);
    }

    #[test]
    fn a_comparison_is_open_ended_unless_the_user_gives_its_size() {
        let checkpoints = |scope, processes| {
            Schedule { is_compared: true, ..schedule(scope, 10.0, None, processes) }.checkpoints()
        };
        assert_eq!(checkpoints(Scope::InSuite, None), [3, 6, 9, 14, 20, 30]);
        assert_eq!(checkpoints(Scope::Function, None), [6, 9, 14, 20, 30]);
        assert_eq!(checkpoints(Scope::InSuite, Some(4)), [4]);
        let slow = Schedule { is_compared: true, ..schedule(Scope::InSuite, 140.0, None, None) };
        assert_eq!([2, 3].map(|round| slow.iterations(round)), [1, 5]);
    }
}
