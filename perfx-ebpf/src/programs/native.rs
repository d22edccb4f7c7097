//! The program on the entry and the exits of a native function. [`perfx_common::native`] has its rule.

use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use perfx_common::cookie::STEPPED;
use perfx_common::process::Trap;

use crate::state::config;
use crate::{arch, bpf, hit, replay};

#[uprobe]
fn native(context: ProbeContext) -> u32 {
    let cookie = bpf::cookie(&context);
    let stack = arch::stack_pointer(&context);
    let trap = if cookie & STEPPED == 0 { Trap::Emulated } else { Trap::Stepped };
    hit::handle(trap, |tracker, _| {
        if config::replays() {
            replay::send_native_hit(tracker.thread, tracker.now_ns, cookie, stack)?;
        }
        // Even if user space reports the call, the kernel programs must know that the thread is in it.
        perfx_common::native::apply(tracker, cookie, stack, || arch::return_address(stack).unwrap_or(0));
        Some(())
    })
}
