//! The accounting core. An engine only says that a call entered, was suspended, was resumed or
//! left; its time, its split and its place in the call tree are worked out here.

#[cfg(test)]
mod tests;
mod thread;
pub mod tree;

use bytemuck::{Pod, Zeroable};

pub use self::thread::{Parked, Strand, Thread};
use self::tree::Path;
use crate::clock::Stamp;
use crate::process::Loss;
use crate::telemetry::marks::record;

/// Names a call in flight within its process: where its frame is, and which function it is.
#[inline(always)]
pub fn token(frame: u64, function: u16) -> u64 {
    u64::from(function) << 48 | frame_of(frame)
}

#[inline(always)]
pub fn frame_of(token: u64) -> u64 {
    token & ((1 << 48) - 1)
}

#[inline(always)]
pub fn function_of(token: u64) -> u16 {
    (token >> 48) as u16
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Returned,
    Raised,
}

impl Outcome {
    #[inline(always)]
    pub fn of(raised: bool) -> Self {
        if raised { Self::Raised } else { Self::Returned }
    }
}

/// The bits of [`Call::flags`] and [`CallEvent::flags`].
pub mod flag {
    pub const RAISED: u16 = 1;
    /// It runs inside another call of the same function.
    pub const RECURSIVE: u16 = 2;
    /// Its suspensions cannot be seen, or one was missed, so only its wall time is known.
    pub const UNSTEPPED: u16 = 4;
    /// The call tree had no room for it.
    pub const OFF_TREE: u16 = 8;
    /// It may be no call at all. Its end will tell.
    pub const TENTATIVE: u16 = 16;
    /// Its parent is not waiting for it: it has yielded, or it is tentative.
    pub const RELEASED: u16 = 32;
    pub const NATIVE: u16 = 64;
    /// It has been suspended at an `await`.
    pub const AWAITED: u16 = 128;
    /// Garbage collections on its thread can be counted.
    pub const SEES_COLLECTIONS: u16 = 256;
}

/// The generation of a call that has ended. No window has this number.
pub const ENDED: u32 = 0;

/// A call in flight.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Call {
    /// While it is suspended, all but `at_ns` holds what it has spent.
    pub start: Stamp,
    /// Non-zero while it is suspended.
    pub left_ns: u64,
    /// For the engine to check later: the code object, or a native return address.
    pub tag: u64,
    /// Tokens are reused, so a parent is known by its start as well.
    parent: u64,
    parent_start_ns: u64,
    /// What the thread was running before this step.
    outer: u64,
    /// When this step began, and the one that it runs in.
    pub since_ns: u64,
    pub outer_since_ns: u64,
    path: u64,
    /// The time in which at least one traced call inside it was in progress. While one is,
    /// the time at which that stretch began has been subtracted already.
    children_ns: u64,
    active_children: u32,
    pub generation: u32,
    pub thread: u32,
    pub flags: u16,
    unused: u16,
}

impl Call {
    #[inline(always)]
    fn child_began(&mut self, at_ns: u64) {
        if self.active_children == 0 {
            self.children_ns = self.children_ns.wrapping_sub(at_ns);
        }
        self.active_children += 1;
    }

    #[inline(always)]
    fn child_ended(&mut self, at_ns: u64) {
        if self.active_children == 1 {
            self.children_ns = self.children_ns.wrapping_add(at_ns);
        }
        self.active_children = self.active_children.saturating_sub(1);
    }

    /// Takes up the time of a suspended call again, on the thread that `now` is from.
    #[inline(always)]
    fn wake(&mut self, now: &Stamp) {
        let away_ns = now.at_ns.saturating_sub(core::mem::take(&mut self.left_ns));
        self.start.suspended_ns = self.start.suspended_ns.wrapping_add(away_ns);
        self.start.reflect(now);
    }
}

