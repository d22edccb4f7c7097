//! Gives each call the marks that were made inside it.
//!
//! A strand's marks are summed in a stack of segments, one for each step in progress. When a step
//! ends, the segments from its start on are its own, and then join that of the step around it.

use std::collections::HashMap;

use bytemuck::Pod;
use perfx_common::calls::{CallEvent, flag};
use perfx_common::telemetry::driver::{DriverMark, LOCATED_NS};
use perfx_common::telemetry::marks::{CountsMark, Head, StackHead, StepMark, UseMark, WaitMark, record};
use perfx_common::telemetry::stack::Frame;
use perfx_common::telemetry::{Cause, waits};

use super::ledger::{Ledger, Times};
use super::sites::{SiteId, Sites, Spot};
use super::timeline::Recent;
use super::{activity, workers};
use crate::sys::clock::monotonic_ns;

/// Calls that are abandoned leave their marks behind. A unit is about 40 bytes.
const MAX_UNITS: usize = 400_000;
const UNITS_PER_LEDGER: usize = 12;
const RECORDS_PER_CHECK: u64 = 8_192;

const BLOCKED: [Cause; 9] = [
    Cause::Gil,
    Cause::Lock,
    Cause::Workers,
    Cause::Network,
    Cause::Disk,
    Cause::OtherIo,
    Cause::Sleep,
    Cause::Other,
    Cause::CompileWait,
];

/// What is known of one call besides its times.
#[derive(Default)]
pub struct Details {
    pub ledger: Ledger,
    pub longest_step_ns: u64,
    /// The GPU's driver was probed throughout.
    pub has_driver: bool,
}

/// One stretch of a call between two suspensions.
pub struct Step<'a> {
    pub function: u16,
    pub start_ns: u64,
    pub wall_ns: u64,
    pub times: &'a Times,
}

#[derive(Default)]
struct Strand {
    /// Each with the start of its step, the earliest first.
    segments: Vec<(u64, Ledger)>,
    leaving: Spot,
    touched: u64,
}

impl Strand {
    fn segment(&mut self, since_ns: u64) -> &mut Ledger {
        let first = self.segments.partition_point(|(start_ns, _)| *start_ns < since_ns);
        if first == self.segments.len() {
            self.segments.push(Default::default());
        }
        let later = self.segments.split_off(first + 1);
        let (start_ns, ledger) = &mut self.segments[first];
        *start_ns = since_ns;
        for (_, other) in &later {
            ledger.merge(other);
            ledger.may_have_switched = true;
        }
        ledger
    }
}

/// A call between its steps.
#[derive(Default)]
struct Progress {
    details: Details,
    /// Since when it has been awaiting, and where.
    awaiting: Option<(u64, SiteId)>,
    touched: u64,
}

impl Progress {
    fn add_step(&mut self, since_ns: u64, until_ns: u64, ledger: &Ledger) {
        self.resume(since_ns);
        self.details.ledger.merge(ledger);
        self.details.longest_step_ns = self.details.longest_step_ns.max(until_ns.saturating_sub(since_ns));
    }

    fn resume(&mut self, at_ns: u64) {
        if let Some((left_ns, site)) = self.awaiting.take() {
            self.details.ledger.times.add(Cause::Suspended, site, at_ns.saturating_sub(left_ns));
        }
    }
}

pub struct Joiner {
    pub sites: Sites,
    pub recent: Recent,
    /// By process, thread and strand.
    strands: HashMap<(u64, u32, u32), Strand>,
    /// By process, function and start.
    calls: HashMap<(u64, u16, u64), Box<Progress>>,
    records: u64,
    /// When marks were last forgotten to make room.
    pub evicted_ns: u64,
}

pub fn read<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(bytes.get(..size_of::<T>())?).ok()
}

pub fn read_stack(bytes: &[u8]) -> Option<(StackHead, &[Frame])> {
    Some((read(bytes)?, bytemuck::try_cast_slice(bytes.get(size_of::<StackHead>()..)?).ok()?))
}

