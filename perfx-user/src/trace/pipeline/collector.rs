//! Turns the kernel's records into aggregates.

use std::time::Duration;

use perfx_common::calls::{CallEvent, flag};
use perfx_common::telemetry::marks::{Head, record};
use perfx_results::model::explanation::Omission;

use super::by_test::ByTest;
use super::explained::runs_on_a_loop;
use super::figures::Meter;
use super::greenlets::GreenletUsers;
use super::joining::{self, Details, Joiner, Step};
use super::sites::Sites;
use super::timeline::Recent;
use super::{Aggregates, Calendar, Ended};
use crate::cpython::Kind;
use crate::process::Pid;
use crate::trace::registry::Registry;

pub struct Collector {
    registry: Registry,
    /// Copies, so that the registry is never locked while the observer blocks.
    pub(super) names: Vec<String>,
    kinds: Vec<Option<Kind>>,
    /// How many selectors had matched when they were made.
    matched: usize,
    /// How many more calls count.
    pub(super) wanted: u64,
    pub slower_than: Option<Duration>,
    pub calendar: Calendar,
    pub meter: Meter,
    pub aggregates: Aggregates,
    pub by_test: Option<ByTest>,
    /// When the ring buffer was last so full that the kernel may have dropped marks.
    pub(super) fell_behind_ns: u64,
    greenlet_users: GreenletUsers,
    joiner: Joiner,
}

impl Collector {
    pub fn new(registry: Registry, meter: Meter, count: Option<u64>, slower_than: Option<Duration>) -> Self {
        Self {
            joiner: Joiner::new(Sites::new(registry.clone())),
            registry,
            names: Vec::new(),
            kinds: Vec::new(),
            matched: 0,
            by_test: None,
            fell_behind_ns: 0,
            greenlet_users: GreenletUsers::default(),
            wanted: count.unwrap_or(u64::MAX),
            slower_than,
            calendar: Calendar::new(),
            meter,
            aggregates: Aggregates::default(),
        }
    }

    pub fn split_by_test(self, is_wanted: bool) -> Self {
        Self { by_test: is_wanted.then(ByTest::default), ..self }
    }

    /// `room` is for so many calls and waits.
    pub fn with_timeline(mut self, room: usize) -> Self {
        self.joiner.recent.room = room;
        self
    }

    pub fn recent(&self) -> &Recent {
        &self.joiner.recent
    }

    pub fn sites(&self) -> &Sites {
        &self.joiner.sites
    }

    pub(super) fn hear(&mut self, bytes: &[u8], on_call: impl FnOnce(&str, &Ended)) -> Option<()> {
        let call = joining::read::<CallEvent>(bytes).filter(|call| call.record == record::CALL);
        let registry = self.registry.lock();
        // A block has its number before it is found.
        if (registry.entries.len(), registry.matched.len()) != (self.names.len(), self.matched) {
            self.names.extend(registry.entries[self.names.len()..].iter().map(|entry| entry.name.clone()));
            (self.kinds, self.matched) =
                (registry.entries.iter().map(|entry| entry.kind).collect(), registry.matched.len());
            registry.entries.iter().for_each(|entry| self.joiner.sites.add_traced_file(&entry.file));
        }
        let pid = call.map(|call| registry.pid_of(call.process));
        let has_driver = call.is_some_and(|call| {
            registry.drivers.covers(call.process, call.start_ns, call.start_ns + call.wall_ns)
        });
        if let Some(head) = joining::read::<Head>(bytes).filter(|head| head.record == record::TEST) {
            return self.by_test.as_mut().map(|by_test| by_test.change(registry.pid_of(head.process), bytes));
        }
        drop(registry);

        // Under the hook engine a function's number comes from the target.
        let on_step = |step: Step| {
            if self.kinds.get(usize::from(step.function)).copied().is_some_and(runs_on_a_loop) {
                self.aggregates.function(step.function).explained.add_step(&step);
            }
        };
        let Some((mut call, pid)) = call.zip(pid) else { return self.joiner.hear(bytes, on_step) };
        self.names.get(usize::from(call.function))?;
        let details = self.meter.reach.explanations.ok().and_then(|()| self.joiner.finish(&call, on_step));
        let omission = self.omission(&call, pid, details.as_ref());
        if omission == Some(Omission::Greenlets) {
            // Its split is the thread's, and includes the other greenlets.
            call.flags |= flag::UNSTEPPED;
        }
        let details = details.filter(|_| omission.is_none()).map(|details| {
            let lacks_a_size = details.ledger.activity.as_ref().is_some_and(|activity| activity.lacks_a_size);
            Details { has_driver: has_driver && !lacks_a_size, ..details }
        });
        self.joiner.recent.add_call(&call);
        let ended = Ended {
            event: &call,
            pid,
            is_slow: self.slower_than.is_some_and(|limit| Duration::from_nanos(call.wall_ns) > limit),
            details: details.as_ref(),
            omission,
            meter: &self.meter,
            sites: &self.joiner.sites,
            calendar: self.calendar,
        };
        self.wanted -= 1;
        self.by_test.iter_mut().for_each(|by_test| by_test.add(&call, pid));
        self.aggregates.add(&ended, self.kinds[usize::from(call.function)]);
        on_call(&self.names[usize::from(call.function)], &ended);
        Some(())
    }

    /// Why a call that should have details must do without.
    fn omission(&mut self, call: &CallEvent, pid: Pid, details: Option<&Details>) -> Option<Omission> {
        if call.has(flag::UNSTEPPED) || self.meter.reach.explanations.is_err() {
            return None;
        }
        // An engine that sees a switch gives the greenlet a strand of its own.
        let mut may_switch_unseen =
            || call.strand == 0 && !call.has(flag::NATIVE) && self.greenlet_users.contains(pid);
        match details {
            Some(details) if details.ledger.may_have_switched && may_switch_unseen() => {
                Some(Omission::Greenlets)
            }
            Some(_) => None,
            None if call.start_ns <= self.fell_behind_ns => Some(Omission::FellBehind),
            None if call.start_ns <= self.joiner.evicted_ns => Some(Omission::NoRoom),
            None if may_switch_unseen() => Some(Omission::Greenlets),
            None => Some(Omission::Unknown),
        }
    }
}
