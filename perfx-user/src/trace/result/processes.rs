//! Builds the figures that belong to each traced process, and to none of its calls.

use std::time::Duration;

use perfx_results::model::Measured;
use perfx_results::model::explanation::{CpuQuota, ProcessFigures};

use crate::process::ResourceUsage;
use crate::trace::session::{SessionSummary, UsageReadings};

/// The kernel counts CPU time in ticks, so a shorter span gives no useful percentage.
const MIN_SPAN: Duration = Duration::from_millis(10);
const TOO_BRIEF: &str = "it was seen for too short a time";

/// The processes that were still running at the end come first.
pub fn figures(summary: &SessionSummary) -> Vec<ProcessFigures> {
    let mut processes: Vec<ProcessFigures> =
        summary.stats.usage_readings.iter().map(|span| of_one(summary, span)).collect();
    processes.sort_by_key(|process| (!process.read_at_end, process.pid));
    processes
}

fn of_one(
    summary: &SessionSummary,
    UsageReadings { pid, first, last, is_to_the_end }: &UsageReadings,
) -> ProcessFigures {
    let span = last.at - first.at;
    let cpu_percent = if span >= MIN_SPAN {
        Measured::Value(100.0 * last.cpu.saturating_sub(first.cpu).div_duration_f64(span))
    } else {
        Measured::unavailable(TOO_BRIEF)
    };
    let [load_at_start, load_at_end] = &summary.load;
    let busy_share = load_at_end.busy_since(load_at_start, &last.affinity);
    ProcessFigures {
        pid: (*pid).into(),
        span_ns: span.as_nanos() as u64,
        read_at_end: *is_to_the_end,
        cpu_percent,
        rss_bytes: last.resident_bytes,
        peak_rss_bytes: last.peak_resident_bytes,
        threads: last.threads,
        affinity: last.affinity.clone(),
        affinity_busy_percent: Measured::or_because(busy_share.map(|share| 100.0 * share), TOO_BRIEF),
        cpu_quota: cpu_quota(first, last),
    }
}

fn cpu_quota(first: &ResourceUsage, last: &ResourceUsage) -> Option<Measured<CpuQuota>> {
    if last.is_quota_hidden {
        return Some(Measured::unavailable(
            "its cgroup, or one above it, is outside perfx's cgroup namespace or is not mounted there",
        ));
    }
    let before = first.quota?;
    let now = last.quota?;
    Some(Measured::Value(CpuQuota {
        cpus: now.cpus,
        throttled_periods: now.throttled_periods.saturating_sub(before.throttled_periods),
        throttled_ns: now.throttled_ns.saturating_sub(before.throttled_ns),
    }))
}
