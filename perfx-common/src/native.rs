//! The rule for the uprobes on the entry and the exits of a native function.
//!
//! The stack pointer is the same at both, so it takes the place of a frame's address in the call's token.

use crate::calls::{CallTables, CallTracker, Outcome, flag, token};
use crate::cookie::{ENTRY, LOOPS_TO_ENTRY, UNTRACED_JUMP};
use crate::process::Loss;

/// Applies a hit of the probe with this `cookie`. `return_address` is asked for only when a call starts.
#[inline(always)]
pub fn apply<T: CallTables>(
    tracker: &mut CallTracker<T>,
    cookie: u64,
    stack_pointer: u64,
    return_address: impl FnOnce() -> u64,
) {
    let call = token(stack_pointer, cookie as u16);
    if cookie & UNTRACED_JUMP != 0 {
        if tracker.abandon(call) {
            tracker.tables.count_loss(Loss::EndNotSeen);
        }
    } else if cookie & ENTRY == 0 {
        // An exit with no open call is not a loss. The probe may be in code that the function jumps to,
        // and other callers reach that code too.
        tracker.exit(call, Outcome::Returned);
    } else if cookie & LOOPS_TO_ENTRY == 0 || !tracker.is_open(call) {
        tracker.enter(call, flag::NATIVE, return_address());
    }
}
