//! An arena that perfx has mapped, and a handle on one of its rings.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use perfx_common::hook::request;
use perfx_common::ring::{LANES, Lane, QUEUED_REQUESTS, Ring};

use crate::sys::arena::MappedArena;
use crate::trace::backend::{HelperRequest, SchedulerEvents};
use crate::trace::ids::ProcessKey;

/// What tells a call's CPU time from its waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeSource {
    /// The backend reports each context switch.
    Scheduler,
    /// The helper reads its threads' CPU clocks.
    CpuClock,
    None,
}

/// What perfx knew of the interpreter that mapped an arena. It holds for that interpreter's forks too.
pub struct ArenaOrigin {
    pub process: ProcessKey,
    /// The number of the interpreter's version.
    pub version: u32,
    pub time_source: TimeSource,
    /// The backend reports context switches for as long as this lives.
    pub _scheduler: Option<SchedulerEvents>,
}

pub struct SharedArena {
    pub memory: MappedArena,
    pub origin: ArenaOrigin,
    pub number: u64,
}

#[derive(Clone)]
pub struct RingHandle {
    pub(super) arena: Arc<SharedArena>,
    pub(super) index: usize,
}

impl Deref for RingHandle {
    type Target = Ring;

    fn deref(&self) -> &Ring {
        self.arena.memory.ring(self.index)
    }
}

impl RingHandle {
    pub(super) fn is(&self, arena: u64, index: usize) -> bool {
        self.arena.number == arena && self.index == index
    }

    pub(super) fn used_lanes(&self) -> &[Lane] {
        &self.lanes[..(self.lanes_used.load(Acquire) as usize).min(LANES)]
    }

    /// Returns how many events the helper has written.
    pub fn event_count(&self) -> u64 {
        self.used_lanes().iter().fold(0, |sum, lane| sum.saturating_add(lane.written.load(Relaxed)))
    }

    /// Returns the key of the process with this pid in the namespace of the arena's first process.
    pub(super) fn key_of(&self, pid: u32) -> ProcessKey {
        self.arena.origin.process.with_inner_pid(pid)
    }

    /// Returns the key of the ring's process, or `None` if its pid is from another namespace.
    pub(super) fn claimed_key(&self) -> Option<ProcessKey> {
        (self.is_in_other_namespace.load(Relaxed) == 0).then(|| self.key_of(self.pid.load(Relaxed)))
    }

    /// Takes the requests that are waiting, at most one queue's worth. Each comes with its time in ticks.
    pub(super) fn take_requests(&self, mut handle: impl FnMut(HelperRequest, u64)) {
        for _ in 0..QUEUED_REQUESTS {
            let position = self.requests_read.load(Relaxed);
            let entry = &self.requests[(position % QUEUED_REQUESTS) as usize];
            let serial = entry.serial.load(Acquire);
            if serial != position.wrapping_add(1) {
                break;
            }
            let question = entry.question.load(Relaxed);
            let arguments = entry.arguments.each_ref().map(|argument| argument.load(Relaxed));
            let ticks = entry.ticks.load(Relaxed);
            self.requests_read.store(serial, Release);
            if question > request::MAPPED {
                handle(HelperRequest { question, serial, arguments }, ticks);
            }
        }
        let notification = |question| HelperRequest { question, serial: 0, arguments: [0; 2] };
        if self.has_dropped_request.load(Relaxed) != 0 {
            self.has_dropped_request.store(0, Relaxed);
            handle(notification(request::MISSED_EARLIER), u64::MAX);
        }
        if self.lease_expired_ticks.load(Relaxed) != 0 {
            handle(notification(request::LEASE_EXPIRED), self.lease_expired_ticks.swap(0, Acquire));
        }
    }
}
