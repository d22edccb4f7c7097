//! The table of callees, and the sums from which the helper decides to switch one off.
//!
//! That decision cannot wait for perfx, since a short function could fill the ring before perfx has read it.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};

use super::{admitted, arena};
use crate::hook::{FIRST_CALLEE, MAX_CALLEES, callee_mode};
use crate::lock::StateLock;
use crate::mailbox::{MAILBOX, settings};
use crate::python::Object;
use crate::ring::Ring;

const SLOTS: usize = 1 << 15;
/// This many entries are kept for the user's own functions.
const RESERVED_FOR_OWN: usize = 2_048;
/// A callee is first judged after this many calls, and then at every few.
const MIN_CALLS: u64 = 16;
const CALLS_PER_CHECK: u64 = 4;
/// One of the user's own functions stays on, however short it is, while it has at most this many calls for each
/// traced call. A view that is usually fast is then still in the tree of a slow request.
const OWN_CALLS_PER_TRACED_CALL: u64 = 2;
/// That holds until the overhead guard has doubled the length of a short callee this many times.
const DOUBLINGS_THAT_SPARE_OWN: u32 = 6;
const MAX_DOUBLINGS: u32 = 24;

pub struct Callee {
    code: AtomicPtr<u8>,
    /// The sum of the ends of the calls, minus the sum of their starts.
    ticks: AtomicU64,
    /// The number of calls and resumptions, including the calls that were made outside any traced call.
    calls: AtomicU64,
    /// The value of [`TRACED_CALLS`] when the sums began.
    first_traced_call: AtomicU64,
    /// The value of [`EPOCH`] when perfx was last told of the callee.
    epoch: AtomicU32,
    is_own: AtomicBool,
    is_off: AtomicBool,
}

static CALLEES: [Callee; MAX_CALLEES] = [const {
    Callee {
        code: AtomicPtr::new(null_mut()),
        ticks: AtomicU64::new(0),
        calls: AtomicU64::new(0),
        first_traced_call: AtomicU64::new(0),
        epoch: AtomicU32::new(0),
        is_own: AtomicBool::new(false),
        is_off: AtomicBool::new(false),
    }
}; _];
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// A hash table with open addressing. A slot holds the id of a callee, or zero if it is free.
static INDEX: [AtomicU16; SLOTS] = [const { AtomicU16::new(0) }; _];
/// This changes whenever the open calls are forgotten, as they are in a forked child. The sums then lack those
/// calls' ends, and perfx may not know the callees, so each is introduced afresh.
static EPOCH: AtomicU32 = AtomicU32::new(1);
static TRACED_CALLS: AtomicU64 = AtomicU64::new(0);

#[inline]
pub unsafe fn are_timed() -> bool {
    settings().callees != callee_mode::NONE
}

#[inline]
pub fn get(id: u16) -> &'static Callee {
    &CALLEES[usize::from(id.wrapping_sub(FIRST_CALLEE)) % MAX_CALLEES]
}

