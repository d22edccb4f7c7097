//! Logs the calls that run inside each traced call, so that a call which turns out to be slow has its own tree.

use std::cmp::Reverse;

use perfx_common::calls::{CallEvent, flag};

use super::fast_map::FastMap;
use crate::trace::ids::FunctionId;

/// A log is summed up when it has this many spans, and then keeps only the longest.
const MAX_SPANS: usize = 256;
const KEPT_SPANS: usize = 64;
/// A log's sums have room for this many nodes, and for as many again whose calls are long.
const MAX_NODES: usize = 2_048;
const LONG_SPAN_NS: u64 = 1_000_000;
/// The bound on the spans and the nodes of all logs. It is needed because a call that is lost leaves its log behind.
const MAX_ENTRIES: usize = 131_072;
const SPANS_PER_CHECK: u64 = 16_384;

/// A node of the call tree: the id of a path, and a function on it.
pub type NodeKey = (u64, FunctionId);

/// The calls of one function at one position in the call tree.
#[derive(Clone, Copy, Default)]
pub struct NodeStats {
    pub calls: u64,
    pub errors: u64,
    pub wall_ns: u64,
    pub self_ns: u64,
    /// The part of the wall time that was spent off the CPU or suspended.
    pub waiting_ns: u64,
}

impl NodeStats {
    pub fn of(call: &CallEvent) -> Self {
        // The outermost call already includes the time of a recursive one.
        let unless_recursive = |time_ns| if call.has(flag::RECURSIVE) { 0 } else { time_ns };
        Self {
            calls: 1,
            errors: call.has(flag::RAISED).into(),
            wall_ns: unless_recursive(call.wall_ns),
            self_ns: call.self_ns,
            waiting_ns: unless_recursive(call.wall_ns - call.cpu_ns()),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.wall_ns = self.wall_ns.saturating_add(other.wall_ns);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        self.waiting_ns = self.waiting_ns.saturating_add(other.waiting_ns);
    }
}

#[derive(Clone, Copy)]
pub struct Span {
    pub node: NodeKey,
    pub start_ns: u64,
    pub wall_ns: u64,
    /// This is empty once it has been added to the log's sums.
    stats: NodeStats,
}

/// The calls inside one traced call.
#[derive(Clone, Default)]
pub struct CallLog {
    pub spans: Vec<Span>,
    sums: FastMap<NodeKey, NodeStats>,
    /// When the latest of the calls ended.
    updated_ns: u64,
}

impl CallLog {
    fn add(&mut self, span: Span) {
        self.spans.push(span);
        if self.spans.len() >= MAX_SPANS {
            self.sum_up();
            self.spans.select_nth_unstable_by_key(KEPT_SPANS, |span| Reverse(span.wall_ns));
            self.spans.truncate(KEPT_SPANS);
        }
    }

    fn add_to_sums(&mut self, node: NodeKey, stats: &NodeStats) {
        let room = if stats.wall_ns >= LONG_SPAN_NS { 2 * MAX_NODES } else { MAX_NODES };
        if self.sums.len() < room || self.sums.contains_key(&node) {
            self.sums.entry(node).or_default().add(stats);
        }
    }

    fn sum_up(&mut self) {
        for index in 0..self.spans.len() {
            let stats = std::mem::take(&mut self.spans[index].stats);
            self.add_to_sums(self.spans[index].node, &stats);
        }
    }

    pub fn nodes(&self) -> FastMap<NodeKey, NodeStats> {
        let mut all = self.clone();
        all.sum_up();
        all.sums
    }

