//! Chooses the calls that become spans, and queues them for the collector.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use perfx_results::error::Result;
use perfx_results::model::Warning;

use super::endpoint::Endpoint;
use super::queue::{SpanCounts, SpanQueue};
use super::span;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::CompletedCall;
use crate::trace::pipeline::aggregate::SlowCallDetector;
use crate::trace::registry::Registry;
use crate::trace::session::{Exposure, SharedStatus};

pub struct SpanExporter {
    queue: SpanQueue,
    registry: Registry,
    status: SharedStatus,
    /// A detector for each function. This is `None` if `--slower-than` decides which calls are slow.
    detectors: Option<HashMap<FunctionId, SlowCallDetector>>,
    /// Whether spans carry the values that the user has asked for.
    exports_values: bool,
    has_warned: bool,
}

impl SpanExporter {
    pub fn start(
        endpoint: Endpoint,
        registry: Registry,
        status: SharedStatus,
        slower_than: Option<Duration>,
        exports_values: bool,
    ) -> Result<Self> {
        let detectors = slower_than.is_none().then(HashMap::new);
        Ok(Self {
            queue: SpanQueue::start(endpoint)?,
            registry,
            status,
            detectors,
            exports_values,
            has_warned: false,
        })
    }

    pub fn counts(&self) -> Arc<SpanCounts> {
        self.queue.counts()
    }

    /// Exports the call if it is slow.
    pub fn add(&mut self, call: &CompletedCall) {
        if !self.should_export(call) {
            return;
        }
        self.queue.offer(|| {
            let function = self.registry.lock().functions.get(FunctionId(call.event.function)).clone();
            let exposure = self.status.latest().exposure(FunctionId(call.event.function), true);
            let mut span = span::from_call(call, &function, exposure.map(Exposure::cpu_coverage));
            if self.exports_values {
                span.attributes.extend(span::values_of(call));
            }
            span
        });
    }

    /// Returns whether the call is slow enough to export. Without `--slower-than`, each call is judged
    /// against the function's earlier calls, and every call is exported until there are enough to judge by.
    fn should_export(&mut self, call: &CompletedCall) -> bool {
        let Some(detectors) = &mut self.detectors else { return call.is_slow };
        let detector = detectors.entry(FunctionId(call.event.function)).or_default();
        detector.add(call.event.wall_ns) || detector.has_too_few_calls()
    }

    /// Returns a warning the first time that spans have failed to reach the collector, and `None` ever after.
    pub fn take_first_warning(&mut self) -> Option<String> {
        if self.has_warned {
            return None;
        }
        let warning = self.queue.warning();
        self.has_warned = warning.is_some();
        warning
    }

    /// Sends the remaining spans. Returns a warning for the result if any span was dropped.
    pub fn shut_down(self) -> Option<Warning> {
        self.queue.shut_down()
    }
}
