//! The CPU times of one function's calls by their `--size`, from which its growth is fitted.

use std::collections::BTreeMap;

use perfx_results::analysis::live_growth;
use perfx_results::model::complexity::Point;

/// Each range of sizes keeps a random sample of this many calls.
const SAMPLE_CALLS: usize = 63;

#[derive(Clone, Copy)]
pub struct SizedCall {
    pub size: u64,
    pub cpu_ns: u64,
}

#[derive(Default)]
struct SizeRange {
    calls: u64,
    sample: Vec<SizedCall>,
}

#[derive(Default)]
pub struct TimesBySize {
    ranges: BTreeMap<u32, SizeRange>,
    /// The CPU time of the calls that have a size, without that of recursive calls.
    pub cpu_ns: u64,
    /// Why the first call that could not be added was left out.
    pub obstacle: Option<String>,
}

impl TimesBySize {
    pub fn add(&mut self, call: SizedCall, is_recursive: bool) {
        if !is_recursive {
            self.cpu_ns = self.cpu_ns.saturating_add(call.cpu_ns);
        }
        let range = self.ranges.entry(live_growth::range_of(call.size)).or_default();
        range.calls += 1;
        if range.sample.len() < SAMPLE_CALLS {
            range.sample.push(call);
        } else if let Some(replaced) = range.sample.get_mut(fastrand::u64(..range.calls) as usize) {
            *replaced = call;
        }
    }

    /// Returns a point for each range, with the median size and the median time. Those belong together as long as
    /// the time grows with the size.
    pub fn points(&self) -> Vec<Point> {
        let point = |range: &SizeRange| {
            let median = |pick: fn(&SizedCall) -> u64| {
                let mut values: Vec<u64> = range.sample.iter().map(pick).collect();
                *values.select_nth_unstable((range.sample.len() - 1) / 2).1
            };
            let size = median(|call| call.size);
            Point {
                n: size,
                size: size.try_into().ok(),
                time_ns: median(|call| call.cpu_ns) as f64,
                peak_memory_bytes: None,
                calls: Some(range.calls),
            }
        };
        self.ranges.values().map(point).collect()
    }
}
