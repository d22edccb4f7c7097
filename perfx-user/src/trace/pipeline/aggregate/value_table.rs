//! The wall times of one function's calls by the value of one expression, from which a slow value is found.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use perfx_results::analysis::findings::{Band, MIN_VALUE_EXTRA_NS};
use perfx_results::analysis::histogram::buckets;

use crate::trace::pipeline::correlate::TimeByLine;
use crate::trace::pipeline::fast_map::FastMap;
use crate::trace::pipeline::values::Value;

/// A table that has this many values drops the half with the least time.
const MAX_VALUES: usize = 512;
/// The most pairs of a cause and a line for one value.
const MAX_LINES: usize = 24;
/// With this many bits, the wall times in one band are within about 10 % of each other.
const SIGNIFICANT_BITS: u32 = 4;

/// Calls by the index of the band that their wall time is in.
#[derive(Default)]
struct Bands(BTreeMap<i32, Band>);

impl Bands {
    fn add(&mut self, wall_ns: u64) {
        self.0.entry(buckets::index(wall_ns, SIGNIFICANT_BITS)).or_default().add(wall_ns);
    }
}

#[derive(Default)]
pub struct ValueStats {
    all: Band,
    bands: Bands,
    /// The calls that are long enough to be slow, and whose time by line is known.
    pub long_calls: Band,
    pub long_times: TimeByLine,
    /// Whether the value may have had earlier calls, which were dropped.
    pub is_partial: bool,
}

#[derive(Default)]
pub struct ValueTable {
    all: Band,
    bands: Bands,
    values: FastMap<Value, ValueStats>,
    /// The number of values that have been dropped.
    dropped: u64,
}

impl ValueTable {
    pub fn add(&mut self, value: &Value, wall_ns: u64, times: Option<&TimeByLine>) {
        self.all.add(wall_ns);
        self.bands.add(wall_ns);
        if !value.is_scalar() {
            return;
        }
        let stats = match self.values.get_mut(value) {
            Some(stats) => stats,
            None => self.insert(value),
        };
        stats.all.add(wall_ns);
        stats.bands.add(wall_ns);
        if let Some(times) = times.filter(|_| wall_ns >= MIN_VALUE_EXTRA_NS) {
            stats.long_calls.add(wall_ns);
            stats.long_times.merge(times, MAX_LINES);
        }
    }

    fn insert(&mut self, value: &Value) -> &mut ValueStats {
        if self.values.len() >= MAX_VALUES {
            let mut all: Vec<_> = self.values.drain().collect();
            all.select_nth_unstable_by_key(MAX_VALUES / 2, |(_, stats)| Reverse(stats.all.wall_ns));
            self.dropped += all.drain(MAX_VALUES / 2..).count() as u64;
            self.values.extend(all);
        }
        self.values
            .entry(value.clone())
            .or_insert(ValueStats { is_partial: self.dropped > 0, ..ValueStats::default() })
    }

    /// Returns how many different values there have been, or more.
    pub fn value_count(&self) -> u64 {
        self.values.len() as u64 + self.dropped
    }

    /// Returns the `count` values whose calls have most time beyond that of as many average calls.
    pub fn slowest(&self, count: usize) -> Vec<(&Value, &ValueStats)> {
        let mean_ns = self.all.wall_ns / self.all.calls.max(1);
        let extra_ns = |stats: &ValueStats| stats.all.wall_ns.saturating_sub(mean_ns * stats.all.calls);
        let mut slowest: Vec<_> = self.values.iter().filter(|(_, stats)| extra_ns(stats) > 0).collect();
        slowest.sort_by_key(|(_, stats)| Reverse(extra_ns(stats)));
        slowest.truncate(count);
        slowest
    }

    /// Returns each band's calls with a value, and its other calls, from the shortest band on.
    pub fn split_bands(&self, stats: &ValueStats) -> Vec<[Band; 2]> {
        let split = |(index, all): (&i32, &Band)| {
            let own = stats.bands.0.get(index).copied().unwrap_or_default();
            [own, Band { calls: all.calls - own.calls, wall_ns: all.wall_ns - own.wall_ns }]
        };
        self.bands.0.iter().map(split).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_value_is_kept_among_any_number_of_others() {
        let mut table = ValueTable::default();
        for number in 1..=20_000 {
            table.add(&Value::Integer(number), 1_000_000, None);
            if number > 10_000 && number % 1_000 == 0 {
                table.add(&Value::Integer(0), 50_000_000, None);
            }
        }
        assert!(table.values.len() <= MAX_VALUES);
        let (value, stats) = table.slowest(1)[0];
        let calls: Vec<_> = table.split_bands(stats).iter().map(|pair| pair.map(|band| band.calls)).collect();
        assert_eq!((value, calls), (&Value::Integer(0), vec![[0, 20_000], [10, 0]]));
    }
}
