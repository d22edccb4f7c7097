//! The shared memory in which the hook engine's helper records events, and the code that writes them.
//!
//! An interpreter maps one [`Arena`] when the helper starts. Its forks inherit the mapping, so each can claim
//! a [`Ring`] of its own with no system call. A ring's events lie in *chunks*, which come from a pool that
//! the whole arena shares, and which perfx gives back once it has read them.
//!
//! A ring has several *lanes*. A lane is a sequence of events with one writer at a time. With the GIL only
//! the first lane is used. Without it, a thread writes to any lane that no other thread is using.
//!
//! Every process of an arena can write to all of it, so neither side trusts a value that it reads here.
//!
//! The helper compiles this file too, so the file must not use any module but `hook`, and must not panic.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use crate::hook::{MAX_FUNCTIONS, TEXT_BYTES, VALUE_BYTES, action};

/// The number of stacks of SQLite's queries that the helper and the replay remember. A stack's hash gives its slot.
pub const QUERY_STACKS: usize = 128;
pub const RINGS: usize = 1_024;
pub const LANES: usize = 64;
pub const CHUNKS: usize = 2_560;
pub const EVENTS_PER_CHUNK: u64 = 1_024;
/// The most chunks that one ring holds, which come to 4 MB.
pub const MAX_CHUNKS_PER_RING: u32 = 256;
/// No call is admitted once a ring or the pool has only this many chunks left. They are kept for the ends of
/// the calls that have been admitted.
const RESERVED_CHUNKS: u32 = 32;
pub const QUEUED_REQUESTS: u64 = 64;

/// One event, or an argument of the event before it. [`crate::hook::action`] says what each action's words
/// mean.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// What the event is about, which is usually the token of a call.
    pub subject: u64,
    /// The action in the low byte, and above it the low 56 bits of the time in ticks.
    pub stamp: u64,
}

impl Event {
    /// This bit of the action's byte says that the helper took a trap for the event.
    pub const TRAPPED: u8 = 0x80;

    #[inline]
    pub fn new(action: u8, subject: u64, ticks: u64) -> Self {
        Self { subject, stamp: ticks << 8 | u64::from(action) }
    }

    #[inline]
    pub fn action(self) -> u8 {
        self.stamp as u8 & !Self::TRAPPED
    }

    #[inline]
    pub fn is_trapped(self) -> bool {
        self.stamp as u8 & Self::TRAPPED != 0
    }

    /// Returns how many arguments follow the event.
    pub fn argument_count(self) -> usize {
        match self.action() {
            action::AWAIT | action::SWITCH | action::SWITCH_TO_CHILD => 1,
            action::TEST | action::VALUE | action::CALLEE | action::QUERY_STACK => {
                self.text_length().div_ceil(size_of::<Self>())
            }
            _ => 0,
        }
    }

    /// Returns the length of the text that follows an event which has some.
    pub fn text_length(self) -> usize {
        usize::from(self.subject as u16).min(if self.action() == action::VALUE {
            VALUE_BYTES
        } else {
            TEXT_BYTES
        })
    }

    /// Returns the event's whole time, given any time within a few weeks of it.
    #[inline]
    pub fn ticks(self, near: u64) -> u64 {
        near.wrapping_add_signed((self.stamp & !0xff).wrapping_sub(near << 8).cast_signed() >> 8)
    }
}

/// The values of [`Ring::levels`], by which the overhead guard limits what a function costs.
pub mod level {
    /// The function's calls are recorded, and take a trap if the trace uses traps.
    pub const FULL: u8 = 0;
    /// The function's calls are recorded without a trap.
    pub const TIMED: u8 = 1;
    /// No new call of the function is admitted.
    pub const OFF: u8 = 2;
}

/// The values of [`Arena::states`].
pub mod state {
    pub const FREE: u32 = 0;
    /// A process has claimed the ring, and has yet to say who it is.
    pub const CLAIMED: u32 = 1;
    pub const READY: u32 = 2;
}

/// The calls that a helper could not record.
#[repr(C)]
pub struct DroppedCalls {
    pub ring_full: AtomicU64,
    pub table_full: AtomicU64,
    pub start_not_seen: AtomicU64,
}

#[repr(C, align(64))]
pub struct Lane {
    /// The number of events that have been written in full.
    pub written: AtomicU64,
    pub first_chunk: AtomicU16,
}

