//! Sums time by its cause, by the line at which it was spent, and by what it was spent waiting for.

use std::collections::BTreeMap;

use perfx_common::telemetry::Cause;
use perfx_results::model::breakdown::{Breakdown, Entry};

use crate::trace::backend::bpf::telemetry::sampler::PERIOD_NS;
use crate::trace::pipeline::symbolize::{BlockerId, SiteId, Symbolizer};

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    /// This stays zero for a sampled cause, whose time is estimated from the count.
    time_ns: u64,
    count: u64,
    round_trips: u64,
}

/// The waits, the round trips and the CPU samples of a step, of a call, or of many calls.
#[derive(Clone, Debug, Default)]
pub struct TimeByLine(BTreeMap<Key, Totals>);

type Key = (Cause, SiteId, BlockerId);

/// In a busy process every line waits for the GIL while any other holds it. So once there are this many entries for
/// the GIL, a new one is kept without its holder.
const MAX_GIL_ENTRIES: usize = 256;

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
        self.add_wait(cause, site, BlockerId::default(), time_ns);
    }

    pub fn add_wait(&mut self, cause: Cause, site: SiteId, blocker: BlockerId, time_ns: u64) {
        let totals = Totals { time_ns, count: 1, round_trips: 0 };
        self.add_totals((cause, site, blocker), totals, Self::MAX_ENTRIES_PER_CALL);
    }

    pub fn add_round_trip(&mut self, site: SiteId, peer: BlockerId) {
        let totals = Totals { round_trips: 1, ..Totals::default() };
        self.add_totals((Cause::Network, site, peer), totals, Self::MAX_ENTRIES_PER_CALL);
    }

    /// Adds time that is estimated from a reading of a stack. CPU time is kept as a number of samples.
    pub fn add_estimate(&mut self, cause: Cause, site: SiteId, time_ns: u64) {
        if cause.is_sampled() {
            let totals = Totals { count: time_ns.div_ceil(PERIOD_NS), ..Totals::default() };
            self.add_totals((cause, site, BlockerId::default()), totals, Self::MAX_ENTRIES_PER_CALL);
        } else {
            self.add(cause, site, time_ns);
        }
    }

    /// Removes the time of the entries that `is_taken`, and returns it by blocker. Their round trips stay.
    pub fn take(&mut self, is_taken: impl Fn(Cause, SiteId, BlockerId) -> bool) -> BTreeMap<BlockerId, u64> {
        let mut taken = BTreeMap::new();
        self.0.retain(|&(cause, site, blocker), totals| {
            if !is_taken(cause, site, blocker) {
                return true;
            }
            *taken.entry(blocker).or_default() +=
                if cause.is_sampled() { totals.count * PERIOD_NS } else { totals.time_ns };
            *totals = Totals { round_trips: totals.round_trips, ..Totals::default() };
            totals.round_trips > 0
        });
        taken
    }

    fn add_totals(&mut self, key: Key, more: Totals, max_entries: usize) {
        let key = if self.0.contains_key(&key) { key } else { self.key_with_room(key, max_entries) };
        let totals = self.0.entry(key).or_default();
        totals.time_ns = totals.time_ns.saturating_add(more.time_ns);
        totals.count += more.count;
        totals.round_trips += more.round_trips;
    }

    /// Returns the key for an entry that is new. It loses its blocker, and then its line, if there is no room.
    fn key_with_room(&self, (cause, site, blocker): Key, max_entries: usize) -> Key {
        let without_blocker = (cause, site, BlockerId::default());
        let without_line = (cause, SiteId::default(), BlockerId::default());
        if self.0.len() >= max_entries {
            return if self.0.contains_key(&without_blocker) { without_blocker } else { without_line };
        }
        let is_crowded =
            || self.0.range(without_line..).nth(MAX_GIL_ENTRIES).is_some_and(|(key, _)| key.0 == cause);
        if cause == Cause::Gil && max_entries < usize::MAX && is_crowded() {
            without_blocker
        } else {
            (cause, site, blocker)
        }
    }

    /// Adds all of `other`. Once there are `max_entries`, time at a new line is recorded under its cause,
    /// without the line.
    pub fn merge(&mut self, other: &Self, max_entries: usize) {
        for (&key, &totals) in &other.0 {
            self.add_totals(key, totals, max_entries);
        }
    }

    fn totals_of(&self, causes: &[Cause]) -> impl Iterator<Item = &Totals> {
        self.0.iter().filter(|((cause, ..), _)| causes.contains(cause)).map(|(_, totals)| totals)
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
            let totals = Totals { time_ns: missing_ns, ..Totals::default() };
            self.add_totals((causes[0], SiteId::default(), BlockerId::default()), totals, usize::MAX);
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
        for (&(cause, site, blocker), &Totals { time_ns, count, round_trips }) in &self.0 {
            let time_ns =
                if cause.is_sampled() { cpu_ns * count as f64 / samples as f64 } else { time_ns as f64 };
            let blocker = symbolizer.blockers.get(blocker);
            entries.push(Entry { cause, site: symbolizer.site(site), blocker, time_ns, count, round_trips });
        }
        if samples == 0 {
            entries.push(Entry::new(Cause::Compute, None, cpu_ns, 0));
        }
        Breakdown { calls, wall_ns, shortest_ns: wall_ns, entries }
    }
}