impl Joiner {
    pub fn new(sites: Sites) -> Self {
        Self {
            sites,
            recent: Recent::default(),
            strands: HashMap::new(),
            calls: HashMap::new(),
            records: 0,
            evicted_ns: 0,
        }
    }

    fn strand(&mut self, head: &Head) -> &mut Strand {
        let strand = self.strands.entry((head.process, head.thread, head.strand)).or_default();
        strand.touched = self.records;
        strand
    }

    fn mark(&mut self, head: &Head) -> &mut Ledger {
        let ledger = self.strand(head).segment(head.since_ns);
        ledger.marks += 1;
        ledger
    }

    /// Takes any record but a call's.
    pub fn hear(&mut self, bytes: &[u8], on_step: impl FnOnce(Step)) -> Option<()> {
        self.records += 1;
        if self.records.is_multiple_of(RECORDS_PER_CHECK) {
            self.make_room();
        }
        let head: Head = read(bytes)?;
        match head.record {
            record::LEAVING | record::SAMPLE => {
                let (stack, frames) = read_stack(bytes)?;
                let spot = self.sites.spot((head.process, head.version), frames);
                if head.record == record::LEAVING {
                    self.strand(&head).leaving = spot;
                } else {
                    let cause = spot.compiler.map_or(Cause::numbered(stack.cause as u16), |_| Cause::Compile);
                    self.sites.stacks.add_sample(spot.stack, cause);
                    let ledger = self.mark(&head);
                    ledger.times.add(cause, spot.site, 0);
                    ledger.compiler = ledger.compiler.or(spot.compiler);
                }
            }
            record::WAIT => self.add_wait(&read(bytes)?),
            record::DRIVER => self.add_driver_call(&read(bytes)?),
            record::USE => self.mark(&head).grow(&read::<UseMark>(bytes)?.grown),
            record::COUNTS => {
                let (mark, ledger): (CountsMark, _) = (read(bytes)?, self.mark(&head));
                ledger.lacks_counts |= mark.is_void != 0;
                ledger.count(&mark.grown);
            }
            record::STEP => self.suspend(&read(bytes)?, on_step),
            _ => {}
        }
        Some(())
    }

    fn add_wait(&mut self, mark: &WaitMark) {
        let WaitMark { head, wait, blocked_ns, runqueue_ns, ended_ns } = *mark;
        let Spot { site, awaited, stack, compiler, is_outside_traced_code } =
            std::mem::take(&mut self.strand(&head).leaving);
        let has = |flag| wait.flags & flag != 0;
        let blocked_ns = if has(waits::flag::IN_DRIVER) { 0 } else { blocked_ns };
        let workers = workers::describe(&wait, blocked_ns, awaited);
        let cause = match Cause::numbered(wait.cause) {
            Cause::Gil => Cause::Gil,
            _ if compiler.is_some() => Cause::CompileWait,
            _ if workers.is_some() => Cause::Workers,
            cause => cause,
        };
        let queue = if has(waits::flag::THROTTLED) { Cause::Throttled } else { Cause::Runqueue };
        let parts =
            [(cause, blocked_ns), (queue, runqueue_ns)].into_iter().filter(|(_, time_ns)| *time_ns > 0);
        let mut start_ns = ended_ns.saturating_sub(blocked_ns + runqueue_ns);
        for (cause, time_ns) in parts.clone() {
            self.sites.stacks.add_wait(stack, cause, time_ns);
            self.recent.add_wait(&head, (start_ns, time_ns), cause, site);
            start_ns += time_ns;
        }
        let ledger = self.mark(&head);
        ledger.compiler = ledger.compiler.or(compiler);
        ledger.may_have_switched |= is_outside_traced_code && blocked_ns > 0 && cause != Cause::Gil;
        let Ledger { times, witnesses, .. } = ledger;
        for (cause, time_ns) in parts {
            times.add(cause, site, time_ns);
        }
        witnesses.handed_over_ns +=
            if cause == Cause::Lock && has(waits::flag::HANDED_OVER) { blocked_ns } else { 0 };
        witnesses.preempted_ns += if has(waits::flag::PREEMPTED) { runqueue_ns } else { 0 };
        match cause {
            Cause::Sleep => witnesses.asked_to_sleep_ns += wait.expected_ns.min(blocked_ns),
            Cause::Workers => witnesses.workers.merge(&workers.unwrap_or_default()),
            _ => {}
        }
    }

