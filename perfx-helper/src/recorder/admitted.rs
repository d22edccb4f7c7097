//! The calls that the helper has admitted, which means that it has recorded their starts.
//!
//! Every later event of such a call is recorded, and no event of any other call is. That is how the overhead
//! guard and a full ring leave out whole calls, and cut none.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::token::function_of;
use crate::hook::MAX_IDS;
use crate::hook::admitted::{ENTRIES, TRAPS, WINDOW, first_entry};
use crate::mailbox::{MAILBOX, settings};

/// The table is cleared in parts of this many entries, and only where it has been used.
const ENTRIES_PER_PART: usize = 512;

static USED_PARTS: [AtomicBool; ENTRIES / ENTRIES_PER_PART] = [const { AtomicBool::new(false) }; _];
static IS_USED: AtomicBool = AtomicBool::new(false);
/// The number of admitted calls of each function.
static OPEN_CALLS: [AtomicU32; MAX_IDS] = [const { AtomicU32::new(0) }; _];
/// The number of admitted calls that take traps.
static TRAPPING_CALLS: AtomicU32 = AtomicU32::new(0);

/// An admitted call's entry in the table.
#[derive(Clone, Copy)]
pub struct Admitted {
    entry: &'static AtomicU64,
    pub traps: bool,
}

#[inline]
unsafe fn entries(first: usize, count: usize) -> &'static [AtomicU64] {
    core::slice::from_raw_parts((&raw const MAILBOX.admitted).cast::<AtomicU64>().add(first), count)
}

/// Changes a count. An atomic addition takes as long as all the rest, so it is used only without a GIL.
#[inline]
unsafe fn add(count: &AtomicU32, change: i32) {
    if settings().is_free_threaded == 0 {
        count.store(count.load(Relaxed).wrapping_add_signed(change), Relaxed);
    } else {
        count.fetch_add(change.cast_unsigned(), Relaxed);
    }
}

#[inline]
pub unsafe fn find(token: u64) -> Option<Admitted> {
    entries(first_entry(token), WINDOW).iter().find_map(|entry| {
        let found = entry.load(Relaxed);
        (found & !TRAPS == token).then_some(Admitted { entry, traps: found & TRAPS != 0 })
    })
}

/// Adds a call. Returns false if the table has no room for it.
#[inline]
pub unsafe fn insert(token: u64, traps: bool) -> bool {
    let first = first_entry(token);
    let new = token | u64::from(traps);
    for entry in entries(first, WINDOW) {
        let found = entry.load(Relaxed);
        if found & !TRAPS == token {
            // The end of an earlier call in this frame was not seen.
            remove(Admitted { entry, traps: found & TRAPS != 0 }, token);
        } else if found != 0 {
            continue;
        }
        if settings().is_free_threaded == 0 {
            entry.store(new, Relaxed);
        } else if entry.compare_exchange(0, new, Relaxed, Relaxed).is_err() {
            continue;
        }
        USED_PARTS[first / ENTRIES_PER_PART].store(true, Relaxed);
        IS_USED.store(true, Relaxed);
        add(&OPEN_CALLS[function_of(token)], 1);
        if traps {
            add(&TRAPPING_CALLS, 1);
        }
        return true;
    }
    false
}

#[inline]
pub unsafe fn remove(call: Admitted, token: u64) {
    call.entry.store(0, Relaxed);
    add(&OPEN_CALLS[function_of(token)], -1);
    if call.traps {
        add(&TRAPPING_CALLS, -1);
    }
}

pub fn open_calls_of(function: u16) -> u32 {
    OPEN_CALLS[usize::from(function) % MAX_IDS].load(Relaxed)
}

pub fn has_calls_of(function: u16) -> bool {
    open_calls_of(function) != 0
}

pub fn has_trapping_calls() -> bool {
    TRAPPING_CALLS.load(Relaxed) != 0
}

/// Forgets every call. Returns false at once if none has been admitted since the last time.
pub unsafe fn clear() -> bool {
    if !IS_USED.load(Relaxed) {
        return false;
    }
    IS_USED.store(false, Relaxed);
    for (part, _) in USED_PARTS.iter().enumerate().filter(|(_, is_used)| is_used.swap(false, Relaxed)) {
        for entry in entries(part * ENTRIES_PER_PART, ENTRIES_PER_PART + WINDOW) {
            let found = entry.load(Relaxed);
            if found != 0 {
                remove(Admitted { entry, traps: found & TRAPS != 0 }, found);
            }
        }
    }
    true
}
