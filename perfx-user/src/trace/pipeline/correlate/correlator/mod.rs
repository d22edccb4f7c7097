//! Matches marks to the calls in which they were made.
//!
//! A *step* is one stretch of a call between two suspensions, so a plain function's call has one step.
//! A *call stack* is the nested steps that are in progress on one thread, or on one of its greenlets.
//!
//! A mark names its call stack and the start of the innermost step. The marks of a call stack are summed in a
//! stack of segments, one for each step in progress. When a step ends, its telemetry is the sum of all the
//! segments that began at or after its start. That sum is then added to the segment of the enclosing step.

mod blockers;
mod eviction;
mod waits;

use perfx_common::calls::{CallEvent, flag};
use perfx_common::hook::FIRST_CALLEE;
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::{CountersMark, MarkHeader, ResourceMark, StepMark, record};

use super::call_telemetry::{CallDetails, CallTelemetry};
use super::event_loops::EventLoops;
use super::exchanges::Exchanges;
use super::gil_holders::GilHolders;
use super::pending_marks::{CallStackKey, PendingMarks};
use super::suspended_call::{CallKey, Step, SuspendedCall};
use super::time_by_line::TimeByLine;

use crate::trace::backend::bpf::telemetry::sampler::PERIOD_NS;
use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::pipeline::fast_map::FastMap;
use crate::trace::pipeline::records::{parse, parse_stack};
use crate::trace::pipeline::symbolize::{Interpreter, ResolvedStack, SiteId, Symbolizer};

/// The memory is compared with its bound once in this many records.
const RECORDS_PER_CHECK: u64 = 8_192;

/// The causes that, together with the time blocked in a GPU's driver, make up a call's `blocked_ns`.
const BLOCKED_CAUSES: [Cause; 9] = [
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

/// A stretch of time that the correlator reports as soon as it has ended, ahead of its call.
#[derive(Clone, Copy)]
pub enum Interval<'a> {
    Step(StepInterval<'a>),
    Wait(WaitInterval),
}

#[derive(Clone, Copy)]
pub struct StepInterval<'a> {
    pub function: FunctionId,
    pub start_ns: u64,
    pub wall_ns: u64,
    pub times: &'a TimeByLine,
}

#[derive(Clone, Copy)]
pub struct WaitInterval {
    pub process: ProcessKey,
    pub thread: u32,
    pub start_ns: u64,
    pub time_ns: u64,
    pub cause: Cause,
    pub site: SiteId,
}

pub struct Correlator {
    pub symbolizer: Symbolizer,
    call_stacks: FastMap<CallStackKey, PendingMarks>,
    suspended_calls: FastMap<CallKey, Box<SuspendedCall>>,
    loops: EventLoops,
    pub exchanges: Exchanges,
    gil_holders: GilHolders,
    /// How many records have been handled, not counting those of calls.
    records: u64,
    /// When marks were last evicted to keep within the bound on memory.
    pub last_eviction_ns: u64,
    /// Whether the engine reports when an event loop wakes.
    pub sees_polls: bool,
}

impl Correlator {
    pub fn new(symbolizer: Symbolizer) -> Self {
        Self {
            symbolizer,
            call_stacks: FastMap::default(),
            suspended_calls: FastMap::default(),
            loops: EventLoops::default(),
            exchanges: Exchanges::default(),
            gil_holders: GilHolders::default(),
            records: 0,
            last_eviction_ns: 0,
            sees_polls: false,
        }
    }

    /// Notes that a thread runs an event loop, which may be too busy ever to sleep.
    pub fn add_busy_loop(&mut self, process: ProcessKey, thread: u32) {
        // If no sleep is ever reported, all the time at an `await` would seem to be a wait for the loop.
        if self.sees_polls {
            self.loops.add(process, thread, 0);
        }
    }

    /// Notes that at `at_ns` a suspended call was awaiting a timer that has this delay.
    pub fn add_timer(&mut self, key: CallKey, at_ns: u64, delay_ns: u64) {
        if let Some(call) = self.suspended_calls.get_mut(&key)
            && let Some((suspended_ns, _)) = call.awaiting.filter(|&(suspended_ns, _)| suspended_ns <= at_ns)
        {
            call.timer_ns = Some(suspended_ns.saturating_add(delay_ns));
        }
    }

