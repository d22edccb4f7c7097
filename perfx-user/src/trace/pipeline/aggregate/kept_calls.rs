//! The calls that are kept in full for the result: the slowest, and a typical one to set them against.

use perfx_results::analysis::histogram::Accumulator;
use perfx_results::model::Call;

use crate::trace::ids::FunctionId;
use crate::trace::pipeline::call_logs::CallLog;
use crate::trace::pipeline::completed_call::CompletedCall;
use crate::trace::pipeline::correlate::LoggedWait;

/// A kept call's tree leaves out the nodes that have less than one part in this many of its time.
pub const MIN_NODE_DIVISOR: u64 = 100;

pub struct KeptCall {
    /// The call without its tree and its timeline, which can be made only when the trace is over.
    pub call: Call,
    pub function: FunctionId,
    pub path: u64,
    pub start_ns: u64,
    /// This is `None` unless callees are timed.
    pub log: Option<CallLog>,
    /// This is `None` if the call gets no timeline.
    pub waits: Option<Vec<LoggedWait>>,
}

impl KeptCall {
    fn of(completed: &CompletedCall) -> Self {
        let event = completed.event;
        let mut call = completed.describe();
        let is_in_full = completed.log.is_some() || completed.shown_group().is_some();
        if let Some(times) = completed.times.filter(|_| is_in_full) {
            call.lines = times.breakdown(completed.symbolizer, 1, event.wall_ns).main_lines();
        }
        Self {
            call,
            function: FunctionId(event.function),
            path: event.path,
            start_ns: event.start_ns,
            log: completed.log.map(|log| log.pruned(event.wall_ns / MIN_NODE_DIVISOR)),
            waits: is_in_full.then(|| completed.waits()),
        }
    }
}

/// The slowest `N` calls, the slowest first.
#[derive(Default)]
pub struct SlowestCalls<const N: usize>(pub Vec<KeptCall>);

impl<const N: usize> SlowestCalls<N> {
    #[inline]
    pub fn add(&mut self, call: &CompletedCall) {
        if self.0.get(N - 1).is_none_or(|last| call.event.wall_ns > last.call.wall_ns) {
            self.insert(call);
        }
    }

    #[cold]
    fn insert(&mut self, call: &CompletedCall) {
        self.0.truncate(N - 1);
        let rank = self.0.partition_point(|slow| slow.call.wall_ns >= call.event.wall_ns);
        self.0.insert(rank, KeptCall::of(call));
    }
}

/// The median of a growing number of values. It is computed again only once that number has grown a little.
#[derive(Default)]
pub struct RunningMedian {
    median: u64,
    next_count: u64,
}

impl RunningMedian {
    pub fn of(&mut self, values: &Accumulator, count: u64) -> u64 {
        if count >= self.next_count {
            self.median = values.percentile(0.5).unwrap_or(0);
            self.next_count = count + count / 16 + 1;
        }
        self.median
    }
}

/// A call whose wall time is near the median.
#[derive(Default)]
pub struct TypicalCall(pub Option<Box<KeptCall>>);

impl TypicalCall {
    pub fn add(&mut self, call: &CompletedCall, median_ns: u64) {
        let is_nearer = |kept: &KeptCall| {
            let distance_ns = kept.call.wall_ns.abs_diff(median_ns);
            distance_ns > median_ns / 50 && call.event.wall_ns.abs_diff(median_ns) < distance_ns
        };
        if self.0.as_deref().is_none_or(is_nearer) {
            self.0 = Some(Box::new(KeptCall::of(call)));
        }
    }
}
