//! Replays one thread: its helper's events, merged by time with the kernel's records about it.

use std::collections::VecDeque;

use bytemuck::Pod;
use perfx_common::calls::{self, CallTracker, Outcome, TracedThread, flag};
use perfx_common::hook::{FIRST_CALLEE, MAX_IDS, action};
use perfx_common::native;
use perfx_common::ring::Event;
use perfx_common::telemetry::marks::{
    MarkHeader, NativeHit, ResourceMark, SchedulerRecord, StackHeader, TextHeader, record, resource,
};
use perfx_common::telemetry::stack::StackFrame;

use super::lane::LaneReader;
use super::tables::ReplayTables;
use crate::trace::ids::ProcessKey;
use crate::trace::recorder::arena::TimeSource;

/// A thread's CPU clock and the ticks are not read at the same instant. So if the CPU clock lags by less than
/// this, the thread is taken not to have left its CPU.
const MIN_OFF_CPU_NS: u64 = 2_000;

/// A record of the kernel's that is waiting for its turn. It is held as words, to keep it aligned.
pub struct PendingRecord {
    pub at_ns: u64,
    pub words: Vec<u64>,
}

impl PendingRecord {
    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }

    fn parse<T: Pod>(&self) -> Option<T> {
        bytemuck::try_pod_read_unaligned(self.bytes().get(..size_of::<T>())?).ok()
    }
}

#[derive(Clone, Copy)]
struct CpuReading {
    at_ns: u64,
    cpu_ns: u64,
}

pub struct ThreadReplay {
    state: TracedThread,
    /// The kernel's records, the earliest first.
    pending: VecDeque<PendingRecord>,
    pub pending_bytes: usize,
    /// When the thread left its CPU, until the end of that interval has been applied. Otherwise it is `MAX`.
    off_cpu_since_ns: u64,
    /// The end of the latest interval off the CPU that has been applied.
    on_cpu_since_ns: u64,
    /// The kernel's count of the thread's inconsistent scheduler events.
    inconsistencies: u32,
    /// The time of the latest event. Each event gets a later time than the one before it.
    last_event_ns: u64,
    cpu_reading: Option<CpuReading>,
    pub unmarked_wait_ns: u64,
    /// Whether any call on the thread has been suspended at an `await`.
    has_awaited: bool,
    /// Whether the thread's latest interval off the CPU began in `epoll`.
    is_polling: bool,
}

impl ThreadReplay {
    pub fn new(process: ProcessKey, id: u32) -> Self {
        let mut state = TracedThread { process: process.0, ..TracedThread::default() };
        state.clock.set_thread(id);
        Self {
            state,
            pending: VecDeque::new(),
            pending_bytes: 0,
            off_cpu_since_ns: u64::MAX,
            on_cpu_since_ns: 0,
            inconsistencies: 0,
            last_event_ns: 0,
            cpu_reading: None,
            unmarked_wait_ns: 0,
            has_awaited: false,
            is_polling: false,
        }
    }

    /// Prepares for the events of a process that is in this generation, and whose time is split in this way.
    pub fn prepare(&mut self, generation: u32, time_source: TimeSource) {
        self.state.enter_generation(generation);
        let flags = &mut self.state.telemetry.call_flags;
        *flags &= flag::SEES_COLLECTIONS;
        *flags |= match time_source {
            TimeSource::Scheduler => 0,
            TimeSource::CpuClock => flag::CPU_TIME_ONLY,
            TimeSource::None => flag::WALL_TIME_ONLY,
        };
    }

