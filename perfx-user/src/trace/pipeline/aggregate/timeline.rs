//! Keeps the latest calls and waits, for the result's timeline.

use std::collections::VecDeque;

use perfx_common::calls::{CallEvent, flag};
use perfx_common::telemetry::Cause;
use perfx_results::model::timeline::{Span, Timeline, Wait};

use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::pipeline::correlate::WaitInterval;
use crate::trace::pipeline::symbolize::{SiteId, Symbolizer};
use crate::trace::registry::RegistryState;

enum EventKind {
    Call { function: FunctionId, error: bool, was_suspended: bool },
    Wait(Cause, SiteId),
}

struct TimelineEvent {
    process: ProcessKey,
    thread: u32,
    start_ns: u64,
    time_ns: u64,
    kind: EventKind,
}

#[derive(Default)]
pub struct RecentEvents {
    /// How many calls and waits are kept, counted together.
    capacity: usize,
    events: VecDeque<TimelineEvent>,
    /// How many calls have been pushed out by later events.
    omitted_calls: u64,
}

impl RecentEvents {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    fn push(&mut self, event: TimelineEvent) {
        if self.events.len() >= self.capacity
            && let Some(oldest) = self.events.pop_front()
        {
            self.omitted_calls += u64::from(matches!(oldest.kind, EventKind::Call { .. }));
        }
        self.events.push_back(event);
    }

    pub fn add_call(&mut self, call: &CallEvent) {
        let was_suspended = call.suspended_ns > 0 || call.has(flag::WALL_TIME_ONLY);
        let kind = EventKind::Call {
            function: FunctionId(call.function),
            error: call.has(flag::RAISED),
            was_suspended,
        };
        let CallEvent { thread, start_ns, wall_ns, .. } = *call;
        let process = ProcessKey(call.process);
        self.push(TimelineEvent { process, thread, start_ns, time_ns: wall_ns, kind });
    }

    pub fn add_wait(&mut self, wait: &WaitInterval) {
        let WaitInterval { process, thread, start_ns, time_ns, cause, site } = *wait;
        self.push(TimelineEvent { process, thread, start_ns, time_ns, kind: EventKind::Wait(cause, site) });
    }

    /// Builds the timeline, with times that count from `trace_start_ns`. `index_of` maps a function's
    /// number to its index in the result.
    pub fn to_timeline(
        &self,
        registry: &RegistryState,
        symbolizer: &Symbolizer,
        trace_start_ns: u64,
        index_of: impl Fn(FunctionId) -> Option<usize>,
    ) -> Timeline {
        let mut timeline = Timeline { omitted_calls: self.omitted_calls, ..Timeline::default() };
        for event in &self.events {
            let TimelineEvent { thread, time_ns, .. } = *event;
            let pid = registry.pids.get(event.process).into();
            let start_ns = event.start_ns.saturating_sub(trace_start_ns);
            match event.kind {
                EventKind::Call { function, error, was_suspended } => {
                    let Some(function) = index_of(function) else { continue };
                    let span =
                        Span { function, pid, thread, start_ns, wall_ns: time_ns, error, was_suspended };
                    timeline.calls.push(span);
                }
                EventKind::Wait(cause, site) => {
                    let place = symbolizer.site(site).map(|site| site.place.clone());
                    timeline.waits.push(Wait { pid, thread, start_ns, time_ns, cause, place });
                }
            }
        }
        timeline
    }
}