/// Returns the id of the callee with this code, or else the free slot where it belongs.
#[inline]
fn search(code: Object) -> Result<u16, &'static AtomicU16> {
    let mut slot = ((code as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
    loop {
        match INDEX[slot % SLOTS].load(Acquire) {
            0 => return Err(&INDEX[slot % SLOTS]),
            id if get(id).code.load(Relaxed) == code => return Ok(id),
            _ => slot += 1,
        }
    }
}

#[inline]
pub unsafe fn find(code: Object) -> Option<u16> {
    if are_timed() { search(code).ok() } else { None }
}

pub fn has_room(is_own: bool) -> bool {
    COUNT.load(Relaxed) < MAX_CALLEES - if is_own { 0 } else { RESERVED_FOR_OWN }
}

/// Adds a callee, whose code the caller must keep alive. Returns `None` if the table has it already, or is full.
pub fn insert(_: &StateLock, code: Object, is_own: bool) -> Option<u16> {
    let slot = search(code).err().filter(|_| has_room(is_own))?;
    let id = FIRST_CALLEE + COUNT.fetch_add(1, Relaxed) as u16;
    let callee = get(id);
    callee.code.store(code, Relaxed);
    callee.epoch.store(0, Relaxed);
    callee.is_own.store(is_own, Relaxed);
    callee.is_off.store(false, Relaxed);
    slot.store(id, Release);
    Some(id)
}

/// Empties the table, and then hands each callee's code to `release`.
pub fn clear(release: impl FnMut(Object)) {
    let count = COUNT.swap(0, Relaxed);
    if count > 0 {
        for slot in &INDEX {
            slot.store(0, Release);
        }
    }
    CALLEES.iter().take(count).map(|callee| callee.code.load(Relaxed)).for_each(release);
}

pub(super) fn begin_epoch() {
    EPOCH.fetch_add(1, Relaxed);
}

#[inline]
pub(super) fn count_traced_call() {
    TRACED_CALLS.store(TRACED_CALLS.load(Relaxed).wrapping_add(1), Relaxed);
}

/// Adds to a sum, and returns its new value. An atomic addition is slow, so it is used only without a GIL.
#[inline]
unsafe fn add(sum: &AtomicU64, more: u64) -> u64 {
    if settings().is_free_threaded != 0 {
        return sum.fetch_add(more, Relaxed).wrapping_add(more);
    }
    let new = sum.load(Relaxed).wrapping_add(more);
    sum.store(new, Relaxed);
    new
}

impl Callee {
    pub fn is_own(&self) -> bool {
        self.is_own.load(Relaxed)
    }

    #[inline]
    pub fn is_off(&self) -> bool {
        self.is_off.load(Relaxed)
    }

    /// Returns whether perfx has been told of the callee in this epoch.
    #[inline]
    pub fn is_introduced(&self) -> bool {
        self.epoch.load(Relaxed) == EPOCH.load(Relaxed)
    }

    pub(super) fn mark_introduced(&self) {
        self.ticks.store(0, Relaxed);
        self.calls.store(0, Relaxed);
        self.first_traced_call.store(TRACED_CALLS.load(Relaxed), Relaxed);
        self.epoch.store(EPOCH.load(Relaxed), Relaxed);
    }

    pub(super) fn switch_off(&self) {
        self.is_off.store(true, Relaxed);
    }

    #[inline]
    pub(super) unsafe fn add_start(&self, ticks: u64) {
        add(&self.ticks, ticks.wrapping_neg());
    }

    #[inline]
    pub(super) unsafe fn add_end(&self, ticks: u64) {
        add(&self.ticks, ticks);
    }

    /// Counts a call or a resumption. Returns whether the callee is now due to be judged.
    #[inline]
    pub(super) unsafe fn count_call(&self) -> bool {
        let calls = add(&self.calls, 1);
        calls >= MIN_CALLS && calls.is_multiple_of(CALLS_PER_CHECK)
    }

    /// Returns whether the callee with this `id` is too short to be worth its cost.
    pub(super) unsafe fn is_too_short(&self, id: u16, ring: &Ring, now_ticks: u64) -> bool {
        let calls = self.calls.load(Relaxed);
        let doublings = ring.callee_doublings.load(Relaxed).min(MAX_DOUBLINGS);
        let traced_calls = TRACED_CALLS.load(Relaxed).wrapping_sub(self.first_traced_call.load(Relaxed));
        let is_rare_and_own = self.is_own() && calls / OWN_CALLS_PER_TRACED_CALL <= traced_calls;
        if is_rare_and_own && doublings <= DOUBLINGS_THAT_SPARE_OWN
            || settings().callees == callee_mode::ALL && doublings == 0 && !arena::get().is_half_full(ring)
        {
            return false;
        }
        let open_ticks = now_ticks.wrapping_mul(admitted::open_calls_of(id).into());
        let ticks = self.ticks.load(Relaxed).wrapping_add(open_ticks);
        ticks >> doublings < calls.saturating_mul(MAILBOX.short_callee_ticks)
    }
}
