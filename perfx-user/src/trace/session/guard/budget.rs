//! Decides which processes may have their probes armed, so that the overhead stays within its limits.
//!
//! Each limit is a token bucket: it fills at the rate of the budget, and the probes' cost drains it. Each
//! process has a bucket for its share of one CPU, and each set of CPUs has one for all the processes that run
//! there. Probes are disarmed when a bucket is empty, and armed again only when it is full, since one long
//! window sees slow calls that many short ones would cut. Even with an empty bucket, the probes are disarmed
//! only while they are costing time. During a slow call that causes no hits, disarming would save nothing and
//! would cut that very call.
//!
//! perfx's own threads compete for the same CPUs, so their time is taken from those CPUs' budget first.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Identifies one process from its birth or its last exec on. Unlike a `ProcessKey`, it changes at an exec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MeterId(pub u64);

/// A full bucket holds the budget for this much time, which bounds one burst of slowdown.
const BURST: Duration = Duration::from_secs(1);
pub const TICK: Duration = Duration::from_millis(10);
const TICK_IN_DEBT: Duration = Duration::from_millis(1);
/// perfx's own time takes at most this part of a bucket's income. Disarming would save little of
/// that time, so the probes keep the rest.
const MAX_OWN_PART: f64 = 0.5;

/// The CPUs that a process may run on, and its cgroup's limit on their use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cpus {
    pub affinity: BTreeSet<usize>,
    pub quota: Option<f64>,
}

impl Cpus {
    /// Returns how many CPUs' worth of time the processes here can use together.
    fn capacity(&self) -> f64 {
        let cpus = self.affinity.len().max(1) as f64;
        self.quota.map_or(cpus, |quota| quota.min(cpus))
    }

    /// Returns what part of a process's CPU time counts against these CPUs, if the process runs evenly on the
    /// CPUs in `affinity`.
    fn part_of(&self, affinity: &BTreeSet<usize>) -> f64 {
        let overlap = self.affinity.intersection(affinity).count() as f64 / affinity.len().max(1) as f64;
        overlap * self.capacity() / self.affinity.len().max(1) as f64
    }

    /// Returns whether all the CPU time of a process that runs on `other` counts against these CPUs.
    fn contains(&self, other: &Self) -> bool {
        self.affinity.is_superset(&other.affinity) && (self.quota.is_none() || self.quota == other.quota)
    }
}

struct Bucket {
    /// The CPU time that flows in, for each unit of wall time.
    rate: f64,
    allowance_ns: f64,
    /// perfx's own CPU time that is still to be taken from the income.
    own_ns: f64,
    /// The processes whose costs are taken from this bucket.
    payers: BTreeSet<MeterId>,
    /// The payers that stay disarmed until the bucket is full.
    waiting: BTreeSet<MeterId>,
}

impl Bucket {
    fn new(rate: f64, payers: BTreeSet<MeterId>) -> Self {
        let allowance_ns = rate * BURST.as_nanos() as f64;
        Self { rate, allowance_ns, own_ns: 0.0, payers, waiting: BTreeSet::new() }
    }

    fn is_in_debt(&self) -> bool {
        self.allowance_ns <= 0.0
    }

    /// Adds the income for `elapsed`, and takes out the costs. If the bucket is in debt and the costs exceed
    /// the income, each payer that costs more than an equal part of the income must wait.
    fn advance(&mut self, elapsed: Duration, costs_ns: &BTreeMap<MeterId, f64>) {
        let full_ns = self.rate * BURST.as_nanos() as f64;
        let budget_ns = self.rate * elapsed.as_nanos() as f64;
        let taken_ns = self.own_ns.min(MAX_OWN_PART * budget_ns);
        // What remains of perfx's own time is capped, so that one long search of the target's memory lowers
        // the income for at most `BURST`.
        self.own_ns = (self.own_ns - taken_ns).min(MAX_OWN_PART * full_ns);
        let income_ns = budget_ns - taken_ns;
        let cost_of = |payer: &MeterId| costs_ns.get(payer).copied().unwrap_or(0.0);
        let cost_ns: f64 = self.payers.iter().map(cost_of).sum();
        if self.is_in_debt() && cost_ns > income_ns {
            let part_ns = income_ns / self.payers.len() as f64;
            self.waiting.extend(self.payers.iter().filter(|payer| cost_of(payer) > part_ns));
        }
        self.allowance_ns = (self.allowance_ns + income_ns - cost_ns).min(full_ns);
        if self.allowance_ns >= full_ns {
            self.waiting.clear();
        }
    }
}

pub struct Budget {
    share: f64,
    processes: BTreeMap<MeterId, (Cpus, Bucket)>,
    /// There is one shared bucket for each different set of CPUs that some process has.
    shared: Vec<(Cpus, Bucket)>,
    /// What each process has cost since the last advance.
    costs_ns: BTreeMap<MeterId, f64>,
}

