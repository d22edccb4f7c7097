//! The program on the entry and the exits of a native function.
//!
//! The stack pointer is the same at both, so it takes the place of a frame's address in the call's token.

use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use perfx_common::calls::{Outcome, flag, token};
use perfx_common::cookie::{ENTRY, LOOPS_TO_ENTRY, STEPPED, UNTRACED_JUMP};
use perfx_common::process::{Loss, Trap};

use crate::state::losses;
use crate::{arch, bpf, hit};

#[uprobe]
fn native(context: ProbeContext) -> u32 {
    let cookie = bpf::cookie(&context);
    let stack = arch::stack_pointer(&context);
    let trap = if cookie & STEPPED == 0 { Trap::Emulated } else { Trap::Stepped };
    hit::handle(trap, |tracker, _| {
        let call = token(stack, cookie as u16);
        if cookie & UNTRACED_JUMP != 0 {
            if tracker.abandon(call) {
                losses::count(Loss::EndNotSeen);
            }
        } else if cookie & ENTRY == 0 {
            // An exit with no open call is not a loss. The probe may be in code that the function jumps to,
            // and other callers reach that code too.
            tracker.exit(call, Outcome::Returned);
        } else if cookie & LOOPS_TO_ENTRY == 0 || !tracker.is_open(call) {
            tracker.enter(call, flag::NATIVE, arch::return_address(stack).unwrap_or(0));
        }
        Some(())
    })
}