    /// Returns whether forgetting the thread would lose next to nothing.
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.state.current == 0 && self.state.waiting_call == 0
    }

    /// Removes the entry that the thread keeps in the table of calls, before the thread is forgotten.
    pub fn release_spare(&mut self, tables: &ReplayTables) {
        self.state.replace_spare(&tables, 0);
    }

    /// Frees the queue's memory if it is empty. Thousands of ended threads are kept, each of which may have had
    /// a long queue.
    pub fn shrink_queue(&mut self) {
        if self.pending.is_empty() {
            self.pending.shrink_to_fit();
        }
    }

    /// Queues a record. One that a trap has made `is_backdated`, and goes before any with a later time.
    pub fn queue(&mut self, record: PendingRecord, is_backdated: bool) {
        self.pending_bytes += record.bytes().len();
        let later =
            self.pending.iter().rev().take_while(|queued| is_backdated && queued.at_ns > record.at_ns);
        self.pending.insert(self.pending.len() - later.count(), record);
    }

    /// Applies the kernel's records up to `until_ns`.
    pub fn apply_records(&mut self, until_ns: u64, tables: &ReplayTables) {
        while let Some(record) = self.pending.pop_front_if(|record| record.at_ns <= until_ns) {
            self.apply_record(record, tables);
        }
    }

    /// Applies the records that precede an event at `at_ns`. Returns false if the kernel has yet to say how
    /// the thread spent its last interval off the CPU, which the event shows to be over.
    #[inline]
    pub fn catch_up(&mut self, at_ns: u64, tables: &ReplayTables) -> bool {
        while let Some(record) =
            self.pending.pop_front_if(|record| record.at_ns <= at_ns || self.off_cpu_since_ns <= at_ns)
        {
            self.apply_record(record, tables);
        }
        self.off_cpu_since_ns > at_ns
    }

    /// Goes on without the end of the thread's last interval off the CPU.
    pub fn give_up_waiting(&mut self, at_ns: u64) {
        self.off_cpu_since_ns = u64::MAX;
        self.state.clock.invalidate(at_ns);
    }

    #[inline(never)]
    fn apply_record(&mut self, mut record: PendingRecord, tables: &ReplayTables) -> Option<()> {
        self.pending_bytes -= record.bytes().len();
        let mut header: MarkHeader = record.parse()?;
        match header.record {
            record::OFF_CPU | record::ON_CPU => {
                self.apply_scheduler_record(&record.parse()?, tables);
                return Some(());
            }
            record::NATIVE_HIT => {
                let hit: NativeHit = record.parse()?;
                native::apply(&mut self.tracker(record.at_ns, tables), hit.cookie, hit.stack_pointer, || 0);
                return Some(());
            }
            record::RESOURCES => {
                let mark: ResourceMark = record.parse()?;
                let telemetry = &mut self.state.telemetry;
                telemetry.polled[resource::RESIDENT] = mark.resident_pages.into();
                telemetry.call_flags =
                    telemetry.call_flags & !flag::SEES_COLLECTIONS | mark.call_flags as u16;
            }
            _ => {}
        }
        // The kernel sends a mark whenever the thread may be in a call. Only now is it known which.
        if self.state.current != 0 {
            if record::is_mark(header.record) {
                self.state.count_mark(record.at_ns.max(self.last_event_ns));
            }
            header.call_stack = self.state.call_stack.id as u32;
            header.since_ns = self.state.call_stack.since_ns;
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut record.words);
            bytes[..size_of::<MarkHeader>()].copy_from_slice(bytemuck::bytes_of(&header));
            tables.send(bytes);
        } else if record::is_wanted_outside_calls(header.record) {
            tables.send(record.bytes());
        }
        Some(())
    }

    fn apply_scheduler_record(&mut self, sent: &SchedulerRecord, tables: &ReplayTables) {
        let at_ns = sent.header.at_ns;
        let is_off_cpu = sent.header.record == record::OFF_CPU;
        // A thread that reuses an id starts its count from zero.
        let has_changed =
            std::mem::replace(&mut self.inconsistencies, sent.inconsistencies) != sent.inconsistencies;
        let is_late = is_off_cpu && at_ns < self.last_event_ns;
        if has_changed && sent.inconsistencies != 0 || is_late {
            self.state.clock.invalidate(at_ns);
        }
        if is_off_cpu {
            self.off_cpu_since_ns = at_ns;
            self.is_polling = sent.is_poll != 0;
            if sent.is_unmarked != 0 {
                self.unmarked_wait_ns = at_ns;
                tables.unmarked_wait_ns.set(at_ns);
            }
        } else if self.off_cpu_since_ns == u64::MAX && at_ns < self.last_event_ns {
            // Calls that began after this interval would be charged with it.
            self.state.clock.invalidate(at_ns);
        } else {
            self.on_cpu_since_ns = std::mem::replace(&mut self.off_cpu_since_ns, u64::MAX).min(at_ns);
            self.state.clock.add_off_cpu(sent.blocked_ns, sent.runqueue_ns);
            if self.is_polling && self.has_awaited {
                tables.send(bytemuck::bytes_of(&MarkHeader { record: record::POLL_ENDED, ..sent.header }));
            }
        }
    }

    #[inline]
    fn tracker<'a, 'b, 'c>(
        &'a mut self,
        at_ns: u64,
        tables: &'a ReplayTables<'b, 'c>,
    ) -> CallTracker<'a, &'a ReplayTables<'b, 'c>> {
        self.last_event_ns = at_ns.max(self.last_event_ns + 1);
        CallTracker { tables, thread: &mut self.state, now_ns: self.last_event_ns }
    }

    /// Applies one of the helper's events, and takes its arguments from the lane. Returns `None` if the event
    /// makes no sense.
    #[inline]
    pub fn apply_event(
        &mut self,
        event: Event,
        at_ns: u64,
        lane: &mut LaneReader,
        tables: &ReplayTables,
    ) -> Option<()> {
        if at_ns < self.on_cpu_since_ns {
            // The thread waited between taking the event's time and writing it, and the wait has already
            // been applied.
            self.state.clock.invalidate(at_ns);
        }
        let mut token = event.subject;
        let kind = event.action();
        let function = calls::function_of(token);
        if kind <= action::CLOSE_EARLIER && function >= FIRST_CALLEE {
            if usize::from(function) >= MAX_IDS {
                return None;
            }
            let id = tables.process.callees.borrow().get(function);
            if kind == action::ENTER && !tables.shared.has_room_for_callee() {
                self.send_text(record::CALLEE_OFF, id.into(), &[], tables);
                return Some(());
            }
            token = calls::token(token, id);
        }
        match kind {
            action::ENTER => {
                let flags = if event.is_trapped() { 0 } else { flag::NO_RESOURCES };
                let mut tracker = self.tracker(at_ns, tables);
                // A request is not a part of the script or the server that runs it.
                let is_framework = |root| tables.shared.entry_point(root).is_some_and(|row| !row.is_server);
                if tables.shared.entry_point(function).is_some()
                    && !tracker.root_function().is_some_and(is_framework)
                {
                    tracker.enter_as_root(token, flags);
                } else {
                    tracker.enter(token, flags, 0);
                }
            }
            action::RETURN | action::RAISE | action::CLOSE | action::CLOSE_RAISING => {
                // The helper counts the ends whose starts it has not seen, and writes none of them.
                let outcome = Outcome::of(matches!(kind, action::RAISE | action::CLOSE_RAISING));
                self.tracker(at_ns, tables).exit(token, outcome);
            }
            _ => return self.apply_rare_event(Event { subject: token, ..event }, at_ns, lane, tables),
        }
        Some(())
    }

    #[inline(never)]
    fn apply_rare_event(
        &mut self,
        event: Event,
        at_ns: u64,
        lane: &mut LaneReader,
        tables: &ReplayTables,
    ) -> Option<()> {
        let token = event.subject;
        match event.action() {
            kind @ (action::AWAIT | action::YIELD) => {
                if kind == action::AWAIT {
                    let Event { subject: code, stamp } = lane.take()?;
                    self.has_awaited = true;
                    let identity = calls::function_of(token).into();
                    tables.awaiting.set(StackFrame { code, instruction: stamp as u32, identity });
                }
                self.tracker(at_ns, tables).suspend(token, kind == action::AWAIT);
            }
            action::RESUME => self.tracker(at_ns, tables).resume(token),
            action::ABANDON => _ = self.tracker(at_ns, tables).abandon(token),
            action::CLOSE_EARLIER => _ = self.tracker(at_ns, tables).exit_at_last_step(token),
            kind @ (action::SWITCH | action::SWITCH_TO_CHILD) => {
                let entered = lane.take()?.subject;
                self.tracker(at_ns, tables).switch(event.subject, entered, kind == action::SWITCH_TO_CHILD);
            }
            action::CPU_TIME => self.apply_cpu_reading(CpuReading { at_ns, cpu_ns: event.subject }),
            action::TEST => self.send_test_change(&lane.take_text(event)?, tables),
            action::VALUE => {
                self.send_text(record::VALUE, event.subject >> 16, &lane.take_text(event)?, tables);
            }
            action::CALLEE => self.introduce_callee(event.subject >> 16, &lane.take_text(event)?, tables)?,
            action::QUERY_STACK => {
                tables.process.query_stacks.borrow_mut().add(event.subject >> 16, &lane.take_text(event)?);
            }
            action::QUERY => self.send_query(event.subject >> 16, at_ns, tables),
            action::CALLEE_OFF => {
                let id = tables.process.callees.borrow().get(event.subject as u16);
                self.send_text(record::CALLEE_OFF, id.into(), &[], tables);
            }
            _ => return None,
        }
        Some(())
    }

    /// Adds the time by which the thread's CPU clock has fallen behind. The helper reads that clock whenever
    /// two events are far enough apart for the thread to have left its CPU, so the time lies between the
    /// last event and this one.
    fn apply_cpu_reading(&mut self, now: CpuReading) {
        let Some(before) = self.cpu_reading.replace(now).filter(|before| before.cpu_ns < now.cpu_ns) else {
            return self.state.clock.invalidate(now.at_ns);
        };
        let off_cpu_ns = now.at_ns.saturating_sub(before.at_ns).saturating_sub(now.cpu_ns - before.cpu_ns);
        if off_cpu_ns >= MIN_OFF_CPU_NS {
            self.state.clock.add_off_cpu(off_cpu_ns.min(now.at_ns.saturating_sub(self.last_event_ns)), 0);
        }
    }

    fn header(&self, record: u32) -> MarkHeader {
        MarkHeader {
            record,
            process: self.state.process,
            thread: self.state.clock.thread(),
            ..MarkHeader::default()
        }
    }

    /// Sends a [`perfx_common::telemetry::marks::TestChange`].
    fn send_test_change(&self, id: &[u8], tables: &ReplayTables) {
        tables.send(&[bytemuck::bytes_of(&self.header(record::TEST)), id].concat());
    }

    fn send_text(&self, record: u32, detail: u64, text: &[u8], tables: &ReplayTables) {
        tables
            .send(&[bytemuck::bytes_of(&TextHeader { header: self.header(record), detail }), text].concat());
    }

    /// Sends the mark for a query whose stack has this hash.
    fn send_query(&mut self, hash: u64, at_ns: u64, tables: &ReplayTables) {
        if !tables.explains || self.state.current == 0 {
            return;
        }
        self.state.count_mark(at_ns);
        let header = MarkHeader {
            call_stack: self.state.call_stack.id as u32,
            since_ns: self.state.call_stack.since_ns,
            version: tables.version,
            at_ns,
            ..self.header(record::QUERY)
        };
        let head = StackHeader { header, ..StackHeader::default() };
        let stacks = tables.process.query_stacks.borrow();
        let words: Vec<u64> = [bytemuck::bytes_of(&head), stacks.get(hash)]
            .iter()
            .flat_map(|bytes| bytes.as_chunks().0)
            .map(|&word| u64::from_ne_bytes(word))
            .collect();
        tables.send(bytemuck::cast_slice(&words));
    }

    /// Handles [`action::CALLEE`], and tells the pipeline of the callee if it is new.
    fn introduce_callee(&self, detail: u64, text: &[u8], tables: &ReplayTables) -> Option<()> {
        let (id, is_new) = tables.shared.callees.borrow_mut().intern(text, detail >> 16);
        if is_new {
            self.send_text(record::CALLEE, detail & !0xffff | u64::from(id), text, tables);
        }
        tables.process.callees.borrow_mut().set(detail as u16, id)
    }
}