    fn add_driver_call(&mut self, mark: &DriverMark) {
        let (Spot { site, stack, .. }, parts) =
            (std::mem::take(&mut self.strand(&mark.head).leaving), activity::causes(mark));
        for (cause, time_ns) in parts.clone() {
            self.sites.stacks.add_wait(stack, cause, time_ns);
        }
        if let Some((cause, _)) =
            parts.clone().max_by_key(|(_, time_ns)| *time_ns).filter(|_| mark.wall_ns >= LOCATED_NS)
        {
            self.recent.add_wait(&mark.head, (mark.start_ns, mark.wall_ns), cause, site);
        }
        let ledger = self.mark(&mark.head);
        ledger.activity.get_or_insert_default().add(mark);
        parts.for_each(|(cause, time_ns)| ledger.times.add(cause, site, time_ns));
    }

    fn end_step(&mut self, head: &Head, outer_since_ns: u64) -> Ledger {
        let strand = self.strand(head);
        strand.segment(head.since_ns);
        let ledger = strand.segments.pop().unwrap_or_default().1;
        if outer_since_ns == 0 {
            self.strands.remove(&(head.process, head.thread, head.strand));
        } else {
            strand.segment(outer_since_ns).merge(&ledger);
        }
        ledger
    }

    fn suspend(&mut self, mark: &StepMark, on_step: impl FnOnce(Step)) {
        let StepMark { head, call_start_ns, outer_since_ns, until_ns, awaiting, function } = *mark;
        self.mark(&head);
        let (ledger, function) = (self.end_step(&head, outer_since_ns), function as u16);
        on_step(Step {
            function,
            start_ns: head.since_ns,
            wall_ns: until_ns.saturating_sub(head.since_ns),
            times: &ledger.times,
        });
        let site =
            (awaiting.code != 0).then(|| self.sites.spot((head.process, head.version), &[awaiting]).site);
        let progress = self.calls.entry((head.process, function, call_start_ns)).or_default();
        progress.add_step(head.since_ns, until_ns, &ledger);
        (progress.awaiting, progress.touched) = (site.map(|site| (until_ns, site)), self.records);
    }

    /// `None` unless every mark of the call has arrived.
    pub fn finish(&mut self, call: &CallEvent, on_step: impl FnOnce(Step)) -> Option<Details> {
        let end_ns = call.start_ns + call.wall_ns;
        let earlier = (call.since_ns != call.start_ns)
            .then(|| self.calls.remove(&(call.process, call.function, call.start_ns)));
        if call.has(flag::UNSTEPPED) {
            return None;
        }
        let mut last = Ledger::default();
        if call.since_ns != 0 {
            if call.marks != 0 {
                let CallEvent { strand, process, since_ns, thread, .. } = *call;
                last = self.end_step(
                    &Head { strand, process, since_ns, thread, ..Head::default() },
                    call.outer_since_ns,
                );
            }
            on_step(Step {
                function: call.function,
                start_ns: call.since_ns,
                wall_ns: end_ns - call.since_ns,
                times: &last.times,
            });
        }
        let since_ns = if call.since_ns == 0 { end_ns } else { call.since_ns };
        let mut details = match earlier.flatten() {
            Some(mut progress) => {
                progress.add_step(since_ns, end_ns, &last);
                progress.details
            }
            None => Details { ledger: last, longest_step_ns: end_ns - since_ns, has_driver: false },
        };
        let ledger = &mut details.ledger;
        ledger.times.fill(&[Cause::Runqueue, Cause::Throttled], call.runqueue_ns);
        ledger.times.fill(&[Cause::Suspended], call.suspended_ns);
        (ledger.marks as u32 == call.marks
            && ledger.times.time_ns(&BLOCKED) + ledger.blocked_in_driver_ns() == call.blocked_ns)
            .then_some(details)
    }

