//! Remembers the outermost traced call of each greenlet that is not running.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::admitted;
use crate::hook::admitted::{WINDOW, first_entry};

const ENTRIES: usize = 1 << 16;

/// A hash table whose entries are a greenlet's address and a call's token.
static PARKED: [[AtomicU64; 2]; ENTRIES + WINDOW] = [const { [const { AtomicU64::new(0) }; 2] }; _];

fn window(greenlet: u64) -> impl Iterator<Item = &'static [AtomicU64; 2]> {
    PARKED.iter().skip(first_entry(greenlet) % ENTRIES).take(WINDOW)
}

/// Returns false if the table has no room. An entry whose call is no longer admitted counts as free.
pub unsafe fn park(greenlet: u64, outermost: u64) -> bool {
    window(greenlet).any(|[holder, token]| {
        let found = holder.load(Relaxed);
        let is_free = found == 0 || admitted::find(token.load(Relaxed)).is_none();
        let is_taken = is_free && holder.compare_exchange(found, greenlet, Relaxed, Relaxed).is_ok();
        if is_taken {
            token.store(outermost, Relaxed);
        }
        is_taken
    })
}

/// Removes a greenlet, and returns the token of its outermost call. Returns zero if it is in no call.
pub unsafe fn unpark(greenlet: u64) -> u64 {
    let Some([holder, token]) = window(greenlet).find(|[holder, _]| holder.load(Relaxed) == greenlet) else {
        return 0;
    };
    let outermost = token.load(Relaxed);
    holder.store(0, Relaxed);
    admitted::find(outermost).map_or(0, |_| outermost)
}
