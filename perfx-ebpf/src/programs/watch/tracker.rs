//! The maps in which the watch engine's rules keep what they know between hits.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use perfx_common::calls::{Outcome, flag, token};
use perfx_common::process::Loss;
use perfx_common::watch::{FrameKey, HitState, WatchTracker, WatchedCall, phase};

use super::decision::Decision;
use crate::bpf::entry;
use crate::hit::KernelTracker;
use crate::state::losses;

/// The latest call at each frame. When the map is full, the entry that was used least recently is evicted.
#[map]
static WATCHED_CALLS: LruHashMap<WatchedCallKey, WatchedCall> = LruHashMap::with_max_entries(16_384, 0);
/// The traced frame that an exception last passed through, by process and calling frame.
#[map]
static RAISING: LruHashMap<[u64; 2], u64> = LruHashMap::with_max_entries(4_096, 0);

/// The key of a process, and a frame in it.
#[repr(C)]
struct WatchedCallKey(u64, FrameKey);

/// The [`WatchTracker`] for one hit. It only reads `calls`, and leaves starts and ends in `decision`.
pub struct KernelWatchTracker<'a> {
    pub calls: &'a KernelTracker,
    pub decision: &'a mut Decision,
    /// The id of the function whose watchpoint was hit.
    pub function: u16,
}

impl KernelWatchTracker<'_> {
    #[inline(always)]
    fn key(&self, key: &FrameKey) -> WatchedCallKey {
        WatchedCallKey(self.calls.thread.process, *key)
    }

    /// Returns the entry at `key`, unless it is from an earlier generation.
    #[inline(always)]
    fn current(&self, key: &FrameKey) -> Option<&'static mut WatchedCall> {
        entry(WATCHED_CALLS.get_ptr_mut(self.key(key)))
            .filter(|watched| watched.generation == self.calls.generation())
    }
}

impl WatchTracker for KernelWatchTracker<'_> {
    #[inline(always)]
    fn find(&self, key: &FrameKey) -> Option<&WatchedCall> {
        self.current(key).map(|watched| &*watched)
    }

    #[inline(always)]
    fn put(&mut self, key: &FrameKey, phase: u16, state: &HitState) {
        let watched = WatchedCall {
            started_ns: self.calls.now_ns,
            state: *state,
            generation: self.calls.generation(),
            function: self.function,
            phase,
        };
        // Overwriting an entry in place avoids the map's locks.
        if let Some(old) = entry(WATCHED_CALLS.get_ptr_mut(self.key(key))) {
            if old.phase != phase::ENDED {
                self.decision.end(token(key.frame, old.function), old.started_ns, None);
            }
            *old = watched;
        } else if WATCHED_CALLS.insert(self.key(key), watched, 0).is_err() {
            return losses::count(Loss::TableFull);
        }
        if phase != phase::ENDED {
            let flags = if phase == phase::TENTATIVE { flag::TENTATIVE } else { 0 };
            self.decision.begin(token(key.frame, self.function), flags);
        }
    }

    #[inline(always)]
    fn end(&mut self, key: &FrameKey, outcome: Option<Outcome>) {
        if let Some(watched) = self.current(key) {
            watched.phase = phase::ENDED;
            self.decision.end(token(key.frame, watched.function), watched.started_ns, outcome);
        }
    }

    #[inline(always)]
    fn remove(&mut self, key: &FrameKey) {
        let _ = WATCHED_CALLS.remove(self.key(key));
    }

    #[inline(always)]
    fn count_loss(&mut self, cause: Loss) {
        losses::count(cause);
    }

    #[inline(always)]
    fn uncount_loss(&mut self, cause: Loss) {
        losses::add(cause, -1);
    }

    #[inline(always)]
    fn set_raising_callee(&mut self, caller: u64, frame: u64) {
        if RAISING.insert([self.calls.thread.process, caller], frame, 0).is_err() {
            losses::count(Loss::TableFull);
        }
    }

    #[inline(always)]
    fn raising_callee(&self, caller: u64) -> Option<u64> {
        entry(RAISING.get_ptr_mut([self.calls.thread.process, caller])).map(|frame| *frame)
    }

    #[inline(always)]
    fn is_in_flight(&self, frame: u64) -> bool {
        self.calls.is_open(token(frame, self.function))
    }

    #[inline(always)]
    fn begin_coroutine(&mut self, frame: u64) {
        self.decision.begin(token(frame, self.function), flag::WALL_TIME_ONLY);
    }

    #[inline(always)]
    fn end_coroutine(&mut self, frame: u64, outcome: Option<Outcome>) {
        self.decision.end(token(frame, self.function), 0, outcome);
    }
}
