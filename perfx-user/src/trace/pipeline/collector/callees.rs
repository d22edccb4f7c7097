//! Handles the end of a callee's call.

use perfx_common::calls::CallEvent;

use super::Collector;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::attribution::times_of;

impl Collector {
    pub(super) fn handle_callee(&mut self, event: &CallEvent) {
        self.logs.add(event, None);
        let callee = self.aggregates.callees.get(FunctionId(event.function));
        if !self.is_plain_script() || callee.is_none_or(|callee| callee.own_calls.is_none()) {
            self.correlator.finish_callee(event);
            return self.aggregates.add_callee(event, None);
        }
        // The correlator keeps no earlier steps of a callee, so only its samples can explain one that had some.
        let is_explained = self.metrics.availability.explanations.is_ok() && event.since_ns == event.start_ns;
        let details = if is_explained {
            self.correlator.finish_call(event, |_| ())
        } else {
            self.correlator.finish_callee(event);
            None
        };
        let sampled = self.inspector.take(event, None, &mut self.correlator);
        let samples = sampled.as_ref().map(|sampled| &sampled.samples);
        let times = times_of(event, details.as_ref(), samples, false, &self.correlator.symbolizer);
        self.aggregates.add_callee(event, times.as_deref());
    }
}
