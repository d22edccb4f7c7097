//! Reads a call's performance counters, which the kernel may have multiplexed.

use perfx_common::telemetry::marks::CounterValue;

use crate::trace::pipeline::correlate::CallTelemetry;

/// Returns whether the counter had to share the hardware with others, and so ran for only part of the time.
pub fn is_multiplexed(count: &CounterValue) -> bool {
    count.running_ns < count.enabled_ns
}

/// Returns the value of the counter in `slot`, scaled up to the whole time if it was multiplexed.
/// Returns `None` if the counter never ran, or if the call's counts are invalid.
pub fn scaled_count(telemetry: &CallTelemetry, slot: usize) -> Option<u64> {
    let count = telemetry.counts.get(slot)?;
    if telemetry.has_invalid_counts || count.running_ns == 0 {
        None
    } else if is_multiplexed(count) {
        Some((count.value as f64 * count.enabled_ns as f64 / count.running_ns as f64) as u64)
    } else {
        Some(count.value)
    }
}