    /// Forgets whatever has been untouched for longest. Its calls are then unexplained.
    fn make_room(&mut self) {
        let units = |ledger: &Ledger| UNITS_PER_LEDGER + ledger.times.len();
        let of_strand = |strand: &Strand| {
            (strand.touched, 2 + strand.segments.iter().map(|(_, ledger)| units(ledger)).sum::<usize>())
        };
        let of_calls =
            self.calls.values().map(|progress| (progress.touched, units(&progress.details.ledger)));
        let mut sizes: Vec<(u64, usize)> = self.strands.values().map(of_strand).chain(of_calls).collect();
        let Some(mut excess) = sizes.iter().map(|(_, size)| size).sum::<usize>().checked_sub(MAX_UNITS)
        else {
            return;
        };
        self.evicted_ns = monotonic_ns();
        sizes.sort_unstable();
        let last_to_go = sizes.into_iter().find(|&(_, size)| {
            excess = excess.saturating_sub(size);
            excess == 0
        });
        let limit = last_to_go.map_or(u64::MAX, |(touched, _)| touched);
        self.strands.retain(|_, strand| strand.touched > limit);
        self.calls.retain(|_, progress| progress.touched > limit);
    }
}

#[cfg(test)]
mod tests {
    use perfx_common::telemetry::waits::Wait;

    use super::*;
    use crate::trace::registry::Registry;

    fn joiner() -> Joiner {
        Joiner::new(Sites::new(Registry::default()))
    }

    fn sleep(joiner: &mut Joiner, strand: u32, since_ns: u64, blocked_ns: u64) {
        let head = Head { record: record::WAIT, strand, since_ns, ..Head::default() };
        let wait = Wait { cause: Cause::Sleep as u16, ..Wait::default() };
        joiner.hear(bytemuck::bytes_of(&WaitMark { head, wait, blocked_ns, ..WaitMark::default() }), |_| ());
    }

    fn is_explained(
        joiner: &mut Joiner,
        (since_ns, outer_since_ns): (u64, u64),
        marks: u32,
        blocked_ns: u64,
    ) -> bool {
        let call = CallEvent {
            start_ns: since_ns,
            wall_ns: 1_000,
            since_ns,
            outer_since_ns,
            marks,
            blocked_ns,
            ..CallEvent::default()
        };
        joiner.finish(&call, |_| ()).is_some()
    }

    #[test]
    fn a_call_has_its_childrens_marks_and_not_its_siblings_or_another_greenlets() {
        let mut joiner = joiner();
        sleep(&mut joiner, 0, 10, 1);
        sleep(&mut joiner, 0, 20, 2);
        assert!(is_explained(&mut joiner, (20, 10), 1, 2));
        sleep(&mut joiner, 0, 30, 4);
        sleep(&mut joiner, 7, 35, 100);
        // This one's end is never seen.
        sleep(&mut joiner, 0, 40, 8);
        assert!(is_explained(&mut joiner, (30, 10), 2, 12));
        assert!(is_explained(&mut joiner, (10, 0), 4, 15));
        assert_eq!(joiner.strands.len(), 1);
    }

    #[test]
    fn a_lost_mark_leaves_the_call_unexplained() {
        let mut joiner = joiner();
        sleep(&mut joiner, 0, 10, 5);
        assert!(!is_explained(&mut joiner, (10, 0), 2, 5));
    }

    #[test]
    fn marks_that_no_call_claims_take_bounded_room() {
        let mut joiner = joiner();
        (0..100_000).for_each(|strand| sleep(&mut joiner, strand, 10, 5));
        assert!(joiner.strands.len() < MAX_UNITS / UNITS_PER_LEDGER);
        assert!(joiner.strands.contains_key(&(0, 0, 99_999)));
    }
}