impl Budget {
    /// Creates a budget with no processes. `share` is the part of a CPU's time that the probes may take.
    pub fn new(share: f64) -> Self {
        Self { share, processes: BTreeMap::new(), shared: Vec::new(), costs_ns: BTreeMap::new() }
    }

    /// Adds a process, or moves it to other CPUs. If those CPUs' bucket is in debt, the process must wait.
    /// Otherwise a stream of new workers would never be held to the budget.
    pub fn place(&mut self, process: MeterId, cpus: &Cpus) {
        let (known, _) = self
            .processes
            .entry(process)
            .or_insert_with(|| (Cpus::default(), Bucket::new(self.share, BTreeSet::from([process]))));
        known.clone_from(cpus);
        if self.shared.iter().all(|(shared, _)| shared != cpus) {
            let within = self.processes.iter().filter(|(_, (theirs, _))| cpus.contains(theirs));
            let payers = within.map(|(&payer, _)| payer).collect();
            self.shared.push((cpus.clone(), Bucket::new(self.share * cpus.capacity(), payers)));
        }
        for (shared, bucket) in &mut self.shared {
            if !shared.contains(cpus) {
                bucket.payers.remove(&process);
                bucket.waiting.remove(&process);
            } else if bucket.payers.insert(process) && bucket.is_in_debt() {
                bucket.waiting.insert(process);
            }
        }
        self.drop_unused_buckets();
    }

    pub fn remove(&mut self, process: MeterId) {
        let unpaid_ns = self.costs_ns.remove(&process).unwrap_or(0.0);
        self.processes.remove(&process);
        for (_, bucket) in &mut self.shared {
            if bucket.payers.remove(&process) {
                bucket.allowance_ns -= unpaid_ns;
                bucket.waiting.remove(&process);
            }
        }
        self.drop_unused_buckets();
    }

    fn drop_unused_buckets(&mut self) {
        self.shared.retain(|(shared, _)| self.processes.values().any(|(cpus, _)| cpus == shared));
    }

    pub fn charge(&mut self, process: MeterId, cost_ns: f64) {
        *self.costs_ns.entry(process).or_default() += cost_ns;
    }

    /// Charges CPU time of perfx itself, whose threads may run on the CPUs in `affinity`.
    pub fn charge_own(&mut self, cost_ns: f64, affinity: &BTreeSet<usize>) {
        for (cpus, bucket) in &mut self.shared {
            bucket.own_ns += cost_ns * cpus.part_of(affinity);
        }
    }

    /// Adds the income of the `elapsed` time, and takes what has been charged meanwhile.
    pub fn advance(&mut self, elapsed: Duration) {
        let costs_ns = std::mem::take(&mut self.costs_ns);
        for (_, bucket) in self.processes.values_mut().chain(&mut self.shared) {
            bucket.advance(elapsed, &costs_ns);
        }
    }

    pub fn allows(&self, process: MeterId) -> bool {
        let mut buckets = self.processes.get(&process).into_iter().chain(&self.shared);
        buckets.all(|(_, bucket)| !bucket.waiting.contains(&process))
    }

    /// Returns the share of a CPU that is the process's equal part of a bucket for which it must wait, or
    /// `None` if it need not wait.
    pub fn part_while_waiting(&self, process: MeterId) -> Option<f64> {
        let buckets = self.processes.get(&process).into_iter().chain(&self.shared).map(|(_, bucket)| bucket);
        let awaited = buckets.filter(|bucket| bucket.waiting.contains(&process));
        awaited.map(|bucket| bucket.rate / bucket.payers.len() as f64).reduce(f64::min)
    }

    /// Returns what [`Self::part_while_waiting`] would for a child that the process forks now.
    pub fn part_of_a_fork(&self, parent: MeterId) -> Option<f64> {
        let buckets = self.shared.iter().map(|(_, bucket)| bucket);
        let awaited = buckets.filter(|bucket| bucket.payers.contains(&parent) && bucket.is_in_debt());
        awaited.map(|bucket| bucket.rate / (bucket.payers.len() + 1) as f64).reduce(f64::min)
    }

    /// Returns whether the process may open a window. It may not while one of its buckets is refilling, since
    /// the window would be cut at once.
    pub fn allows_a_new_window(&self, process: MeterId) -> bool {
        let mut buckets = self.processes.get(&process).into_iter().chain(&self.shared);
        buckets.all(|(_, bucket)| bucket.waiting.is_empty() || !bucket.payers.contains(&process))
    }

