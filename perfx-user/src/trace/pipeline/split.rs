//! Sums the time of calls by cause, in a way that only ever grows.
//!
//! CPU time stays whole, since only samples can divide it and each new one would move the shares.

use std::collections::BTreeMap;

use perfx_common::calls::flag;
use perfx_results::model::breakdown::{self, Cause};

use crate::trace::pipeline::Ended;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Cpu,
    Wait(Cause),
    /// Off the CPU, in a call that was timed but not explained.
    Blocked,
    /// All of a call of which only the wall time is known.
    Unknown,
}

impl Part {
    /// Those that a trace can come to.
    pub fn all(explains: bool) -> impl Iterator<Item = Self> {
        let is_timed = |cause: &Cause| [Cause::Runqueue, Cause::Suspended].contains(cause);
        let waits =
            Cause::ALL.into_iter().filter(move |cause| !cause.is_sampled() && explains || is_timed(cause));
        [Self::Cpu, Self::Blocked, Self::Unknown].into_iter().chain(waits.map(Self::Wait))
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wait(cause) => breakdown::key(cause),
            Self::Blocked => "blocked",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Split {
    /// These add up to the wall time.
    pub times_ns: BTreeMap<Part, u64>,
    /// What the samples of [`Part::Cpu`] found.
    pub samples: BTreeMap<Cause, u64>,
}

impl Split {
    /// False if only the wall time of every call so far is known.
    pub fn is_known(&self) -> bool {
        self.times_ns.is_empty() || self.times_ns.keys().any(|&part| part != Part::Unknown)
    }

    /// A recursive call's time is the outermost one's too, so it belongs in no total.
    pub fn add_to_total(&mut self, ended: &Ended) {
        if !ended.event.has(flag::RECURSIVE) {
            self.add(ended);
        }
    }

    pub fn add(&mut self, ended: &Ended) {
        let call = ended.event;
        if call.has(flag::UNSTEPPED) {
            return self.book(Part::Unknown, call.wall_ns);
        }
        let Some(time) = ended.time() else {
            self.book(Part::Cpu, call.cpu_ns());
            self.book(Part::Wait(Cause::Runqueue), call.runqueue_ns);
            self.book(Part::Wait(Cause::Suspended), call.suspended_ns);
            return self.book(Part::Blocked, call.blocked_ns);
        };
        let mut cpu_ns = call.wall_ns;
        for entry in &time.entries {
            if !entry.cause.is_sampled() {
                self.book(Part::Wait(entry.cause), entry.time_ns as u64);
                cpu_ns = cpu_ns.saturating_sub(entry.time_ns as u64);
            } else if entry.count > 0 {
                *self.samples.entry(entry.cause).or_default() += entry.count;
            }
        }
        self.book(Part::Cpu, cpu_ns);
    }

    fn book(&mut self, part: Part, time_ns: u64) {
        if time_ns > 0 {
            let sum = self.times_ns.entry(part).or_default();
            *sum = sum.saturating_add(time_ns);
        }
    }
}