/// A request to perfx. See [`crate::hook::request`].
#[repr(C)]
pub struct QueuedRequest {
    /// The request's position in the queue plus one. It is written last.
    pub serial: AtomicU64,
    pub question: AtomicU64,
    pub ticks: AtomicU64,
    pub arguments: [AtomicU64; 2],
}

/// All that one process shares with perfx.
#[repr(C, align(4096))]
pub struct Ring {
    /// The process's pid in its own namespace.
    pub pid: AtomicU32,
    /// The pid of the process that forked this one, or zero in the process that mapped the arena.
    pub parent_pid: AtomicU32,
    /// Non-zero if the process is not in the pid namespace of the one that mapped the arena.
    pub is_in_other_namespace: AtomicU32,
    pub claimed_ticks: AtomicU64,
    pub chunks_held: AtomicU32,
    /// No lane from this index on has been used.
    pub lanes_used: AtomicU32,
    pub dropped: DroppedCalls,
    /// The number of times that the helper has read a thread's CPU clock.
    pub cpu_readings: AtomicU64,
    /// The [`Event::stamp`] of a gap that has not been written to a lane yet, or zero.
    pub unwritten_gap: AtomicU64,
    pub requests_sent: AtomicU64,
    pub requests_read: AtomicU64,
    /// When the helper found that the lease had run out, until perfx has taken note. Otherwise it is zero.
    pub lease_expired_ticks: AtomicU64,
    /// Non-zero if a notification of missed calls did not fit in the queue.
    pub has_dropped_request: AtomicU32,
    /// About how many events the callees have had.
    pub callee_events: AtomicU32,
    /// How many times the overhead guard has doubled the time below which a callee is switched off.
    pub callee_doublings: AtomicU32,
    pub requests: [QueuedRequest; QUEUED_REQUESTS as usize],
    pub lanes: [Lane; LANES],
    /// The [`level`] of each function. Only perfx writes these, once the ring is ready.
    pub levels: [AtomicU8; MAX_FUNCTIONS],
    /// The levels with which the process's forks begin. Only perfx writes these.
    pub fork_levels: [AtomicU8; MAX_FUNCTIONS],
    /// About how many events each function has had. Without a GIL, some increments are lost.
    pub events: [AtomicU32; MAX_FUNCTIONS],
}

#[repr(C, align(4096))]
pub struct Arena {
    /// This number changes whenever a ring has been claimed.
    pub claims: AtomicU32,
    pub chunks_held: AtomicU32,
    /// The calls of the processes for which no ring was free.
    pub calls_without_ring: AtomicU64,
    /// The [`state`] of each ring.
    pub states: [AtomicU32; RINGS],
    /// For each chunk, the index of the ring that holds it plus one, or zero if it is free.
    pub holders: [AtomicU16; CHUNKS],
    /// For each chunk, the one that follows it in its lane.
    pub links: [AtomicU16; CHUNKS],
    pub rings: [Ring; RINGS],
    pub chunks: [[[AtomicU64; 2]; EVENTS_PER_CHUNK as usize]; CHUNKS],
}

impl Arena {
    #[inline]
    pub fn ring(&self, index: usize) -> &Ring {
        &self.rings[index % RINGS]
    }

    /// Claims the first free ring, has `describe` fill it in, and then lets perfx find it.
    pub fn claim_ring(&self, describe: impl FnOnce(&Ring)) -> Option<usize> {
        let claim = |found: &AtomicU32| found.compare_exchange(state::FREE, state::CLAIMED, Acquire, Relaxed);
        let index = self.states.iter().position(|found| claim(found).is_ok())?;
        describe(self.ring(index));
        self.states[index % RINGS].store(state::READY, Release);

        self.claims.fetch_add(1, Release);
        Some(index)
    }

    /// Returns whether the ring has room for another call, beside what is kept for the calls in progress.
    #[inline]
    pub fn admits_calls(&self, ring: &Ring) -> bool {
        ring.chunks_held.load(Relaxed) < MAX_CHUNKS_PER_RING - RESERVED_CHUNKS
            && self.chunks_held.load(Relaxed) < CHUNKS as u32 - RESERVED_CHUNKS
    }

    /// Returns whether the ring holds half of the chunks that it may, because perfx is not keeping up.
    pub fn is_half_full(&self, ring: &Ring) -> bool {
        ring.chunks_held.load(Relaxed) >= MAX_CHUNKS_PER_RING / 2
            || self.chunks_held.load(Relaxed) >= CHUNKS as u32 / 2
    }