    /// Notes that what a suspended call awaits was not ready at `at_ns`.
    pub fn add_unready(&mut self, key: CallKey, at_ns: u64) {
        if let Some(call) = self.suspended_calls.get_mut(&key) {
            call.unready_ns = [call.unready_ns[1], at_ns];
        }
    }

    fn pending(&mut self, head: &MarkHeader) -> &mut PendingMarks {
        let pending = self.call_stacks.entry(CallStackKey::of(head)).or_default();
        pending.last_used = self.records;
        pending
    }

    /// Counts a mark, and returns the telemetry of the step in which it was made.
    fn count_mark(&mut self, head: &MarkHeader) -> &mut CallTelemetry {
        let telemetry = self.pending(head).segment(head.since_ns);
        telemetry.marks += 1;
        telemetry
    }

    /// Handles any record but that of a call. Returns `None` if the record is too short.
    pub fn handle_mark(&mut self, bytes: &[u8], on_interval: impl FnMut(Interval)) -> Option<()> {
        self.records += 1;
        if self.records.is_multiple_of(RECORDS_PER_CHECK) {
            self.evict_least_recently_used();
        }
        let head: MarkHeader = parse(bytes)?;
        match head.record {
            record::STACK => {
                let (sent, frames) = parse_stack(bytes)?;
                let stack = self.symbolizer.resolve(Interpreter::of(&head), frames);
                if sent.subject != 0 {
                    self.exchanges.add_request(sent.subject, &head, stack);
                }
                self.pending(&head).wait_stack = stack;
            }
            record::SAMPLE => {
                let (sample, frames) = parse_stack(bytes)?;
                let stack = self.symbolizer.resolve(Interpreter::of(&head), frames);
                self.add_sample(&head, stack, Cause::numbered(sample.cause as u16));
            }
            record::WAIT => self.add_wait(&parse(bytes)?, on_interval),
            record::DRIVER => self.add_driver_call(&parse(bytes)?, on_interval),
            record::RESOURCES => {
                let mark: ResourceMark = parse(bytes)?;
                self.count_mark(&head).add_resources(&mark.growth);
            }
            record::COUNTERS => {
                let mark: CountersMark = parse(bytes)?;
                let telemetry = self.count_mark(&head);
                telemetry.has_invalid_counts |= mark.is_invalid != 0;
                telemetry.add_counts(&mark.growth);
            }
            record::POLL_ENDED => self.loops.add(ProcessKey(head.process), head.thread, head.at_ns),
            record::SEND | record::QUERY | record::RELEASE | record::GIL_HOLDER => {
                self.add_other_stack(bytes)?;
            }
            record::SEND_FRAMES => self.add_send_frames(bytes)?,
            record::PEER | record::REPLY | record::OUTSIDE_REPLY => self.add_peer(bytes)?,
            record::STEP => self.suspend_call(&parse(bytes)?, on_interval),
            _ => {}
        }
        Some(())
    }

    fn add_sample(&mut self, head: &MarkHeader, stack: ResolvedStack, cause: Cause) {
        let cause = if stack.compiler.is_some() { Cause::Compile } else { cause };
        self.symbolizer.stacks.add_sample(stack.id, cause);
        let telemetry = self.count_mark(head);
        telemetry.times.add(cause, stack.site, 0);
        telemetry.log.add_stack(stack.id, cause, PERIOD_NS);
        telemetry.add_stack(&stack);
    }

    /// Removes and returns the telemetry of the step that `head` names, and adds it to the step around
    /// it. `outer_start_ns` is the start of that step, or zero if there is none.
    fn end_step(&mut self, head: &MarkHeader, outer_start_ns: u64) -> CallTelemetry {
        let pending = self.pending(head);
        // This puts the step's segment on top.
        pending.segment(head.since_ns);
        let telemetry = pending.segments.pop().unwrap_or_default().telemetry;
        if outer_start_ns == 0 {
            self.call_stacks.remove(&CallStackKey::of(head));
        } else {
            pending.segment(outer_start_ns).merge(&telemetry);
        }
        telemetry
    }

