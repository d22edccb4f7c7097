//! Sums time by its cause and by the line at which it was spent.

use std::collections::BTreeMap;

use perfx_common::telemetry::Cause;
use perfx_results::model::breakdown::{Breakdown, Entry};

use crate::trace::backend::bpf::telemetry::sampler::PERIOD_NS;
use crate::trace::pipeline::symbolize::{SiteId, Symbolizer};

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    /// This stays zero for a sampled cause, whose time is estimated from the count.
    time_ns: u64,
    count: u64,
}

/// The waits and the CPU samples of a step, of a call, or of many calls.
#[derive(Clone, Debug, Default)]
pub struct TimeByLine(BTreeMap<(Cause, SiteId), Totals>);

impl TimeByLine {
    /// The most entries that one call has. Time at any further line is recorded under its cause, without the
    /// line.
    pub const MAX_ENTRIES_PER_CALL: usize = 1_024;

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds one wait, or one sample with a `time_ns` of zero.
    pub fn add(&mut self, cause: Cause, site: SiteId, time_ns: u64) {
        self.add_totals(cause, site, Totals { time_ns, count: 1 }, Self::MAX_ENTRIES_PER_CALL);
    }

    /// Adds time that is estimated from a reading of a stack. CPU time is kept as a number of samples.
    pub fn add_estimate(&mut self, cause: Cause, site: SiteId, time_ns: u64) {
        let totals = if cause.is_sampled() {
            Totals { time_ns: 0, count: time_ns.div_ceil(PERIOD_NS) }
        } else {
            Totals { time_ns, count: 1 }
        };
        self.add_totals(cause, site, totals, Self::MAX_ENTRIES_PER_CALL);
    }

    /// Removes the entries that `is_taken`, and returns their time.
    pub fn take(&mut self, is_taken: impl Fn(Cause, SiteId) -> bool) -> u64 {
        let taken = self.0.extract_if(.., |&(cause, site), _| is_taken(cause, site));
        taken
            .map(
                |((cause, _), totals)| {
                    if cause.is_sampled() { totals.count * PERIOD_NS } else { totals.time_ns }
                },
            )
            .sum()
    }

    fn add_totals(&mut self, cause: Cause, site: SiteId, more: Totals, max_entries: usize) {
        let has_room = self.0.len() < max_entries || self.0.contains_key(&(cause, site));
        let site = if has_room { site } else { SiteId::default() };
        let totals = self.0.entry((cause, site)).or_default();
        totals.time_ns = totals.time_ns.saturating_add(more.time_ns);
        totals.count += more.count;
    }

    /// Adds all of `other`. Once there are `max_entries`, time at a new line is recorded under its cause,
    /// without the line.
    pub fn merge(&mut self, other: &Self, max_entries: usize) {
        for (&(cause, site), &totals) in &other.0 {
            self.add_totals(cause, site, totals, max_entries);
        }
    }

    fn totals_of(&self, causes: &[Cause]) -> impl Iterator<Item = &Totals> {
        self.0.iter().filter(|((cause, _), _)| causes.contains(cause)).map(|(_, totals)| totals)
    }

    pub fn time_ns(&self, causes: &[Cause]) -> u64 {
        self.totals_of(causes).map(|totals| totals.time_ns).sum()
    }

    fn count(&self, causes: &[Cause]) -> u64 {
        self.totals_of(causes).map(|totals| totals.count).sum()
    }

    /// Raises the time of `causes` to `total_ns`. The difference goes to the first cause, with no line.
    pub fn raise_to(&mut self, causes: &[Cause], total_ns: u64) {
        let missing_ns = total_ns.saturating_sub(self.time_ns(causes));
        if missing_ns > 0 {
            self.add_totals(
                causes[0],
                SiteId::default(),
                Totals { time_ns: missing_ns, count: 0 },
                usize::MAX,
            );
        }
    }

    /// Returns the CPU time, which is what the waits leave of `wall_ns`.
    fn cpu_ns(&self, wall_ns: u64) -> u64 {
        wall_ns.saturating_sub(self.time_ns(&Cause::ALL))
    }

    /// Returns how much of `wall_ns` was spent under a compiler. The part of it that was spent on a CPU
    /// is estimated from the samples.
    pub fn compilation_ns(&self, wall_ns: u64) -> u64 {
        let share = self.count(&[Cause::Compile]) as f64 / self.count(&Cause::SAMPLED).max(1) as f64;
        (self.cpu_ns(wall_ns) as f64 * share) as u64 + self.time_ns(&[Cause::CompileWait])
    }

    /// Divides `wall_ns`, which is the total of `calls` calls, among the entries. Each sample gets an equal
    /// share of the CPU time.
    pub fn breakdown<'a>(&self, symbolizer: &'a Symbolizer, calls: u64, wall_ns: u64) -> Breakdown<'a> {
        let cpu_ns = self.cpu_ns(wall_ns) as f64;
        let samples = self.count(&Cause::SAMPLED);
        let mut entries = Vec::with_capacity(self.0.len() + usize::from(samples == 0));
        for (&(cause, site), &Totals { time_ns, count }) in &self.0 {
            let time_ns =
                if cause.is_sampled() { cpu_ns * count as f64 / samples as f64 } else { time_ns as f64 };
            entries.push(Entry::new(cause, symbolizer.site(site), time_ns, count));
        }
        if samples == 0 {
            entries.push(Entry::new(Cause::Compute, None, cpu_ns, 0));
        }
        Breakdown { calls, wall_ns, shortest_ns: wall_ns, entries }
    }
}
