//! All that is kept to explain one function.

use std::collections::BTreeMap;

use perfx_common::calls::flag;
use perfx_common::telemetry::driver::Act;
use perfx_common::telemetry::marks::{READINGS, reading};
use perfx_results::model::explanation::Omission;

use super::Ended;
use super::activity::Activity;
use super::cohorts::Cohorts;
use super::figures::Distributions;
use super::joining::{Details, Step};
use super::ledger::{Times, Witnesses};
use crate::cpython::Kind;

/// A longer step holds up every other task on its event loop.
pub const BLOCKING_NS: u64 = 10_000_000;
const STEPS_KEPT: usize = 10;

pub fn runs_on_a_loop(kind: Option<Kind>) -> bool {
    matches!(kind, Some(Kind::Coroutine | Kind::AsyncGenerator))
}

#[derive(Default)]
pub struct Explained {
    pub distributions: Distributions,
    /// The calls that were timed and are not explained, by the reason.
    pub omitted_calls: BTreeMap<Omission, u64>,
    pub compiler: Option<&'static str>,
    pub compiling_calls: u64,
    pub activity: Activity,
    pub cohorts: Cohorts,
    pub witnesses: Witnesses,
    pub grown: [u64; READINGS],
    pub blocking_steps: u64,
    /// The longest first: its start, its wall time and where that went.
    pub longest_steps: Vec<(u64, u64, Times)>,
}

impl Explained {
    /// `room` is how many more lines all functions together may keep. `is_first` is of its process.
    pub fn add(
        &mut self,
        ended: &Ended,
        details: &Details,
        (kind, is_first): (Option<Kind>, bool),
        room: &mut usize,
    ) {
        let call = ended.event;
        self.distributions.add(ended.meter, call, details, runs_on_a_loop(kind));
        if call.has(flag::RECURSIVE) {
            return;
        }
        let ledger = &details.ledger;
        // Every compiled function compiles once, and that says nothing of its later calls.
        let is_warm_up = is_first && ledger.compiler.is_some();
        self.cohorts.add(call, &ledger.times, (ended.is_slow, is_warm_up), room);
        self.compiler = self.compiler.or(ledger.compiler);
        if is_warm_up {
            return;
        }
        self.compiling_calls += u64::from(ledger.compiler.is_some());
        ledger.activity.iter().for_each(|activity| self.activity.merge(activity));
        self.witnesses.merge(&ledger.witnesses);
        self.grown.iter_mut().zip(&ledger.grown).for_each(|(sum, more)| *sum = sum.wrapping_add(*more));
    }

    /// The most frequent reason for which a call is not explained.
    pub fn main_omission(&self) -> Option<Omission> {
        self.omitted_calls.iter().max_by_key(|(_, calls)| **calls).map(|(omission, _)| *omission)
    }

    /// Calls in a process without a driver are no loss, unless the function is known to use one.
    pub fn lack_gpu_figures(&self) -> u64 {
        let uses_a_gpu = self.activity.time_ns(&Act::ALL) + self.grown[reading::GPU_LAUNCHES] > 0;
        if uses_a_gpu { self.distributions.calls_without_driver() } else { 0 }
    }

    pub fn add_step(&mut self, step: &Step) {
        if step.wall_ns < BLOCKING_NS {
            return;
        }
        self.blocking_steps += 1;
        let rank = self.longest_steps.partition_point(|(_, wall_ns, _)| *wall_ns >= step.wall_ns);
        if rank < STEPS_KEPT {
            self.longest_steps.truncate(STEPS_KEPT - 1);
            self.longest_steps.insert(rank, (step.start_ns, step.wall_ns, step.times.clone()));
        }
    }
}
