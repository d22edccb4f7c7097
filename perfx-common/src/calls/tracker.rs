//! Turns the starts, suspensions, resumptions and ends of calls into [`CallEvent`]s.

use super::completed::{CallEvent, Outcome};
use super::in_flight::{ENDED_GENERATION, InFlightCall};
use super::tables::{CallTables, GreenletTable};
use super::thread::{ParkedGreenlet, TracedThread};
use super::token::function_of;
use super::{flag, tree};
use crate::clock::ClockReading;
use crate::hook::FIRST_CALLEE;
use crate::process::Loss;
use crate::telemetry::marks::record;

/// Updates the calls of one thread. A tracker lives for one hit.
pub struct CallTracker<'a, T> {
    pub tables: T,
    pub thread: &'a mut TracedThread,
    /// The time of the hit.
    pub now_ns: u64,
}

impl<'a, T: CallTables> CallTracker<'a, T> {
    /// Creates the tracker for a hit. The thread's clock must be up to date at `now_ns`.
    #[inline(always)]
    pub fn new(tables: T, thread: &'a mut TracedThread, now_ns: u64, generation: u32) -> Self {
        thread.enter_generation(generation);
        Self { tables, thread, now_ns }
    }

    #[inline(always)]
    pub fn generation(&self) -> u32 {
        self.thread.generation as u32
    }

    #[inline(always)]
    fn now(&self) -> ClockReading {
        self.thread.clock.read(self.now_ns)
    }

    /// Runs `change` on the call at `token`. Returns `None` if there is no such call in this generation.
    #[inline(always)]
    pub fn with_call<R>(&self, token: u64, change: impl FnOnce(&mut InFlightCall) -> R) -> Option<R> {
        if token == 0 {
            return None;
        }
        self.tables.with_call(token, |call| {
            if call.generation == self.generation() { Some(change(call)) } else { None }
        })?
    }

    #[inline(always)]
    pub fn is_open(&self, token: u64) -> bool {
        self.with_call(token, |_| ()).is_some()
    }

    /// Starts a call inside the one that the thread is running. If an earlier call is still open at
    /// `token`, its end was missed, so that earlier call is counted as a loss.
    #[inline(always)]
    pub fn enter(&mut self, token: u64, flags: u16, tag: u64) {
        if self.abandon(token) {
            self.tables.count_loss(Loss::EndNotSeen);
        }
        self.enter_under(self.thread.caller(), token, flags, tag);
    }

    /// Does what [`Self::enter`] does, but makes the call a root of the call tree.
    pub fn enter_as_root(&mut self, token: u64, flags: u16) {
        if self.abandon(token) {
            self.tables.count_loss(Loss::EndNotSeen);
        }
        self.enter_under(0, token, flags, 0);
    }

    /// Returns the function at the root of the call tree above the call that the thread is running.
    pub fn root_function(&self) -> Option<u16> {
        let path = self.with_call(self.thread.caller(), |call| call.path)?;
        let step = |id| if id == tree::ROOT { None } else { tree::last_step(id, |id| self.tables.path(id)) };
        let steps = core::iter::successors(step(path), |inner| step(inner.parent));
        Some(steps.take(tree::MAX_DEPTH).last()?.function as u16)
    }

    /// Starts a call inside `parent`. No call may be open at `token`.
    #[inline(always)]
    pub fn enter_under(&mut self, parent: u64, token: u64, flags: u16, tag: u64) {
        let is_certain = flags & flag::TENTATIVE == 0;
        let mut call = InFlightCall {
            start: self.now(),
            tag,
            outer: self.thread.current,
            since_ns: self.now_ns,
            outer_since_ns: self.thread.since_ns(),
            generation: self.generation(),
            thread: self.thread.clock.thread(),
            flags: if is_certain { flags } else { flags | flag::DETACHED },
            ..InFlightCall::default()
        };
        self.with_call(parent, |parent_call| {
            call.parent = parent;
            call.parent_start_ns = parent_call.start.at_ns;
            let is_callee = cfg!(not(target_arch = "bpf")) && function_of(parent) >= FIRST_CALLEE;
            call.owner_start_ns =
                if is_callee { parent_call.owner_start_ns } else { parent_call.start.at_ns };
            call.path = parent_call.path;
            call.flags |= parent_call.flags & flag::OFF_TREE;
        });
        if call.parent != 0 && function_of(parent) == function_of(token) {
            call.flags |= flag::RECURSIVE;
        } else {
            call.flags |= tree::descend(&self.tables, &mut call.path, function_of(token));
        }
        // Overwriting a spare entry is much cheaper than inserting a new one.
        if self.tables.with_call(token, |old| *old = call).is_none() && !self.tables.insert(token, &call) {
            return self.tables.count_loss(Loss::TableFull);
        }
        if is_certain {
            self.with_call(call.parent, |parent_call| parent_call.child_began(self.now_ns));
        }
        if flags & flag::WALL_TIME_ONLY == 0 {
            let is_outermost = call.parent == 0 || call.parent == self.thread.waiting_call;
            self.thread.run(token, self.now_ns, is_outermost);
        }
    }