/// One finished call, as it travels through the ring buffer.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CallEvent {
    pub record: u32,
    pub strand: u32,
    /// On the monotonic clock.
    pub start_ns: u64,
    pub wall_ns: u64,
    pub self_ns: u64,
    pub runqueue_ns: u64,
    pub blocked_ns: u64,
    pub suspended_ns: u64,
    pub path: u64,
    pub process: u64,
    /// When its last step began, and the one that it ran in. Zero if it ended between steps.
    pub since_ns: u64,
    pub outer_since_ns: u64,
    pub marks: u32,
    /// Of the process, at the end.
    pub resident_pages: u32,
    pub context_switches: u32,
    pub copy_samples: u32,
    pub thread: u32,
    pub function: u16,
    pub flags: u16,
}

impl CallEvent {
    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    pub fn cpu_ns(&self) -> u64 {
        self.wall_ns - self.runqueue_ns - self.blocked_ns - self.suspended_ns
    }
}

/// One process's share of the kernel's tables.
pub trait Tables {
    fn with_call<R>(&self, token: u64, change: impl FnOnce(&mut Call) -> R) -> Option<R>;
    fn insert(&self, token: u64, call: &Call) -> bool;
    fn remove(&self, token: u64);
    fn path(&self, id: u64) -> Option<Path>;
    fn add_path(&self, id: u64, path: &Path) -> bool;
    fn park(&self, greenlet: u64, parked: &Parked) -> bool;
    fn unpark(&self, greenlet: u64, restore: impl FnOnce(&Parked));
    /// Sends the event that `fill` writes.
    fn report(&self, fill: impl FnOnce(&mut CallEvent));
    /// Marks the end of a step, if calls are explained.
    fn report_step(&self, thread: &mut Thread, token: u64, call: &Call, until_ns: u64, awaiting: bool);
    fn lose(&self, cause: Loss);
}

/// The books of one thread, at one hit.
pub struct Account<'a, T> {
    pub tables: T,
    pub thread: &'a mut Thread,
    pub now_ns: u64,
}

impl<'a, T: Tables> Account<'a, T> {
    /// The thread's clock must have been booked up to `now_ns`.
    #[inline(always)]
    pub fn new(tables: T, thread: &'a mut Thread, now_ns: u64, generation: u32) -> Self {
        if core::mem::replace(&mut thread.generation, generation.into()) != u64::from(generation) {
            thread.current = 0;
            thread.waiting_call = 0;
        }
        Self { tables, thread, now_ns }
    }

    #[inline(always)]
    pub fn generation(&self) -> u32 {
        self.thread.generation as u32
    }

    #[inline(always)]
    fn now(&self) -> Stamp {
        self.thread.clock.stamp(self.now_ns)
    }

    /// The call at `token`, unless it is from an earlier generation.
    #[inline(always)]
    pub fn with_call<R>(&self, token: u64, change: impl FnOnce(&mut Call) -> R) -> Option<R> {
        if token == 0 {
            return None;
        }
        self.tables.with_call(token, |call| (call.generation == self.generation()).then(|| change(call)))?
    }

    #[inline(always)]
    pub fn is_open(&self, token: u64) -> bool {
        self.with_call(token, |_| ()).is_some()
    }

    /// A call begins inside the one that the thread is running.
    #[inline(always)]
    pub fn enter(&mut self, token: u64, flags: u16, tag: u64) {
        if self.abandon(token) {
            self.tables.lose(Loss::EndNotSeen);
        }
        self.enter_under(self.thread.caller(), token, flags, tag);
    }