    /// Takes the lowest free chunk, so that a process with few calls keeps using the same few pages.
    #[cold]
    fn take_chunk(&self, ring: usize) -> Option<u16> {
        if self.ring(ring).chunks_held.load(Relaxed) >= MAX_CHUNKS_PER_RING {
            return None;
        }
        let take = |holder: &AtomicU16| {
            holder.load(Relaxed) == 0 && holder.compare_exchange(0, ring as u16 + 1, Acquire, Relaxed).is_ok()
        };
        let chunk = self.holders.iter().position(take)?;
        self.ring(ring).chunks_held.fetch_add(1, Relaxed);
        self.chunks_held.fetch_add(1, Relaxed);
        Some(chunk as u16)
    }

    /// Gives a chunk back to the pool, if the ring holds it.
    pub fn free_chunk(&self, ring: usize, chunk: usize) {
        if self.holders[chunk % CHUNKS].compare_exchange(ring as u16 + 1, 0, Release, Relaxed).is_ok() {
            self.ring(ring).chunks_held.fetch_sub(1, Relaxed);
            self.chunks_held.fetch_sub(1, Relaxed);
        }
    }
}

impl Ring {
    /// Queues a request, and returns its serial number. Returns `None` if the queue is full.
    pub fn queue_request(&self, question: u64, ticks: u64, arguments: [u64; 2]) -> Option<u64> {
        let if_room = |sent: u64| {
            (sent.wrapping_sub(self.requests_read.load(Acquire)) < QUEUED_REQUESTS)
                .then(|| sent.wrapping_add(1))
        };
        let position = self.requests_sent.fetch_update(AcqRel, Acquire, if_room).ok()?;
        let entry = &self.requests[(position % QUEUED_REQUESTS) as usize];
        entry.question.store(question, Relaxed);
        entry.ticks.store(ticks, Relaxed);
        entry.arguments[0].store(arguments[0], Relaxed);
        entry.arguments[1].store(arguments[1], Relaxed);
        let serial = position.wrapping_add(1);
        entry.serial.store(serial, Release);
        Some(serial)
    }
}

/// The writer's position in one lane. It lies in the process's private memory.
#[derive(Clone, Copy, Default)]
pub struct LaneWriter {
    written: u64,
    /// The number of events that fit in all the chunks that the lane has had.
    capacity: u64,
    /// The chunk that holds the latest event.
    chunk: u16,
    /// The last chunk of the lane, which is `chunk` or the one after it.
    last_chunk: u16,
}

impl LaneWriter {
    pub const NEW: Self = Self { written: 0, capacity: 0, chunk: 0, last_chunk: 0 };

    #[inline]
    pub fn has_room(&self, events: u64) -> bool {
        self.written + events <= self.capacity
    }

    /// Adds a chunk to the lane, once it has no room for the next few events. Returns false if the ring is
    /// full.
    #[cold]
    pub fn grow(&mut self, arena: &Arena, ring: usize, lane: usize) -> bool {
        let Some(chunk) = arena.take_chunk(ring) else { return false };
        if self.capacity == 0 {
            arena.ring(ring).lanes[lane % LANES].first_chunk.store(chunk, Relaxed);
            arena.ring(ring).lanes_used.fetch_max(lane as u32 + 1, Release);
        } else {
            arena.links[usize::from(self.last_chunk) % CHUNKS].store(chunk, Relaxed);
        }
        self.last_chunk = chunk;
        self.capacity += EVENTS_PER_CHUNK;
        true
    }

    /// Writes an event, for which the lane must have room. perfx sees it only after [`Self::publish`].
    #[inline]
    pub fn push(&mut self, arena: &Arena, event: Event) {
        let offset = (self.written % EVENTS_PER_CHUNK) as usize;
        if offset == 0 {
            self.chunk = self.last_chunk;
        }
        let [subject, stamp] = &arena.chunks[usize::from(self.chunk) % CHUNKS][offset];
        subject.store(event.subject, Relaxed);
        stamp.store(event.stamp, Relaxed);
        self.written += 1;
    }

    /// Returns about where the next event goes.
    #[inline]
    pub fn next_address(&self, arena: &Arena) -> usize {
        let chunk = &arena.chunks[usize::from(self.chunk) % CHUNKS];
        core::ptr::from_ref(&chunk[(self.written % EVENTS_PER_CHUNK) as usize]).addr()
    }

    #[inline]
    pub fn publish(&self, lane: &Lane) {
        lane.written.store(self.written, Release);
    }
}
