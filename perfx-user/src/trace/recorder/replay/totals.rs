//! What the replay finds beside the completed calls: the call tree's paths, the losses, and the calls that
//! did not end.

use std::collections::HashMap;

use perfx_common::calls::tree::PathNode;
use perfx_common::process::LOSS_CAUSES;

use crate::trace::ids::{FunctionId, ProcessKey};

/// Only about this many open calls are listed, of all functions together. The oldest are kept.
const MAX_LISTED_CALLS: usize = 32_768;

/// A call that was still open when its process or the trace ended.
#[derive(Clone, Copy, Debug)]
pub struct UnendedCall {
    pub function: FunctionId,
    pub process: ProcessKey,
    pub frame: u64,
    pub thread: u32,
    pub age_ns: u64,
}

/// The calls of one function that did not end.
#[derive(Clone, Copy, Debug, Default)]
pub struct UnendedCounts {
    pub open_calls: u64,
    pub cut_calls: u64,
    pub longest_cut_ns: u64,
}

#[derive(Default)]
pub struct ReplayTotals {
    pub losses: [u64; LOSS_CAUSES],
    /// The nodes of the call tree, by the ids that the calls carry.
    pub paths: HashMap<u64, PathNode>,
    pub unended: HashMap<FunctionId, UnendedCounts>,
    pub open_calls: Vec<UnendedCall>,
    /// The reader's CPU time for each event, once it has had enough of them to measure that.
    pub event_ns: Option<f64>,
}

impl ReplayTotals {
    pub fn add_losses_to(&self, losses: &mut [u64; LOSS_CAUSES]) {
        for (sum, more) in losses.iter_mut().zip(self.losses) {
            *sum = sum.saturating_add(more);
        }
    }

    pub(super) fn add_open_call(&mut self, call: UnendedCall) {
        self.unended.entry(call.function).or_default().open_calls += 1;
        self.open_calls.push(call);
        if self.open_calls.len() >= 2 * MAX_LISTED_CALLS {
            self.open_calls.sort_unstable_by_key(|call| std::cmp::Reverse(call.age_ns));
            self.open_calls.truncate(MAX_LISTED_CALLS);
        }
    }

    pub(super) fn add_cut_call(&mut self, call: UnendedCall) {
        let counts = self.unended.entry(call.function).or_default();
        counts.cut_calls += 1;
        counts.longest_cut_ns = counts.longest_cut_ns.max(call.age_ns);
    }
}