    /// Hands the marks of the step that `head` names to the step around it. Unlike [`Self::end_step`], this
    /// seldom has to copy them, which matters in a long chain of callees.
    fn pass_step_on(&mut self, head: &MarkHeader, outer_start_ns: u64) {
        let pending = self.pending(head);
        pending.segment(head.since_ns);
        match &mut pending.segments[..] {
            [.., below, top] if below.start_ns < outer_start_ns => top.start_ns = outer_start_ns,
            [top] if outer_start_ns != 0 => top.start_ns = outer_start_ns,
            _ => drop(self.end_step(head, outer_start_ns)),
        }
    }

    /// Ends a callee of which no details are wanted.
    pub fn finish_callee(&mut self, call: &CallEvent) {
        if call.marks != 0 && call.since_ns != 0 {
            self.pass_step_on(&header_of_last_step(call), call.outer_since_ns);
        }
    }

    /// Ends a step of a call that will be resumed later.
    fn suspend_call(&mut self, mark: &StepMark, mut on_interval: impl FnMut(Interval)) {
        let StepMark { header: head, call_start_ns, outer_since_ns, until_ns, awaiting, function } = *mark;
        let function = FunctionId(function as u16);
        self.count_mark(&head);
        if function.0 >= FIRST_CALLEE {
            return self.pass_step_on(&head, outer_since_ns);
        }
        let step = self.end_step(&head, outer_since_ns);
        on_interval(Interval::Step(StepInterval {
            function,
            start_ns: head.since_ns,
            wall_ns: until_ns.saturating_sub(head.since_ns),
            times: &step.times,
        }));
        let key = CallKey { process: ProcessKey(head.process), function, start_ns: call_start_ns };
        let call = self.suspended_calls.entry(key).or_default();
        let step = Step {
            thread: head.thread,
            start_ns: head.since_ns,
            end_ns: until_ns,
            telemetry: &step,
            loop_woke_ns: self.loops.woke_ns(key.process, head.thread),
        };
        call.add_step(key, &step, &mut self.exchanges, &self.symbolizer);
        call.last_used = self.records;
        if awaiting.code != 0 {
            let site = self.symbolizer.resolve(Interpreter::of(&head), &[awaiting]).site;
            call.awaiting = Some((until_ns, site));
        }
    }

    /// Ends a call. Returns its details if all its marks have arrived and account for its blocked time.
    pub fn finish_call(
        &mut self,
        call: &CallEvent,
        on_interval: impl FnMut(Interval),
    ) -> Option<CallDetails> {
        let mut earlier_steps = None;
        if call.since_ns != call.start_ns {
            earlier_steps = self.suspended_calls.remove(&CallKey::of(call));
        }
        if call.has(flag::WALL_TIME_ONLY) {
            return None;
        }

        // A call that ended while it was suspended has no last step.
        let end_ns = call.start_ns + call.wall_ns;
        let (last_start_ns, last_step) = if call.since_ns == 0 {
            (end_ns, CallTelemetry::default())
        } else {
            (call.since_ns, self.end_last_step(call, on_interval))
        };
        let mut details = match earlier_steps {
            Some(mut suspended) => {
                let step = Step {
                    thread: call.thread,
                    start_ns: last_start_ns,
                    end_ns,
                    telemetry: &last_step,
                    loop_woke_ns: self.loops.woke_ns(ProcessKey(call.process), call.thread),
                };
                suspended.add_step(CallKey::of(call), &step, &mut self.exchanges, &self.symbolizer);
                suspended.details
            }
            None => CallDetails {
                telemetry: last_step,
                longest_step_ns: end_ns - last_start_ns,
                ..CallDetails::default()
            },
        };

        // The call's record has the exact totals of these causes, of which the marks may hold only a part.
        let telemetry = &mut details.telemetry;
        telemetry.times.raise_to(&[Cause::Runqueue, Cause::Throttled], call.runqueue_ns);
        telemetry.times.raise_to(&[Cause::Suspended, Cause::EventLoop], call.suspended_ns);
        let blocked_ns = telemetry.times.time_ns(&BLOCKED_CAUSES) + telemetry.blocked_in_driver_ns();
        let is_complete = telemetry.marks as u32 == call.marks && blocked_ns == call.blocked_ns;
        is_complete.then_some(details)
    }

