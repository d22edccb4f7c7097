//! A shortcut past the correlator for *uneventful* calls, which run in one step, with no mark and no wait.
//! Most short calls are uneventful, and their own record says all that there is to know of them.

use perfx_common::calls::{CallEvent, flag};

use super::call_telemetry::CallDetails;
use super::correlator::{Interval, StepInterval};
use crate::trace::ids::FunctionId;

pub fn is_uneventful(call: &CallEvent) -> bool {
    let has_one_step = call.since_ns == call.start_ns && call.since_ns != 0;
    let has_waited = call.runqueue_ns > 0 || call.blocked_ns > 0 || call.suspended_ns > 0;
    call.marks == 0 && has_one_step && !has_waited && !call.has(flag::WALL_TIME_ONLY)
}

#[derive(Default)]
pub struct UneventfulCalls {
    /// All the calls share these details, which are too large to build for each. The telemetry stays empty.
    details: CallDetails,
}

impl UneventfulCalls {
    /// Does for an uneventful call what [`super::Correlator::finish_call`] does for any call.
    pub fn finish_call(&mut self, call: &CallEvent, on_interval: impl FnOnce(Interval)) {
        on_interval(Interval::Step(StepInterval {
            function: FunctionId(call.function),
            start_ns: call.start_ns,
            wall_ns: call.wall_ns,
            times: &self.details.telemetry.times,
        }));
        self.details.longest_step_ns = call.wall_ns;
    }

    /// Returns the details of the call that was finished last.
    pub fn details_mut(&mut self) -> &mut CallDetails {
        &mut self.details
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::pipeline::correlate::Correlator;
    use crate::trace::pipeline::symbolize::Symbolizer;
    use crate::trace::registry::Registry;

    fn call() -> CallEvent {
        CallEvent { start_ns: 10, since_ns: 10, wall_ns: 500, function: 3, ..CallEvent::default() }
    }

    #[test]
    fn the_shortcut_gives_what_the_correlator_gives() {
        let mut steps = Vec::new();
        let mut add_step = |interval: Interval| {
            if let Interval::Step(step) = interval {
                steps.push((step.function, step.start_ns, step.wall_ns, step.times.len()));
            }
        };
        let mut correlator = Correlator::new(Symbolizer::new(Registry::default()));
        let expected = correlator.finish_call(&call(), &mut add_step).unwrap();
        let mut shortcut = UneventfulCalls::default();
        shortcut.finish_call(&call(), &mut add_step);
        let found = shortcut.details_mut();
        assert_eq!(format!("{:?}", found.telemetry), format!("{:?}", expected.telemetry));
        assert_eq!(found.longest_step_ns, expected.longest_step_ns);
        assert_eq!(steps, [(FunctionId(3), 10, 500, 0); 2]);
    }

    #[test]
    fn a_call_with_a_mark_a_wait_or_an_earlier_step_is_not_uneventful() {
        assert!(is_uneventful(&call()));
        for eventful in [
            CallEvent { marks: 1, ..call() },
            CallEvent { runqueue_ns: 1, ..call() },
            CallEvent { blocked_ns: 1, ..call() },
            CallEvent { suspended_ns: 1, ..call() },
            CallEvent { since_ns: 20, ..call() },
            CallEvent { since_ns: 0, start_ns: 0, ..call() },
            CallEvent { flags: flag::WALL_TIME_ONLY, ..call() },
        ] {
            assert!(!is_uneventful(&eventful), "{eventful:?}");
        }
    }
}
