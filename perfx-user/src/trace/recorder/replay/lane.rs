//! Copies the events of a ring out of the shared memory, and hands out each lane's in order.
//!
//! Copying is much faster than replaying. So a ring is emptied in time even during a burst that the replay
//! needs a while to catch up with, and the target cannot change an event that is being read.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use perfx_common::process::Loss;
use perfx_common::ring::{CHUNKS, EVENTS_PER_CHUNK, Event, Lane, MAX_CHUNKS_PER_RING};

use super::tables::SharedTables;
use crate::trace::recorder::arena::RingHandle;

/// No ring holds more unread events than this.
const MAX_UNREAD: u64 = MAX_CHUNKS_PER_RING as u64 * EVENTS_PER_CHUNK;

/// The events that have been copied out of one ring.
pub struct RingCopy {
    pub ring: RingHandle,
    pub lanes: Vec<LaneReader>,
    /// Whether the ring has claimed more events than it can hold. It is not read any further then.
    is_damaged: bool,
}

impl RingCopy {
    pub fn new(ring: RingHandle) -> Self {
        Self { ring, lanes: Vec::new(), is_damaged: false }
    }

    /// Copies the ring's new events, and takes over its counts of the calls that the helper has dropped.
    pub fn copy(&mut self, shared: &SharedTables) {
        if self.is_damaged {
            return;
        }
        let lanes = self.ring.used_lanes();
        self.lanes.resize_with(self.lanes.len().max(lanes.len()), LaneReader::default);
        let mut allowance = MAX_UNREAD;
        let mut pairs = self.lanes.iter_mut().zip(lanes);
        if pairs.try_for_each(|(reader, lane)| reader.copy(&self.ring, lane, &mut allowance)).is_none() {
            self.is_damaged = true;
            shared.add_losses(Loss::UnexpectedState, 1);
        }
        let dropped = &self.ring.dropped;
        for (cause, count) in [
            (Loss::RingBufferFull, &dropped.ring_full),
            (Loss::TableFull, &dropped.table_full),
            (Loss::StartNotSeen, &dropped.start_not_seen),
        ] {
            if count.load(Relaxed) != 0 {
                shared.add_losses(cause, count.swap(0, Relaxed));
            }
        }
    }
}

#[derive(Default)]
pub struct LaneReader {
    /// The id of the thread whose events come next.
    pub thread: u32,
    /// The number of events that have been copied.
    copied: u64,
    /// The chunk that holds the last of those.
    chunk: usize,
    /// The copied events that come first. This is empty only if `later` is.
    first: std::vec::IntoIter<Event>,
    later: VecDeque<Vec<Event>>,
    /// The number of events in `later`.
    later_count: usize,
}

impl LaneReader {
    /// Copies the lane's new events, and frees the chunks that they were in. Returns `None` if the lane claims
    /// more of them than `allowance`, which is reduced by their number.
    fn copy(&mut self, ring: &RingHandle, lane: &Lane, allowance: &mut u64) -> Option<()> {
        let memory = &ring.arena.memory;
        let written = lane.written.load(Acquire);
        *allowance = allowance.checked_sub(written.checked_sub(self.copied)?)?;
        while self.copied < written {
            let offset = self.copied % EVENTS_PER_CHUNK;
            if self.copied == 0 {
                self.chunk = usize::from(lane.first_chunk.load(Relaxed)) % CHUNKS;
            } else if offset == 0 {
                let next = usize::from(memory.links[self.chunk].load(Relaxed)) % CHUNKS;
                memory.free_chunk(ring.index, std::mem::replace(&mut self.chunk, next));
            }
            let count = (written - self.copied).min(EVENTS_PER_CHUNK - offset);
            let words = &memory.chunks[self.chunk][offset as usize..][..count as usize];
            let read = words
                .iter()
                .map(|[subject, stamp]| Event { subject: subject.load(Relaxed), stamp: stamp.load(Relaxed) });
            self.later.push_back(read.collect());
            self.later_count += count as usize;
            self.copied += count;
        }
        self.refill();
        Some(())
    }

    /// Returns the number of events that have been copied and not taken.
    pub fn backlog(&self) -> usize {
        self.first.len() + self.later_count
    }

    #[inline]
    pub fn peek(&self) -> Option<Event> {
        self.first.as_slice().first().copied()
    }

    #[inline]
    pub fn take(&mut self) -> Option<Event> {
        let event = self.first.next();
        self.refill();
        event
    }

    /// Takes the text that follows `event`.
    pub fn take_text(&mut self, event: Event) -> Option<Vec<u8>> {
        let mut text = Vec::with_capacity(event.argument_count() * size_of::<Event>());
        for _ in 0..event.argument_count() {
            text.extend(bytemuck::bytes_of(&self.take()?));
        }
        text.truncate(event.text_length());
        Some(text)
    }

    #[inline]
    fn refill(&mut self) {
        if self.first.len() == 0
            && let Some(events) = self.later.pop_front()
        {
            self.later_count -= events.len();
            self.first = events.into_iter();
        }
    }
}
