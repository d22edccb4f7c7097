//! A call of a coroutine or a generator, between two of its steps.
//!
//! The time at an `await` has two parts: the awaited thing is not ready, and then the call waits for its event
//! loop. Nothing reports the moment between them. It cannot lie before the loop last slept, or before perfx last saw
//! that the thing was not ready, so the time since then counts as waiting for the loop. Only a timer's moment is known exactly.

use perfx_common::calls::CallEvent;
use perfx_common::telemetry::Cause;

use super::call_telemetry::{CallDetails, CallTelemetry};
use super::mark_log::LoggedWait;
use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::pipeline::symbolize::SiteId;

/// Identifies one call in a trace.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallKey {
    pub process: ProcessKey,
    pub function: FunctionId,
    pub start_ns: u64,
}

impl CallKey {
    pub fn of(call: &CallEvent) -> Self {
        Self {
            process: ProcessKey(call.process),
            function: FunctionId(call.function),
            start_ns: call.start_ns,
        }
    }
}

#[derive(Default)]
pub struct SuspendedCall {
    /// The sums of the steps so far.
    pub details: CallDetails,
    /// The time at which the call reached an `await`, and the site of that `await`. This is `None` at a
    /// `yield`.
    pub awaiting: Option<(u64, SiteId)>,
    /// The latest two times at which what the call awaits was not ready. The later one may already belong to its
    /// next `await`.
    pub unready_ns: [u64; 2],
    /// When the timer expires, if the call is known to await one.
    pub timer_ns: Option<u64>,
    /// The value of `Correlator::records` when this entry was last used, for eviction.
    pub last_used: u64,
}

impl SuspendedCall {
    /// Adds a step, and the time for which the call was awaiting before it. `loop_woke_ns` is when the thread's
    /// event loop last slept, or `None` if the thread is not known to run one.
    pub fn add_step(&mut self, start_ns: u64, end_ns: u64, step: &CallTelemetry, loop_woke_ns: Option<u64>) {
        let details = &mut self.details;
        if let Some((suspended_ns, site)) = self.awaiting.take() {
            let bounds = loop_woke_ns.into_iter().chain(self.unready_ns).filter(|&at_ns| at_ns <= start_ns);
            let ready_ns = match self.timer_ns.take() {
                _ if loop_woke_ns.is_none() => start_ns,
                Some(timer_ns) if timer_ns <= start_ns => timer_ns,
                _ => bounds.fold(suspended_ns, u64::max),
            };
            details.lacks_loop_wait |= loop_woke_ns.is_none();
            for (cause, from_ns, to_ns) in
                [(Cause::Suspended, suspended_ns, ready_ns), (Cause::EventLoop, ready_ns, start_ns)]
            {
                if let time_ns @ 1.. = to_ns.saturating_sub(from_ns) {
                    details.telemetry.times.add(cause, site, time_ns);
                    details.telemetry.log.add_wait(LoggedWait { start_ns: from_ns, time_ns, cause, site });
                }
            }
        }
        details.telemetry.merge(step);
        details.longest_step_ns = details.longest_step_ns.max(end_ns.saturating_sub(start_ns));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the awaited time and the wait for the loop of a call that was suspended from 100 to 200.
    fn split(loop_woke_ns: Option<u64>, unready_ns: [u64; 2]) -> [u64; 2] {
        let mut call = SuspendedCall {
            awaiting: Some((100, SiteId::default())),
            unready_ns,
            ..SuspendedCall::default()
        };
        call.add_step(200, 210, &CallTelemetry::default(), loop_woke_ns);
        [Cause::Suspended, Cause::EventLoop].map(|cause| call.details.telemetry.times.time_ns(&[cause]))
    }

    #[test]
    fn the_wait_for_the_loop_begins_when_the_awaited_thing_was_last_known_not_to_be_ready() {
        assert_eq!(split(Some(195), [0; 2]), [95, 5]);
        assert_eq!(split(Some(50), [0; 2]), [0, 100]);
        assert_eq!(split(Some(50), [180, 230]), [80, 20]);
        assert_eq!(split(None, [0; 2]), [100, 0]);
    }
}
