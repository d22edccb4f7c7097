//! Keeps a process with a helper within the guard's limits, and its coverage in step with that.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use perfx_common::ring::level;

use super::Tracee;
use crate::sys::clock::monotonic_ns;
use crate::trace::ids::FunctionId;
use crate::trace::recorder::{Recorder, RingHandle};
use crate::trace::session::coverage::FunctionCoverage;
use crate::trace::session::guard::{Activity, EventCosts, ForkThrottle};

impl Tracee<'_> {
    /// Returns the process's ring, if the guard is on.
    fn guarded_ring(&self) -> Option<RingHandle> {
        self.context.config.max_overhead?;
        self.context.recorder?.rings.get(self.key)
    }

    /// Returns about how many events each function has had, if the guard is on.
    pub fn event_counts(&self) -> Option<Vec<u32>> {
        let ring = self.guarded_ring()?;
        Some(
            ring.events
                .iter()
                .take(self.context.functions.count())
                .map(|events| events.load(Relaxed))
                .collect(),
        )
    }

    /// Takes the `events` of a child that has exited into account for the next forks.
    pub fn add_exited_child(&mut self, child: &Self, events: &[u32]) -> Option<()> {
        let costs = child.event_costs(self.context.recorder?);
        self.fork_throttle.get_or_insert_with(|| ForkThrottle::new(Instant::now())).add_child(events, costs);
        self.limit_forks()
    }

    /// Sets the levels with which the process's forks begin.
    pub(super) fn limit_forks(&mut self) -> Option<()> {
        let throttle = self.fork_throttle.as_mut()?;
        let levels = throttle.update(Instant::now(), self.meter.limits_of_a_fork())?;
        let ring = self.context.recorder?.rings.get(self.key)?;
        ring.fork_levels.iter().zip(levels).for_each(|(own, &wanted)| own.store(wanted, Relaxed));
        Some(())
    }

    /// Reads the levels with which a forked child began, unless that has been done.
    pub(super) fn read_inherited_levels(&mut self) -> Option<()> {
        if self.throttle.has_first_levels {
            return None;
        }
        let ring = self.guarded_ring()?;
        let since = self.coverage.since?;
        self.throttle.has_first_levels = true;
        let levels = ring.levels.iter().take(self.context.functions.count());
        self.throttle.levels = levels.map(|own| own.load(Relaxed).min(level::OFF)).collect();
        for (index, &inherited) in self.throttle.levels.iter().enumerate() {
            if inherited == level::OFF {
                self.coverage.set_throttled(FunctionId::from_index(index), true, since);
            }
        }
        Some(())
    }

    /// Sets the level of each function, as far as the guard's limits ask for that.
    pub(super) fn follow_limits(&mut self) -> Option<()> {
        let recorder = self.context.recorder?;
        self.read_inherited_levels();
        let limits = self.meter.limits();
        let now = Instant::now();
        if !self.throttle.has_first_levels || !self.throttle.is_due(now, limits) {
            return None;
        }
        let ring = self.guarded_ring()?;
        let activity = Activity {
            at: now,
            events: self.event_counts()?,
            callee_events: ring.callee_events.load(Relaxed),
            telemetry_ns: self.meter.cost().telemetry_ns,
        };
        let skipped_waits = self.throttle.skips_waits;
        self.throttle.update(activity, limits, self.event_costs(recorder));
        ring.callee_doublings.store(self.throttle.callee_doublings, Relaxed);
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
