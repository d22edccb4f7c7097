//! Keeps the correlator within its bound on memory.

use super::Correlator;
use crate::sys::clock::monotonic_ns;
use crate::trace::pipeline::correlate::call_telemetry::CallTelemetry;

/// The bound on the correlator's memory, in units of about 40 bytes. A bound is needed because abandoned
/// calls leave their marks behind.
pub(super) const MAX_UNITS: usize = 400_000;
pub(super) const UNITS_PER_TELEMETRY: usize = 12;
const UNITS_PER_CALL_STACK: usize = 2;

impl Correlator {
    /// Evicts the least recently used entries until the rest fit in [`MAX_UNITS`]. The calls that they
    /// belong to will not be explained.
    pub(super) fn evict_least_recently_used(&mut self) {
        let units_of =
            |telemetry: &CallTelemetry| UNITS_PER_TELEMETRY + telemetry.times.len() + telemetry.log.len();
        // Each entry is listed with its last use and its size.
        let mut entries = Vec::with_capacity(self.call_stacks.len() + self.suspended_calls.len());
        for pending in self.call_stacks.values() {
            let units: usize = pending.segments.iter().map(|segment| units_of(&segment.telemetry)).sum();
            entries.push((pending.last_used, UNITS_PER_CALL_STACK + units));
        }
        for call in self.suspended_calls.values() {
            entries.push((call.last_used, units_of(&call.details.telemetry)));
        }
        let total_units: usize = entries.iter().map(|(_, units)| units).sum();
        let Some(mut excess_units) = total_units.checked_sub(MAX_UNITS) else { return };

        self.last_eviction_ns = monotonic_ns();
        entries.sort_unstable();
        let mut last_evicted = u64::MAX;
        for (last_used, units) in entries {
            excess_units = excess_units.saturating_sub(units);
            if excess_units == 0 {
                last_evicted = last_used;
                break;
            }
        }
        self.call_stacks.retain(|_, pending| pending.last_used > last_evicted);
        self.suspended_calls.retain(|_, call| call.last_used > last_evicted);
    }
}
