//! Builds the result's account of what the probes cost, and of what they missed.

use std::collections::BTreeMap;

use perfx_common::process::{Loss, Trap};
use perfx_results::model::{CopyPenalty, Lost, Measured, Overhead};

use super::inputs::TraceInputs;
use crate::trace::session::SessionSummary;

pub fn overhead(trace: &TraceInputs) -> Overhead {
    let SessionSummary { stats, costs, duration_ns, .. } = trace.summary;
    let cost = &stats.cost;
    // Without any hit there is no average, so the calibrated cost of the engine's usual trap is given.
    let hit_ns = if cost.hits > 0 {
        (cost.hits_ns + cost.helper_traps_ns) / cost.hits as f64
    } else if let Some(recorder) = trace.summary.recorder_costs {
        recorder.event_ns
    } else if costs.watchpoints.is_some() {
        costs.trap_ns[Trap::Watchpoint as usize]
    } else {
        costs.trap_ns[Trap::Emulated as usize]
    };
    Overhead {
        hits: cost.hits,
        cost_per_call_ns: (2.0 * hit_ns) as u64,
        percent: 100.0 * cost.total_ns / (*duration_ns).max(1) as f64,
        budget_percent: trace.budget.map(|share| 100.0 * share),
        gaps: stats.gaps + stats.functions.values().map(|function| function.throttlings).sum::<u64>(),
        copy_penalty: copy_penalty(trace.summary),
    }
}

/// Returns `None` unless the trace used watchpoints.
fn copy_penalty(summary: &SessionSummary) -> Option<CopyPenalty> {
    let calibration = summary.costs.watchpoints?;
    let cost = &summary.stats.cost;
    let exposure = if cost.samples > 0 {
        Measured::Value(cost.copy_samples as f64 / cost.samples as f64)
    } else if calibration.slows_copies {
        Measured::unavailable("no sample found the target running")
    } else {
        Measured::unavailable("this CPU has no copy penalty")
    };
    Some(CopyPenalty { factor: calibration.copy_factor, exposure, samples: cost.samples })
}

pub fn losses(summary: &SessionSummary) -> Lost {
    let counted = |cause: Loss| summary.lost[cause as usize];
    Lost {
        ring_buffer_full: counted(Loss::RingBufferFull),
        table_full: counted(Loss::TableFull),
        start_not_seen: counted(Loss::StartNotSeen),
        end_not_seen: counted(Loss::EndNotSeen) + summary.stats.ended_unseen,
        cut_by_gap: summary.stats.functions.values().map(|coverage_stats| coverage_stats.cut_calls).sum(),
        unexpected_state: counted(Loss::UnexpectedState),
        unhandled_hits: summary.unhandled_hits,
        other: BTreeMap::new(),
    }
}
