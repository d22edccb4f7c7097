//! The hook engine's program, which runs on the helper's probe point. [`perfx_common::hook`] has the
//! protocol.

use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use perfx_common::calls::{Outcome, token};
use perfx_common::hook::action;
use perfx_common::process::{KernelConfig, Loss, Trap, notice};

use crate::hit::{self, KernelTracker};
use crate::state::{config, losses, notices, threads};
use crate::{arch, bpf};

#[uprobe]
fn hook(context: ProbeContext) -> u32 {
    let action = arch::argument::<0>(&context);
    let session = arch::argument::<1>(&context);
    let first = arch::argument::<2>(&context);
    let second = arch::argument::<3>(&context);
    let third = arch::argument::<4>(&context);
    if action == action::REQUEST {
        if let Some(thread) = threads::current() {
            let fourth = arch::argument::<5>(&context);
            notices::send(
                notice::HELPER_REQUEST,
                thread.process,
                bpf::now_ns(),
                [first, second, third, fourth],
            );
        }
        return 0;
    }
    // A child in a new pid namespace has an entry in the map of threads, but cannot be identified until
    // user space has listed that namespace. The calls that the child completes until then are counted as
    // lost.
    let on_unknown_thread = || {
        let is_end = matches!(action, action::RETURN | action::RAISE);
        let has_entry = threads::get(bpf::current_task()).is_some();
        let is_wanted = |config: &KernelConfig| config.session == session && config.only_process == 0;
        if is_end && has_entry && config::get().is_some_and(is_wanted) {
            losses::count(Loss::StartNotSeen);
        }
    };
    hit::handle_from_helper(Trap::Emulated, third, on_unknown_thread, |tracker, _| {
        let config = config::get()?;
        if session == config.session
            && (config.only_process == 0 || config.only_process == tracker.thread.process)
        {
            apply_action(tracker, action, first, second);
        }
        Some(())
    })
}

#[inline(always)]
fn apply_action(tracker: &mut KernelTracker, action: u64, first: u64, second: u64) {
    let call = token(first, second as u16);
    match action {
        action::OPEN if tracker.is_open(call) => {}
        action::ENTER | action::OPEN => tracker.enter(call, 0, 0),
        action::RETURN | action::RAISE | action::CLOSE | action::CLOSE_RAISING => {
            let outcome = Outcome::of(matches!(action, action::RAISE | action::CLOSE_RAISING));
            // The helper closes blocks without knowing whether they are open, so only a function's end can
            // be a loss.
            if !tracker.exit(call, outcome) && action <= action::RAISE {
                losses::count(Loss::StartNotSeen);
            }
        }
        action::AWAIT | action::YIELD => tracker.suspend(call, action == action::AWAIT),
        action::RESUME => tracker.resume(call),
        action::ABANDON => _ = tracker.abandon(call),
        action::CLOSE_EARLIER => _ = tracker.exit_at_last_step(call),
        action::SWITCH | action::SWITCH_TO_CHILD => {
            tracker.switch(first, second, action == action::SWITCH_TO_CHILD);
        }
        _ => {}
    }
}
