//! Sums of marks: those of a stretch of one thread, of a call, or of many calls.

use std::collections::BTreeMap;

use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::{Count, MAX_COUNTERS, READINGS};
use perfx_results::model::breakdown::{Breakdown, Entry};
use perfx_results::model::explanation::WorkerWaits;

use super::activity::Activity;
use super::sites::{SiteId, Sites};

/// Past this, a call's time keeps its cause and loses its line.
const LINES_PER_CALL: usize = 1_024;

/// Nanoseconds and a count, by cause and line. A sampled cause has only the count.
#[derive(Clone, Debug, Default)]
pub struct Times(BTreeMap<(Cause, SiteId), (u64, u64)>);

impl Times {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, cause: Cause, site: SiteId, time_ns: u64) {
        self.grow((cause, site), (time_ns, 1), LINES_PER_CALL);
    }

    fn grow(&mut self, key: (Cause, SiteId), (time_ns, count): (u64, u64), most: usize) {
        let has_room = self.0.len() < most || self.0.contains_key(&key);
        let sums = self.0.entry(if has_room { key } else { (key.0, SiteId::default()) }).or_default();
        *sums = (sums.0.saturating_add(time_ns), sums.1 + count);
    }

    pub fn merge(&mut self, other: &Self, most: usize) {
        other.0.iter().for_each(|(&key, &sums)| self.grow(key, sums, most));
    }

    pub fn time_ns(&self, causes: &[Cause]) -> u64 {
        self.0.iter().filter(|((cause, _), _)| causes.contains(cause)).map(|(_, sums)| sums.0).sum()
    }

    pub fn count(&self, causes: &[Cause]) -> u64 {
        self.0.iter().filter(|((cause, _), _)| causes.contains(cause)).map(|(_, sums)| sums.1).sum()
    }

    /// Adds whatever it takes for `causes` to have `total_ns`, to the first of them and no line.
    pub fn fill(&mut self, causes: &[Cause], total_ns: u64) {
        if let rest_ns @ 1.. = total_ns.saturating_sub(self.time_ns(causes)) {
            self.grow((causes[0], SiteId::default()), (rest_ns, 0), usize::MAX);
        }
    }

    /// The part of `wall_ns` under a compiler, of which that on the CPU is an estimate.
    pub fn compilation_ns(&self, wall_ns: u64) -> u64 {
        let share = self.count(&[Cause::Compile]) as f64 / self.count(&Cause::SAMPLED).max(1) as f64;
        (wall_ns.saturating_sub(self.time_ns(&Cause::ALL)) as f64 * share) as u64
            + self.time_ns(&[Cause::CompileWait])
    }

    /// What the waits leave of `wall_ns` is CPU time, which the samples share equally.
    pub fn breakdown<'a>(&self, sites: &'a Sites, calls: u64, wall_ns: u64) -> Breakdown<'a> {
        let cpu_ns = wall_ns.saturating_sub(self.time_ns(&Cause::ALL)) as f64;
        let samples = self.count(&Cause::SAMPLED);
        let describe = |(&(cause, site), &(time_ns, count)): (&(Cause, SiteId), &(u64, u64))| {
            let time_ns =
                if cause.is_sampled() { cpu_ns * count as f64 / samples as f64 } else { time_ns as f64 };
            Entry { cause, site: sites.get(site), time_ns, count }
        };
        let unsampled =
            (samples == 0).then_some(Entry { cause: Cause::Compute, site: None, time_ns: cpu_ns, count: 0 });
        Breakdown {
            calls,
            wall_ns,
            shortest_ns: wall_ns,
            entries: self.0.iter().map(describe).chain(unsampled).collect(),
        }
    }
}

/// Measurements that can confirm a cause.
#[derive(Clone, Copy, Debug, Default)]
pub struct Witnesses {
    pub handed_over_ns: u64,
    pub preempted_ns: u64,
    pub asked_to_sleep_ns: u64,
    pub workers: WorkerWaits,
}

impl Witnesses {
    pub fn merge(&mut self, other: &Self) {
        self.handed_over_ns += other.handed_over_ns;
        self.preempted_ns += other.preempted_ns;
        self.asked_to_sleep_ns += other.asked_to_sleep_ns;
        self.workers.merge(&other.workers);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub marks: u64,
    pub times: Times,
    pub witnesses: Witnesses,
    pub grown: [u64; READINGS],
    pub counts: [Count; MAX_COUNTERS],
    /// Some stretch has no counts.
    pub lacks_counts: bool,
    /// The thread blocked outside the traced code, or began a call there that has not ended. It
    /// does both when it switches greenlets.
    pub may_have_switched: bool,
    pub activity: Option<Box<Activity>>,
    /// The framework whose compiler was on a stack.
    pub compiler: Option<&'static str>,
}

impl Ledger {
    pub fn blocked_in_driver_ns(&self) -> u64 {
        self.activity.as_ref().map_or(0, |activity| activity.blocked_ns)
    }

    pub fn grow(&mut self, grown: &[u64; READINGS]) {
        self.grown.iter_mut().zip(grown).for_each(|(sum, more)| *sum = sum.wrapping_add(*more));
    }

    pub fn count(&mut self, counts: &[Count; MAX_COUNTERS]) {
        for (sum, more) in self.counts.iter_mut().zip(counts) {
            sum.value = sum.value.saturating_add(more.value);
            sum.enabled_ns = sum.enabled_ns.saturating_add(more.enabled_ns);
            sum.running_ns = sum.running_ns.saturating_add(more.running_ns);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.marks += other.marks;
        self.times.merge(&other.times, LINES_PER_CALL);
        self.witnesses.merge(&other.witnesses);
        self.grow(&other.grown);
        self.count(&other.counts);
        self.lacks_counts |= other.lacks_counts;
        self.may_have_switched |= other.may_have_switched;
        self.compiler = self.compiler.or(other.compiler);
        if let Some(more) = &other.activity {
            self.activity.get_or_insert_default().merge(more);
        }
    }
}
