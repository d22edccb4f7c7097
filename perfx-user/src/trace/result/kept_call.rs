//! Describes a kept call with its own tree and timeline, set against a typical call.

use std::cmp::Reverse;

use perfx_results::model::Call;
use perfx_results::model::call_profile::{CallNode, CallSpan, CallTimeline, CallWait};

use super::inputs::TraceInputs;
use super::tree::{self, TreeNode};
use crate::trace::pipeline::aggregate::{KeptCall, MIN_NODE_DIVISOR};
use crate::trace::pipeline::call_logs::NodeStats;

const MAX_WAITS: usize = 32;

pub fn describe(trace: &TraceInputs, kept: &KeptCall, typical: Option<&KeptCall>) -> Call {
    let typical = typical
        .filter(|typical| typical.start_ns != kept.start_ns)
        .and_then(|typical| tree_of(trace, typical));
    let describer = TreeDescriber {
        trace,
        min_ns: kept.call.wall_ns / MIN_NODE_DIVISOR,
        has_typical: typical.is_some(),
        has_waits: kept.call.split.is_some(),
    };
    Call {
        tree: tree_of(trace, kept).iter().map(|root| describer.describe(root, typical.as_ref())).collect(),
        timeline: timeline(trace, kept),
        ..kept.call.clone()
    }
}

fn tree_of(trace: &TraceInputs, kept: &KeptCall) -> Option<TreeNode> {
    let below = tree::build(kept.log.as_ref()?.nodes().into_iter(), &trace.summary.paths, kept.path);
    let Call { wall_ns, split, .. } = &kept.call;
    let waiting_ns = split.as_ref().map_or(0, |split| wall_ns - split.cpu_ns);
    Some(TreeNode {
        function: kept.function,
        stats: NodeStats { calls: 1, wall_ns: *wall_ns, waiting_ns, ..NodeStats::default() },
        children: tree::without(below, |id| !trace.is_timed_throughout(id)),
    })
}

struct TreeDescriber<'a> {
    trace: &'a TraceInputs<'a>,
    /// A shorter node is left out.
    min_ns: u64,
    has_typical: bool,
    has_waits: bool,
}

impl TreeDescriber<'_> {
    /// `typical` is the same node in the typical call, if that has it.
    fn describe(&self, node: &TreeNode, typical: Option<&TreeNode>) -> CallNode {
        let shown = node.children.iter().filter(|child| child.stats.wall_ns >= self.min_ns.max(1));
        let children: Vec<CallNode> = shown
            .map(|child| {
                let same = typical.and_then(|typical| {
                    typical.children.iter().find(|other| other.function == child.function)
                });
                self.describe(child, same)
            })
            .collect();
        let NodeStats { calls, wall_ns, waiting_ns, .. } = node.stats;
        CallNode {
            function: self.trace.name_of(node.function).unwrap_or_default().to_owned(),
            is_own: self.trace.is_own(node.function),
            calls,
            wall_ns,
            self_ns: wall_ns.saturating_sub(children.iter().map(|child| child.wall_ns).sum()),
            waiting_ns: self.has_waits.then_some(waiting_ns),
            typical_ns: self.has_typical.then(|| typical.map_or(0, |typical| typical.stats.wall_ns)),
            children,
        }
    }
}

fn timeline(trace: &TraceInputs, kept: &KeptCall) -> Option<CallTimeline> {
    let mut waits = kept.waits.clone()?;
    waits.sort_by_key(|wait| Reverse(wait.time_ns));
    waits.truncate(MAX_WAITS);
    waits.sort_by_key(|wait| wait.start_ns);
    let symbolizer = trace.collector.symbolizer();
    let waits = waits.iter().map(|wait| CallWait {
        cause: wait.cause,
        place: symbolizer.site(wait.site).map(|site| site.place.clone()),
        start_ns: wait.start_ns.saturating_sub(kept.start_ns),
        time_ns: wait.time_ns,
    });

    let mut logged: Vec<_> = kept.log.iter().flat_map(|log| &log.spans).collect();
    logged.retain(|span| {
        trace.is_timed_throughout(span.node.1) && span.wall_ns >= kept.call.wall_ns / MIN_NODE_DIVISOR
    });
    logged.sort_by_key(|span| (span.start_ns, Reverse(span.wall_ns)));
    let mut enclosing_ends_ns: Vec<u64> = Vec::new();
    let mut spans = Vec::new();
    for span in logged {
        enclosing_ends_ns.retain(|&end_ns| end_ns > span.start_ns);
        spans.push(CallSpan {
            function: trace.name_of(span.node.1).unwrap_or_default().to_owned(),
            is_own: trace.is_own(span.node.1),
            depth: enclosing_ends_ns.len() as u32,
            start_ns: span.start_ns.saturating_sub(kept.start_ns),
            wall_ns: span.wall_ns,
        });
        enclosing_ends_ns.push(span.start_ns + span.wall_ns);
    }
    Some(CallTimeline { spans, waits: waits.collect() })
}