    /// A call begins inside `parent`. No call may be open at `token`.
    #[inline(always)]
    pub fn enter_under(&mut self, parent: u64, token: u64, flags: u16, tag: u64) {
        let is_sure = flags & flag::TENTATIVE == 0;
        let mut call = Call {
            start: self.now(),
            tag,
            outer: self.thread.current,
            since_ns: self.now_ns,
            outer_since_ns: self.thread.since_ns(),
            generation: self.generation(),
            thread: self.thread.clock.thread(),
            flags: if is_sure { flags } else { flags | flag::RELEASED },
            ..Call::default()
        };
        self.with_call(parent, |above| {
            (call.parent, call.parent_start_ns, call.path) = (parent, above.start.at_ns, above.path);
            call.flags |= above.flags & flag::OFF_TREE;
        });
        if call.parent != 0 && function_of(parent) == function_of(token) {
            call.flags |= flag::RECURSIVE;
        } else {
            call.flags |= tree::descend(&self.tables, &mut call.path, function_of(token));
        }
        if self.tables.with_call(token, |old| *old = call).is_none() && !self.tables.insert(token, &call) {
            return self.tables.lose(Loss::TableFull);
        }
        if is_sure {
            self.with_call(call.parent, |above| above.child_began(self.now_ns));
        }
        if flags & flag::UNSTEPPED == 0 {
            self.thread.run(token, self.now_ns, call.parent == 0 || call.parent == self.thread.waiting_call);
        }
    }

    /// A call gives up its thread. If it is `awaiting`, its parent is still waiting for it.
    #[inline(always)]
    pub fn suspend(&mut self, token: u64, awaiting: bool) {
        let (now_ns, generation, thread) = (self.now_ns, self.generation(), &mut *self.thread);
        self.tables.with_call(token, |call| {
            if call.generation != generation || call.left_ns != 0 {
                return;
            }
            call.flags |= if awaiting { flag::AWAITED } else { 0 };
            // Most of a generator's steps have nothing to tell.
            if call.flags & flag::AWAITED != 0 || thread.notes.last_mark_ns >= call.since_ns {
                self.tables.report_step(thread, token, call, now_ns, awaiting);
            }
        });
        let outer = self.with_call(token, |call| {
            if call.left_ns == 0 {
                call.left_ns = self.now_ns;
                call.start.reflect(&self.now());
                if !awaiting {
                    self.release_parent(call, self.now_ns);
                }
            }
            (call.outer, call.outer_since_ns)
        });
        if let Some(outer) = outer {
            (self.thread.current, self.thread.strand.since_ns) = outer;
        }
    }

    #[inline(always)]
    pub fn resume(&mut self, token: u64) {
        let outer = self.thread.current;
        let caller = self.thread.caller();
        let resumed = self.with_call(token, |call| {
            if call.left_ns == 0 {
                // Its suspension was missed, so its split can no longer be trusted.
                call.start.breaks = call.start.breaks.wrapping_add(1);
                return;
            }
            call.wake(&self.now());
            (call.outer, call.thread) = (outer, self.thread.clock.thread());
            (call.since_ns, call.outer_since_ns) = (self.now_ns, self.thread.since_ns());
            // A generator's step counts against whichever call asked for it.
            if call.flags & flag::RELEASED != 0 {
                self.with_call(caller, |above| {
                    above.child_began(self.now_ns);
                    (call.parent, call.parent_start_ns) = (caller, above.start.at_ns);
                    call.flags &= !flag::RELEASED;
                });
            }
        });
        if resumed.is_some() {
            self.thread.run(token, self.now_ns, outer == 0);
        }
    }

    /// A call ends now. False if its start was not seen.
    #[inline(always)]
    pub fn exit(&mut self, token: u64, outcome: Outcome) -> bool {
        self.close(token, |account, call| account.report(token, call, account.now_ns, outcome))
    }

    /// A generator turns out to have been closed at some time after its last step.
    #[inline(always)]
    pub fn exit_at_last_step(&mut self, token: u64) -> bool {
        self.close(token, |account, call| account.report(token, call, call.left_ns, Outcome::Returned))
    }

    /// Forgets a call. False if there was none.
    #[inline(always)]
    pub fn abandon(&mut self, token: u64) -> bool {
        self.close(token, |_, _| ())
    }

