//! The latest calls and waits.

use std::collections::VecDeque;

use perfx_common::calls::{CallEvent, flag};
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::Head;
use perfx_results::model::timeline::{Span, Timeline, Wait};

use super::sites::{SiteId, Sites};
use crate::trace::registry::Contents;

enum What {
    Call { function: u16, error: bool, was_suspended: bool },
    Wait(Cause, SiteId),
}

struct Event {
    process: u64,
    thread: u32,
    start_ns: u64,
    time_ns: u64,
    what: What,
}

#[derive(Default)]
pub struct Recent {
    /// How many calls and waits are kept, together.
    pub room: usize,
    events: VecDeque<Event>,
    omitted_calls: u64,
}

impl Recent {
    fn add(&mut self, event: Event) {
        if self.events.len() >= self.room {
            let oldest = self.events.pop_front();
            self.omitted_calls += u64::from(matches!(oldest, Some(Event { what: What::Call { .. }, .. })));
        }
        self.events.push_back(event);
    }

    pub fn add_call(&mut self, call: &CallEvent) {
        let was_suspended = call.suspended_ns > 0 || call.has(flag::UNSTEPPED);
        let what = What::Call { function: call.function, error: call.has(flag::RAISED), was_suspended };
        let CallEvent { process, thread, start_ns, wall_ns: time_ns, .. } = *call;
        self.add(Event { process, thread, start_ns, time_ns, what });
    }

    pub fn add_wait(&mut self, head: &Head, (start_ns, time_ns): (u64, u64), cause: Cause, site: SiteId) {
        self.add(Event {
            process: head.process,
            thread: head.thread,
            start_ns,
            time_ns,
            what: What::Wait(cause, site),
        });
    }

    /// `place_of` gives a function's place in the result.
    pub fn summary(
        &self,
        (registry, sites): (&Contents, &Sites),
        started_ns: u64,
        place_of: impl Fn(u16) -> Option<usize>,
    ) -> Timeline {
        let mut timeline = Timeline { omitted_calls: self.omitted_calls, ..Timeline::default() };
        for &Event { process, thread, start_ns, time_ns, ref what } in &self.events {
            let (pid, start_ns) = (registry.pid_of(process), start_ns.saturating_sub(started_ns));
            match *what {
                What::Call { function, error, was_suspended } => {
                    timeline.calls.extend(place_of(function).map(|function| Span {
                        function,
                        pid: pid.into(),
                        thread,
                        start_ns,
                        wall_ns: time_ns,
                        error,
                        was_suspended,
                    }));
                }
                What::Wait(cause, site) => {
                    let place = sites.get(site).map(|site| site.place.clone());
                    timeline.waits.push(Wait { pid: pid.into(), thread, start_ns, time_ns, cause, place });
                }
            }
        }
        timeline
    }
}