    /// Returns a copy that is small enough to keep for the rest of the trace. It lacks the nodes that take less
    /// than `min_ns`.
    pub fn pruned(&self, min_ns: u64) -> Self {
        let mut sums = self.nodes();
        sums.retain(|_, stats| stats.wall_ns >= min_ns || stats.wall_ns == 0);
        let mut spans: Vec<Span> =
            self.spans.iter().map(|&span| Span { stats: NodeStats::default(), ..span }).collect();
        spans.sort_unstable_by_key(|span| Reverse(span.wall_ns));
        spans.truncate(KEPT_SPANS);
        Self { spans: spans.as_slice().into(), sums: sums.into_iter().collect(), updated_ns: self.updated_ns }
    }
}

/// The logs of the traced calls in progress, by their process and their start.
#[derive(Default)]
pub struct CallLogs {
    logs: FastMap<(u64, u64), CallLog>,
    spans_added: u64,
    /// A call that began by this time may have lost its log.
    evicted_until_ns: u64,
}

impl CallLogs {
    /// Adds a call to the log of the traced call around it. `inner` is its own log, if it is traced too.
    pub fn add(&mut self, call: &CallEvent, inner: Option<&CallLog>) {
        if call.owner_start_ns == 0 || call.has(flag::OFF_TREE) {
            return;
        }
        self.spans_added += 1;
        if self.spans_added.is_multiple_of(SPANS_PER_CHECK) {
            self.evict();
        }
        let new = || CallLog { spans: Vec::with_capacity(KEPT_SPANS / 2), ..CallLog::default() };
        let log = self.logs.entry((call.process, call.owner_start_ns)).or_insert_with(new);
        if let Some(inner) = inner {
            inner.sums.iter().for_each(|(&node, stats)| log.add_to_sums(node, stats));
            inner.spans.iter().for_each(|&span| log.add(span));
        }
        let node = (call.path, FunctionId(call.function));
        log.add(Span { node, start_ns: call.start_ns, wall_ns: call.wall_ns, stats: NodeStats::of(call) });
        log.updated_ns = call.start_ns + call.wall_ns;
    }

    /// Removes the log of a traced call that has ended. Returns `None` if it may have been evicted.
    pub fn take(&mut self, call: &CallEvent) -> Option<CallLog> {
        let log = self.logs.remove(&(call.process, call.start_ns)).unwrap_or_default();
        (call.start_ns > self.evicted_until_ns).then_some(log)
    }

    /// Evicts the half of the logs that were updated longest ago, if there are too many entries.
    fn evict(&mut self) {
        if self.logs.values().map(|log| log.spans.capacity() + log.sums.len()).sum::<usize>() <= MAX_ENTRIES {
            return;
        }
        let mut updates: Vec<u64> = self.logs.values().map(|log| log.updated_ns).collect();
        let middle = updates.len() / 2;
        self.evicted_until_ns = *updates.select_nth_unstable(middle).1;
        self.logs.retain(|_, log| log.updated_ns > self.evicted_until_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inner(owner_start_ns: u64, start_ns: u64, wall_ns: u64) -> CallEvent {
        CallEvent { owner_start_ns, start_ns, wall_ns, path: 5, function: 9, ..CallEvent::default() }
    }

    #[test]
    fn a_log_has_exact_sums_and_its_longest_span_however_many_calls_it_has() {
        let mut logs = CallLogs::default();
        (0..10_000).for_each(|index| logs.add(&inner(1, 2 + index, if index == 3 { 500 } else { 1 }), None));
        logs.add(&inner(7, 8, 1), None);
        let log = logs.take(&CallEvent { start_ns: 1, ..CallEvent::default() }).unwrap().pruned(1);
        let node = log.nodes()[&(5, FunctionId(9))];
        assert_eq!((node.calls, node.wall_ns, log.spans[0].start_ns), (10_000, 10_499, 5));
    }

    #[test]
    fn the_logs_of_lost_calls_take_bounded_room_and_an_evicted_log_gives_no_tree() {
        let mut logs = CallLogs::default();
        (1..100_000).for_each(|owner| logs.add(&inner(owner, owner, 1), None));
        assert!(logs.logs.len() < 2 * SPANS_PER_CHECK as usize);
        assert!(logs.take(&CallEvent { start_ns: 1, ..CallEvent::default() }).is_none());
    }
}