    #[inline(always)]
    fn close(&mut self, token: u64, settle: impl FnOnce(&Self, &mut Call)) -> bool {
        let Some(outer) = self.with_call(token, |call| {
            let is_running = call.left_ns == 0 && call.flags & flag::UNSTEPPED == 0;
            let is_on_top = is_running && call.thread == self.thread.clock.thread();
            settle(self, call);
            self.release_parent(call, self.now_ns);
            (call.generation, call.thread) = (ENDED, self.thread.clock.thread());
            if is_on_top {
                (call.outer, call.outer_since_ns)
            } else {
                (self.thread.current, self.thread.since_ns())
            }
        }) else {
            return false;
        };
        (self.thread.current, self.thread.strand.since_ns) = outer;
        self.thread.retire(&self.tables, token);
        true
    }

    #[inline(always)]
    fn release_parent(&self, call: &mut Call, at_ns: u64) {
        if call.flags & flag::RELEASED == 0 {
            call.flags |= flag::RELEASED;
            self.with_parent(call, |above| above.child_ended(at_ns));
        }
    }

    #[inline(always)]
    fn with_parent(&self, call: &Call, change: impl FnOnce(&mut Call)) {
        self.with_call(call.parent, |above| {
            (above.start.at_ns == call.parent_start_ns).then(|| change(above))
        });
    }

    #[inline(always)]
    fn report(&self, token: u64, call: &mut Call, end_ns: u64, outcome: Outcome) {
        let start_ns = call.start.at_ns;
        if call.flags & flag::UNSTEPPED != 0 {
            call.start = Stamp::default();
        } else if call.left_ns == 0 {
            call.start.reflect(&self.now());
        } else {
            call.start.suspended_ns = call.start.suspended_ns.wrapping_add(end_ns.wrapping_sub(call.left_ns));
        }
        let wall_ns = end_ns.wrapping_sub(start_ns);
        if end_ns < start_ns || call.start.thread != 0 {
            return self.tables.lose(Loss::UnexpectedState);
        }
        if !call.start.is_sound(wall_ns) {
            (call.start, call.flags) = (Stamp::default(), call.flags | flag::UNSTEPPED);
        }
        if call.flags & flag::TENTATIVE != 0 {
            self.with_parent(call, |above| {
                above.child_began(start_ns);
                above.child_ended(end_ns);
            });
        }
        let children_ns = call.children_ns.wrapping_add(if call.active_children == 0 { 0 } else { end_ns });
        self.tables.report(|event| {
            *event = CallEvent {
                record: record::CALL,
                strand: self.thread.strand.id as u32,
                since_ns: if call.left_ns == 0 { call.since_ns } else { 0 },
                outer_since_ns: call.outer_since_ns,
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
                flags: call.flags | self.thread.notes.call_flags | u16::from(outcome == Outcome::Raised),
            };
        });
    }

    /// The thread goes from one greenlet to another, however many calls each is in.
    ///
    /// A call that switches to a child greenlet, as an async ORM's calls do, is the parent of
    /// the calls made there. That goes no further, so a hub does not pass a caller on to its workers.
    #[inline(always)]
    pub fn switch(&mut self, from: u64, to: u64, is_to_child: bool) {
        let (current, generation) = (core::mem::take(&mut self.thread.current), self.thread.generation);
        self.thread.waiting_call = if is_to_child { current } else { 0 };
        let parked = Parked { left: self.now(), current, strand: self.thread.strand, generation };
        self.thread.strand.id = self.now_ns;
        if current != 0 && !self.tables.park(from, &parked) {
            self.tables.lose(Loss::TableFull);
        }
        // Calls whose greenlet is not restored below must not be given this one's time.
        self.thread.clock.break_off(self.now_ns);
        self.tables.unpark(to, |parked| {
            if parked.generation == generation {
                self.thread.clock.rewind(&parked.left, self.now_ns);
                (self.thread.current, self.thread.strand) = (parked.current, parked.strand);
            }
        });
    }
}
