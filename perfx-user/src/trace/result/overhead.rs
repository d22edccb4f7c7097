//! Builds the result's account of what the probes cost, and of what they missed.

use std::collections::BTreeMap;

use perfx_common::process::{Loss, Trap};
use perfx_results::model::{CopyPenalty, Lost, Measured, Overhead};

use super::inputs::TraceInputs;
use crate::trace::session::stats::Summary;

pub fn overhead(trace: &TraceInputs) -> Overhead {
    let Summary { tally, prices, duration_ns, .. } = trace.summary;
    let cost = &tally.cost;
    // Without any hit there is no average, so the calibrated cost of the engine's usual trap is given.
    let hit_ns = if cost.hits > 0 {
        cost.hits_ns / cost.hits as f64
    } else if prices.watchpoints.is_some() {
        prices.trap_ns[Trap::Watchpoint as usize]
    } else {
        prices.trap_ns[Trap::Emulated as usize]
    };
    Overhead {
        hits: cost.hits,
        cost_per_call_ns: (2.0 * hit_ns) as u64,
        percent: 100.0 * cost.total_ns / (*duration_ns).max(1) as f64,
        budget_percent: trace.budget.map(|share| 100.0 * share),
        gaps: tally.gaps,
        copy_penalty: copy_penalty(trace.summary),
    }
}

/// Returns `None` unless the trace used watchpoints.
fn copy_penalty(summary: &Summary) -> Option<CopyPenalty> {
    let calibration = summary.prices.watchpoints?;
    let cost = &summary.tally.cost;
    let exposure = if cost.samples > 0 {
        Measured::Value(cost.copy_samples as f64 / cost.samples as f64)
    } else if calibration.has_copy_penalty() {
        Measured::unavailable("no sample found the target running")
    } else {
        Measured::unavailable("this CPU has no copy penalty")
    };
    Some(CopyPenalty { factor: calibration.copy_factor, exposure, samples: cost.samples })
}

pub fn losses(summary: &Summary) -> Lost {
    let counted_by_the_kernel = |cause: Loss| summary.lost[cause as usize];
    Lost {
        ring_buffer_full: counted_by_the_kernel(Loss::RingBufferFull),
        table_full: counted_by_the_kernel(Loss::TableFull),
        start_not_seen: counted_by_the_kernel(Loss::StartNotSeen),
        end_not_seen: counted_by_the_kernel(Loss::EndNotSeen) + summary.tally.ended_unseen,
        cut_by_gap: summary.tally.histories.values().map(|history| history.cut_calls).sum(),
        unexpected_state: counted_by_the_kernel(Loss::UnexpectedState),
        unhandled_hits: summary.unhandled_hits,
        other: BTreeMap::new(),
    }
}