    fn end_last_step(&mut self, call: &CallEvent, mut on_interval: impl FnMut(Interval)) -> CallTelemetry {
        let since_ns = call.since_ns;
        let step = if call.marks == 0 {
            CallTelemetry::default()
        } else {
            self.end_step(&header_of_last_step(call), call.outer_since_ns)
        };
        on_interval(Interval::Step(StepInterval {
            function: FunctionId(call.function),
            start_ns: since_ns,
            wall_ns: call.start_ns + call.wall_ns - since_ns,
            times: &step.times,
        }));
        step
    }
}

fn header_of_last_step(call: &CallEvent) -> MarkHeader {
    let CallEvent { call_stack, process, since_ns, thread, .. } = *call;
    MarkHeader { call_stack, process, since_ns, thread, ..MarkHeader::default() }
}

#[cfg(test)]
mod tests {
    use perfx_common::telemetry::marks::WaitMark;
    use perfx_common::telemetry::waits::WaitInfo;

    use super::eviction::{MAX_UNITS, UNITS_PER_TELEMETRY};
    use super::*;
    use crate::trace::registry::Registry;

    fn correlator() -> Correlator {
        Correlator::new(Symbolizer::new(Registry::default()))
    }

    fn sleep(correlator: &mut Correlator, call_stack: u32, since_ns: u64, blocked_ns: u64) {
        let head = MarkHeader { record: record::WAIT, call_stack, since_ns, ..MarkHeader::default() };
        let wait = WaitInfo { cause: Cause::Sleep as u16, ..WaitInfo::default() };
        correlator.handle_mark(
            bytemuck::bytes_of(&WaitMark { header: head, wait, blocked_ns, ..WaitMark::default() }),
            |_| (),
        );
    }

    fn is_explained(
        correlator: &mut Correlator,
        since_ns: u64,
        outer_since_ns: u64,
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
        correlator.finish_call(&call, |_| ()).is_some()
    }

    #[test]
    fn a_call_has_its_childrens_marks_and_not_its_siblings_or_another_greenlets() {
        let mut correlator = correlator();
        sleep(&mut correlator, 0, 10, 1);
        sleep(&mut correlator, 0, 20, 2);
        assert!(is_explained(&mut correlator, 20, 10, 1, 2));
        sleep(&mut correlator, 0, 30, 4);
        sleep(&mut correlator, 7, 35, 100);
        // The end of this call is never seen.
        sleep(&mut correlator, 0, 40, 8);
        assert!(is_explained(&mut correlator, 30, 10, 2, 12));
        assert!(is_explained(&mut correlator, 10, 0, 4, 15));
        assert_eq!(correlator.call_stacks.len(), 1);
    }

    #[test]
    fn the_marks_inside_a_chain_of_callees_reach_the_traced_call() {
        let mut correlator = correlator();
        let callee = |since_ns, outer_since_ns| CallEvent {
            since_ns,
            outer_since_ns,
            marks: 1,
            ..CallEvent::default()
        };
        for first in [20, 40] {
            sleep(&mut correlator, 0, first + 1, 3);
            correlator.finish_callee(&callee(first + 1, first));
            correlator.finish_callee(&callee(first, 10));
        }
        assert!(is_explained(&mut correlator, 10, 0, 2, 6));
        assert!(correlator.call_stacks.is_empty());
    }

    #[test]
    fn a_lost_mark_leaves_the_call_unexplained() {
        let mut correlator = correlator();
        sleep(&mut correlator, 0, 10, 5);
        assert!(!is_explained(&mut correlator, 10, 0, 2, 5));
    }

    #[test]
    fn marks_that_no_call_claims_take_bounded_room() {
        let mut correlator = correlator();
        (0..100_000).for_each(|call_stack| sleep(&mut correlator, call_stack, 10, 5));
        assert!(correlator.call_stacks.len() < MAX_UNITS / UNITS_PER_TELEMETRY);
        assert!(correlator.call_stacks.contains_key(&CallStackKey {
            process: ProcessKey(0),
            thread: 0,
            number: 99_999
        }));
    }
}
