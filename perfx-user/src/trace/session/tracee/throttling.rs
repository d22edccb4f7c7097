//! Keeps a process with a helper within the guard's limits, and its coverage in step with that.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use perfx_common::ring::level;

use super::Tracee;
use crate::sys::clock::monotonic_ns;
use crate::trace::ids::FunctionId;
use crate::trace::recorder::{Recorder, RingHandle};
use crate::trace::session::coverage::FunctionCoverage;
use crate::trace::session::guard::{Activity, EventCosts};

impl Tracee<'_> {
    /// Sets the level of each function, as far as the guard's limits ask for that.
    pub(super) fn follow_limits(&mut self) -> Option<()> {
        let recorder = self.context.recorder.filter(|_| self.context.config.max_overhead.is_some())?;
        let limits = self.meter.limits();
        let now = Instant::now();
        if !self.throttle.is_due(now, limits) {
            return None;
        }
        let ring = recorder.rings.get(self.key)?;
        let events =
            ring.events.iter().take(self.context.functions.count()).map(|events| events.load(Relaxed));
        let activity =
            Activity { at: now, events: events.collect(), telemetry_ns: self.meter.cost().telemetry_ns };
        let skipped_waits = self.throttle.skips_waits;
        self.throttle.update(activity, limits, self.event_costs(recorder));
        let skips_waits = self.throttle.skips_waits;
        if skips_waits != skipped_waits {
            self.helper()?.skip_waits(skips_waits);
        }
        self.apply_levels(&ring)
    }

    pub fn is_throttled(&self) -> bool {
        self.throttle.levels.contains(&level::OFF)
    }

    /// Admits every function again, at the end of the trace.
    pub(super) fn stop_throttling(&self) {
        if let Some(ring) = self.context.recorder.and_then(|recorder| recorder.rings.get(self.key)) {
            ring.levels
                .iter()
                .take(self.throttle.levels.len())
                .for_each(|own| own.store(level::FULL, SeqCst));
        }
    }

    fn event_costs(&self, recorder: &Recorder) -> EventCosts {
        let cost = self.meter.cost();
        let recorder = recorder.costs();
        let recording_ns = if cost.hits == 0 { recorder.event_ns } else { cost.hits_ns / cost.hits as f64 };
        let trap_ns = match cost.helper_traps {
            0 => 0.0,
            traps => cost.helper_traps_ns / traps as f64,
        };
        EventCosts { recording_ns: recording_ns + recorder.replay_ns, trap_ns }
    }

    fn apply_levels(&mut self, ring: &RingHandle) -> Option<()> {
        let mut is_any_admitted_again = false;
        for (index, (&wanted, own)) in self.throttle.levels.iter().zip(&ring.levels).enumerate() {
            if own.load(Relaxed) != wanted {
                own.store(wanted, SeqCst);
            }
            let function = FunctionId::from_index(index);
            let was_off = self.coverage.functions.get(&function).is_some_and(FunctionCoverage::is_throttled);
            if was_off != (wanted == level::OFF) {
                self.coverage.set_throttled(function, !was_off, self.coverage.at(monotonic_ns()));
                is_any_admitted_again |= was_off;
            }
        }
        if is_any_admitted_again {
            self.helper()?.switch_on();
        }
        Some(())
    }
}
