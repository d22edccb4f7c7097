//! What the findings are drawn from.

use crate::model::Distribution;
use crate::model::breakdown::{Breakdown, Site};
use crate::model::complexity::Point;

/// A call is in the slow tail if it takes this many times the median, and also this much longer.
const TAIL_FACTOR: u64 = 3;
pub(super) const MIN_EXTRA_NS: u64 = 20_000_000;
/// It takes this many slow calls to make a tail.
pub(super) const MIN_TAIL_CALLS: u64 = 3;

/// Returns the wall time from which a call is in the slow tail.
///
/// If most of the tail's time is in calls that are much slower still, the tail is only those. A few lesser outliers
/// would otherwise blur its figures.
pub fn tail_threshold_ns(wall: &Distribution) -> u64 {
    let lowest_ns = wall.median.saturating_mul(TAIL_FACTOR).max(wall.median.saturating_add(MIN_EXTRA_NS));
    let buckets = wall.histogram.values.iter().zip(&wall.histogram.counts);
    let tail: Vec<(u64, u64)> =
        buckets.filter(|(value, _)| **value >= lowest_ns).map(|(&value, &calls)| (value, calls)).collect();
    let mut left_ns = tail.iter().map(|&(value, calls)| value as f64 * calls as f64).sum::<f64>() / 2.0;
    let mut slower_calls = 0;
    for &(value, calls) in tail.iter().rev() {
        left_ns -= value as f64 * calls as f64;
        slower_calls += calls;
        if left_ns <= 0.0 && slower_calls >= MIN_TAIL_CALLS {
            return lowest_ns.max(value / TAIL_FACTOR);
        }
    }
    lowest_ns
}

#[derive(Default)]
pub struct Evidence<'a> {
    pub calls: Vec<Calls<'a>>,
    pub open_calls: Vec<OpenCall<'a>>,
    pub stalls: Vec<Stalls<'a>>,
    pub values: Vec<CallsOfValue<'a>>,
    pub sized_calls: Vec<SizedCalls<'a>>,
    pub memory_peaks: Vec<MemoryPeak<'a>>,
}

/// Whose calls something is about.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub function: &'a str,
    /// What one call is, if the function is an entry point.
    pub unit_of_work: Option<&'a str>,
    pub group: Option<&'a str>,
    /// Whether the group is estimated from stacks.
    pub is_estimate: bool,
}

impl Subject<'_> {
    pub(super) fn noun(&self) -> &str {
        self.unit_of_work.unwrap_or("call")
    }

    /// Returns whether the function is the top-level code of a script.
    pub(super) fn is_script(&self) -> bool {
        self.function.ends_with(".<module>")
    }
}

/// The completed calls of one group, or of a function that has no groups. The breakdowns cover only the calls of
/// which anything is known, and leave out warm-up.
pub struct Calls<'a> {
    pub subject: Subject<'a>,
    pub wall: Distribution,
    /// The median of the function's calls outside this group, if it has any.
    pub others_median_ns: Option<u64>,
    pub all: Breakdown<'a>,
    /// The calls from [`tail_threshold_ns`] on, and those below it.
    pub slow: Breakdown<'a>,
    pub typical: Breakdown<'a>,
    /// The number of warm-up calls from that threshold on.
    pub slow_warm_up_calls: u64,
    /// Whether the breakdowns rest only on stacks that perfx has sampled from outside.
    pub is_sampled: bool,
}

/// A call that has not ended.
pub struct OpenCall<'a> {
    pub subject: Subject<'a>,
    /// The view or the task's function that the call is in.
    pub view: Option<&'a str>,
    pub age_ns: u64,
    /// Whether the call's start was not seen, so that it is older than `age_ns`.
    pub is_older: bool,
    /// The median of the function's completed calls, and the greater of their 99th percentile and the third slowest.
    pub usual_ns: Option<[u64; 2]>,
    /// Where the call has been.
    pub time: Breakdown<'a>,
    /// Where the call is now. The wall time is for how long it has been there.
    pub now: Breakdown<'a>,
}

/// The stalls of event loops in one function. The breakdown counts each as a call.
pub struct Stalls<'a> {
    pub time: Breakdown<'a>,
    pub longest_ns: u64,
}

/// A number of calls, and their total wall time.
#[derive(Clone, Copy, Default)]
pub struct Band {
    pub calls: u64,
    pub wall_ns: u64,
}

impl Band {
    pub fn add(&mut self, wall_ns: u64) {
        self.calls += 1;
        self.wall_ns = self.wall_ns.saturating_add(wall_ns);
    }
}

/// The calls of one function in which an expression had one value.
pub struct CallsOfValue<'a> {
    pub subject: Subject<'a>,
    pub expression: &'a str,
    /// The value, as a summary writes it.
    pub value: String,
    /// The key of the value's group, if it has one.
    pub group: Option<String>,
    /// The number of values that the expression has had.
    pub value_count: u64,
    /// The calls with the value and those without it, in bands of about equal wall time. The shortest come first.
    pub bands: Vec<[Band; 2]>,
    /// The value's calls that are long enough to be slow.
    pub long_calls: Breakdown<'a>,
}

/// The calls of one function that have a `--size`.
pub struct SizedCalls<'a> {
    pub subject: Subject<'a>,
    pub expression: &'a str,
    /// The CPU time at each size, in rising order.
    pub points: Vec<Point>,
    /// The CPU time of all these calls.
    pub cpu_ns: u64,
    /// The time of the function's explained calls.
    pub time: Breakdown<'a>,
}

/// The calls of one subject that have grown their process at one culprit. The sizes are estimates.
pub struct MemoryPeak<'a> {
    pub subject: Subject<'a>,
    pub calls: u64,
    /// The time at stake in all those calls.
    pub time_ns: u64,
    /// The most that one call held at once, and the sites at which that was faulted in.
    pub bytes: u64,
    pub bytes_by_site: Vec<(&'a Site, f64)>,
    /// Whether the calls were suspended, so that the size may be that of several of them together.
    pub may_overlap: bool,
}