    /// Returns how soon to advance again. That is sooner while an armed process pays from a bucket that is in
    /// debt.
    pub fn tick(&self) -> Duration {
        let mut buckets = self.processes.values().chain(&self.shared);
        let is_urgent = buckets
            .any(|(_, bucket)| bucket.is_in_debt() && bucket.payers.iter().any(|&payer| self.allows(payer)));
        if is_urgent { TICK_IN_DEBT } else { TICK }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(affinity: std::ops::Range<usize>, quota: Option<f64>) -> Cpus {
        Cpus { affinity: affinity.collect(), quota }
    }

    /// Runs five minutes of processes whose probes each take some share of a CPU while they are
    /// armed. Returns the overhead of all together, in CPUs, and the coverage of each.
    fn simulate(processes: &[(Cpus, f64)]) -> (f64, Vec<f64>) {
        simulate_beside(&(Cpus::default(), 0.0), processes)
    }

    /// Runs [`simulate`] while perfx itself takes some share of a CPU. The overhead is still that of the
    /// probes alone.
    fn simulate_beside((own_cpus, own_load): &(Cpus, f64), processes: &[(Cpus, f64)]) -> (f64, Vec<f64>) {
        let mut budget = Budget::new(0.05);
        for (id, (cpus, _)) in (0..).zip(processes) {
            budget.place(MeterId(id), cpus);
        }
        let mut run = Duration::ZERO;
        let mut armed = vec![Duration::ZERO; processes.len()];
        while run < Duration::from_mins(5) {
            let tick = budget.tick();
            for (index, (_, load)) in processes.iter().enumerate() {
                if budget.allows(MeterId(index as u64)) {
                    budget.charge(MeterId(index as u64), load * tick.as_nanos() as f64);
                    armed[index] += tick;
                }
            }
            budget.charge_own(own_load * tick.as_nanos() as f64, &own_cpus.affinity);
            budget.advance(tick);
            run += tick;
        }
        let coverages: Vec<f64> = armed.iter().map(|armed| armed.div_duration_f64(run)).collect();
        (coverages.iter().zip(processes).map(|(coverage, (_, load))| coverage * load).sum(), coverages)
    }

    #[test]
    fn a_call_that_costs_nothing_is_not_cut() {
        let mut budget = Budget::new(0.05);
        budget.place(MeterId(0), &cpus(0..2, None));
        let mut allows_after = |cost_ns| {
            budget.charge(MeterId(0), cost_ns);
            budget.advance(budget.tick());
            budget.allows(MeterId(0))
        };
        assert!(allows_after(100e6));
        assert!((0..100).all(|_| allows_after(0.0)));
        assert!(!allows_after(1e6));
    }

    #[test]
    fn cheap_probes_are_never_disarmed() {
        assert_eq!(simulate(&[(cpus(0..2, None), 0.049), (cpus(0..2, None), 0.049)]).1, [1.0, 1.0]);
    }

    #[test]
    fn costly_probes_use_the_budget_and_no_more() {
        for load in [0.06, 0.3, 1.0, 8.0] {
            let (overhead, _) = simulate(&[(cpus(0..8, None), load)]);
            assert!((0.047..0.051).contains(&overhead), "{load}: {overhead}");
        }
    }

    #[test]
    fn workers_share_the_budget_of_their_cpus_and_of_their_quota() {
        for (place, capacity) in [(cpus(0..2, None), 2.0), (cpus(0..64, Some(0.5)), 0.5)] {
            let (overhead, coverages) = simulate(&vec![(place, capacity / 20.0); 20]);
            assert!((0.047..0.051).contains(&(overhead / capacity)), "{overhead} of {capacity}");
            assert!(coverages.iter().all(|&coverage| coverage > 0.04), "{coverages:?}");
        }
    }

    #[test]
    fn perfxs_own_time_takes_up_to_half_the_budget_of_the_cpus_that_it_runs_on() {
        let workers = vec![(cpus(0..2, None), 0.1); 20];
        for (own_cpus, own_load, expected) in
            [(0..2, 0.03, 0.07), (0..4, 0.03, 0.085), (2..4, 0.03, 0.1), (0..2, 1.0, 0.05)]
        {
            let (overhead, _) = simulate_beside(&(cpus(own_cpus, None), own_load), &workers);
            assert!((overhead - expected).abs() < 0.002, "{overhead}, not {expected}");
        }
    }

    #[test]
    fn one_process_keeps_its_budget_while_perfx_has_a_cpu_to_spare() {
        assert_eq!(simulate_beside(&(cpus(0..2, None), 1.0), &[(cpus(0..2, None), 0.049)]).1, [1.0]);
    }

    #[test]
    fn workers_on_one_cpu_get_nothing_from_the_idle_ones_of_their_master() {
        let mut processes = vec![(cpus(3..4, None), 0.1); 10];
        processes.push((cpus(0..64, None), 0.0));
        let (overhead, coverages) = simulate(&processes);
        assert!((0.047..0.051).contains(&overhead) && coverages[10] >= 1.0, "{overhead}, {coverages:?}");
    }

    #[test]
    fn workers_that_live_for_less_than_a_tick_are_held_to_the_budget() {
        let (mut budget, place) = (Budget::new(0.05), cpus(0..2, None));
        budget.place(MeterId(0), &place);
        let mut traced = 0;
        for worker in (1..=10_000).map(MeterId) {
            budget.place(worker, &place);
            if budget.allows(worker) {
                budget.charge(worker, 5e6);
                traced += 1;
            }
            budget.remove(worker);
            budget.advance(TICK);
        }
        assert!((1_990..2_030).contains(&traced), "{traced}");
    }
}