    /// Ends a step of a call that will go on later.
    ///
    /// A call that is `awaiting` stays an active child of its parent, which is still waiting for it. A call
    /// that yields does not, because its parent runs on.
    #[inline(always)]
    pub fn suspend(&mut self, token: u64, awaiting: bool) {
        let now_ns = self.now_ns;
        let generation = self.generation();
        let thread = &mut *self.thread;
        self.tables.with_call(token, |call| {
            if call.generation != generation || call.suspended_at_ns != 0 {
                return;
            }
            call.flags |= if awaiting { flag::AWAITED } else { 0 };
            // A generator's step is reported only if a mark was made during it. Most steps have none.
            if call.flags & flag::AWAITED != 0 || thread.telemetry.last_mark_ns >= call.since_ns {
                self.tables.report_step(thread, token, call, now_ns, awaiting);
            }
        });
        let outer = self.with_call(token, |call| {
            if call.suspended_at_ns == 0 {
                call.suspended_at_ns = self.now_ns;
                call.start.subtract_from(&self.now());
                if !awaiting {
                    self.detach_from_parent(call, self.now_ns);
                }
            }
            (call.outer, call.outer_since_ns)
        });
        if let Some(outer) = outer {
            (self.thread.current, self.thread.call_stack.since_ns) = outer;
        }
    }

    /// Starts the next step of a suspended call, possibly on another thread.
    #[inline(always)]
    pub fn resume(&mut self, token: u64) {
        let outer = self.thread.current;
        let caller = self.thread.caller();
        let resumed = self.with_call(token, |call| {
            if call.suspended_at_ns == 0 {
                // The suspension was missed, so the split of the call's time can no longer be trusted.
                call.start.inconsistencies = call.start.inconsistencies.wrapping_add(1);
                return;
            }
            call.resume(&self.now());
            call.thread = self.thread.clock.thread();
            call.outer = outer;
            call.outer_since_ns = self.thread.since_ns();
            call.since_ns = self.now_ns;
            // A generator's step is a child of whichever call asked for the next value.
            if call.flags & flag::DETACHED != 0 {
                self.with_call(caller, |parent_call| {
                    parent_call.child_began(self.now_ns);
                    call.parent_start_ns = parent_call.start.at_ns;
                    call.parent = caller;
                    call.flags &= !flag::DETACHED;
                });
            }
        });
        if resumed.is_some() {
            self.thread.run(token, self.now_ns, outer == 0);
        }
    }

    /// Ends a call now and reports it. Returns false if its start was not seen.
    #[inline(always)]
    pub fn exit(&mut self, token: u64, outcome: Outcome) -> bool {
        self.close(token, |tracker, call| tracker.report(token, call, tracker.now_ns, outcome))
    }

    /// Ends a generator that was closed at some unknown time after its last step, and reports it as ending
    /// with that step. Returns false if its start was not seen.
    #[inline(always)]
    pub fn exit_at_last_step(&mut self, token: u64) -> bool {
        self.close(token, |tracker, call| {
            tracker.report(token, call, call.suspended_at_ns, Outcome::Returned);
        })
    }

    /// Ends a call without reporting it. Returns false if no call was open at `token`.
    #[inline(always)]
    pub fn abandon(&mut self, token: u64) -> bool {
        self.close(token, |_, _| ())
    }

    /// Runs `finish` on the call at `token`, and then takes the call off its thread and out of the table.
    #[inline(always)]
    fn close(&mut self, token: u64, finish: impl FnOnce(&Self, &mut InFlightCall)) -> bool {
        let Some(outer) = self.with_call(token, |call| {
            let is_running = call.suspended_at_ns == 0 && call.flags & flag::WALL_TIME_ONLY == 0;
            let is_on_top = is_running && call.thread == self.thread.clock.thread();
            finish(self, call);
            self.detach_from_parent(call, self.now_ns);
            call.thread = self.thread.clock.thread();
            call.generation = ENDED_GENERATION;
            if is_on_top {
                (call.outer, call.outer_since_ns)
            } else {
                (self.thread.current, self.thread.since_ns())
            }
        }) else {
            return false;
        };
        (self.thread.current, self.thread.call_stack.since_ns) = outer;
        self.thread.retire(&self.tables, token);
        true
    }

