//! The program on the entry and the exits of a native function. The stack pointer, which is
//! the same at both, stands for its frame.

use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use perfx_common::calls::{Outcome, flag, token};
use perfx_common::native::{DEPARTURE, ENTRY, LOOPS_TO_ENTRY, STEPPED};
use perfx_common::process::{Loss, Trap};
use perfx_common::python::Memory;

use crate::accounting;
use crate::kernel::{self, UserMemory, context_word, register};

#[uprobe]
fn native(context: ProbeContext) -> u32 {
    let (cookie, stack) = (kernel::cookie(&context), context_word::<{ register::RSP }>(&context));
    let trap = if cookie & STEPPED == 0 { Trap::Emulated } else { Trap::Stepped };
    accounting::on_hit(trap, |books, _| {
        let call = token(stack, cookie as u16);
        if cookie & DEPARTURE != 0 {
            if books.abandon(call) {
                accounting::lose(Loss::EndNotSeen);
            }
        } else if cookie & ENTRY == 0 {
            // Other callers reach the exits of code that the function jumps to.
            books.exit(call, Outcome::Returned);
        } else if cookie & LOOPS_TO_ENTRY == 0 || !books.is_open(call) {
            books.enter(call, flag::NATIVE, UserMemory.word(stack, 0).unwrap_or(0));
        }
        Some(())
    })
}