    /// Stops counting `call` as an active child of its parent.
    #[inline(always)]
    fn detach_from_parent(&self, call: &mut InFlightCall, at_ns: u64) {
        if call.flags & flag::DETACHED == 0 {
            call.flags |= flag::DETACHED;
            self.with_parent(call, |parent_call| parent_call.child_ended(at_ns));
        }
    }

    /// Runs `change` on the parent of `call`, unless the parent has ended and its token has been reused.
    #[inline(always)]
    fn with_parent(&self, call: &InFlightCall, change: impl FnOnce(&mut InFlightCall)) {
        self.with_call(call.parent, |parent_call| {
            if parent_call.start.at_ns == call.parent_start_ns {
                change(parent_call);
            }
        });
    }

    /// Works out what `call` has spent up to `end_ns`, and sends its event.
    #[inline(always)]
    fn report(&self, token: u64, call: &mut InFlightCall, end_ns: u64, outcome: Outcome) {
        let start_ns = call.start.at_ns;
        if call.flags & flag::WALL_TIME_ONLY != 0 {
            call.start = ClockReading::default();
        } else if call.suspended_at_ns == 0 {
            call.start.subtract_from(&self.now());
        } else {
            call.start.suspended_ns =
                call.start.suspended_ns.wrapping_add(end_ns.wrapping_sub(call.suspended_at_ns));
        }
        let wall_ns = end_ns.wrapping_sub(start_ns);
        // `call.start.thread` now holds a difference of thread ids. It is non-zero if a step began and
        // ended on different threads.
        if end_ns < start_ns || call.start.thread != 0 {
            return self.tables.count_loss(Loss::UnexpectedState);
        }
        if !call.start.is_consistent(wall_ns) {
            call.start = ClockReading::default();
            call.flags |= flag::WALL_TIME_ONLY;
        }
        // A tentative call is subtracted from its parent's self time only now that it is confirmed.
        if call.flags & flag::TENTATIVE != 0 {
            self.with_parent(call, |parent_call| {
                parent_call.child_began(start_ns);
                parent_call.child_ended(end_ns);
            });
        }
        let children_ns = call.children_ns.wrapping_add(if call.active_children == 0 { 0 } else { end_ns });
        self.tables.report(|event| {
            *event = CallEvent {
                record: record::CALL,
                call_stack: self.thread.call_stack.id as u32,
                since_ns: if call.suspended_at_ns == 0 { call.since_ns } else { 0 },
                outer_since_ns: call.outer_since_ns,
                owner_start_ns: call.owner_start_ns,
                marks: call.start.marks as u32,
                resident_pages: self.thread.resident_pages(),
                start_ns,
                wall_ns,
                self_ns: wall_ns.saturating_sub(children_ns),
                runqueue_ns: call.start.runqueue_ns,
                blocked_ns: call.start.blocked_ns,
                suspended_ns: call.start.suspended_ns,
                path: call.path,
                process: self.thread.process,
                context_switches: call.start.context_switches,
                copy_samples: call.start.copy_samples,
                thread: call.thread,
                function: function_of(token),
                flags: call.flags | self.thread.telemetry.call_flags | u16::from(outcome == Outcome::Raised),
            };
        });
    }
}

impl<T: CallTables + GreenletTable> CallTracker<'_, T> {
    /// Moves the thread from one greenlet to another, however many calls each of them is in.
    ///
    /// A call that switches to a child greenlet, as the calls of an async ORM do, becomes the parent of the
    /// calls made there. The parent is remembered only until the next switch. So if a call switches to a
    /// hub (a greenlet that schedules others), it does not become the parent of the calls in those other
    /// greenlets.
    #[inline(always)]
    pub fn switch(&mut self, from: u64, to: u64, is_to_child: bool) {
        let current = core::mem::take(&mut self.thread.current);
        let generation = self.thread.generation;
        self.thread.waiting_call = if is_to_child { current } else { 0 };
        let parked =
            ParkedGreenlet { left: self.now(), current, call_stack: self.thread.call_stack, generation };
        self.thread.call_stack.id = self.now_ns;
        if current != 0 && !self.tables.park(from, &parked) {
            self.tables.count_loss(Loss::TableFull);
        }
        // If `to` has no saved state to restore below, the clock still holds the totals of `from`. The
        // clock is invalidated so that the calls in `to` are not charged with that time.
        self.thread.clock.invalidate(self.now_ns);
        if let Some(parked) = self.tables.unpark(to)
            && parked.generation == generation
        {
            self.thread.clock.rewind(&parked.left, self.now_ns);
            self.thread.current = parked.current;
            self.thread.call_stack = parked.call_stack;
        }
    }
}
