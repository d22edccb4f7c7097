//! The hook engine's program, on the helper's probe point.

use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use perfx_common::calls::{Outcome, token};
use perfx_common::hook::action;
use perfx_common::process::{Loss, Scope, Trap, notice};

use crate::accounting::{self, Books};
use crate::kernel::{self, context_word, register};
use crate::processes::{self, SCOPE};

#[uprobe]
fn hook(context: ProbeContext) -> u32 {
    let (action, session) =
        (context_word::<{ register::RDI }>(&context), context_word::<{ register::RSI }>(&context));
    let (first, second) =
        (context_word::<{ register::RDX }>(&context), context_word::<{ register::RCX }>(&context));
    let third = context_word::<{ register::R8 }>(&context);
    if action == action::ASK {
        if let Some(thread) = processes::this_thread() {
            let fourth = context_word::<{ register::R9 }>(&context);
            processes::tell(
                notice::QUESTION,
                thread.process,
                kernel::now_ns(),
                [first, second, third, fourth],
            );
        }
        return 0;
    }
    // A child in a new pid namespace has an entry, but no name until perfx has found it.
    let count_if_nameless = || {
        let is_end = matches!(action, action::RETURN | action::RAISE);
        let is_nameless = processes::thread(kernel::current_task()).is_some();
        let is_wanted = |scope: &Scope| scope.session == session && scope.only_process == 0;
        if is_end && is_nameless && SCOPE.get(0).is_some_and(is_wanted) {
            accounting::lose(Loss::StartNotSeen);
        }
    };
    accounting::on_told_hit(Trap::Emulated, third, count_if_nameless, |books, _| {
        let scope = SCOPE.get(0)?;
        if session == scope.session && (scope.only_process == 0 || scope.only_process == books.thread.process)
        {
            act(books, action, first, second);
        }
        Some(())
    })
}

#[inline(always)]
fn act(books: &mut Books, action: u64, first: u64, second: u64) {
    let call = token(first, second as u16);
    match action {
        action::OPEN if books.is_open(call) => {}
        action::ENTER | action::OPEN => books.enter(call, 0, 0),
        action::RETURN | action::RAISE | action::CLOSE | action::CLOSE_RAISING => {
            let outcome = Outcome::of(matches!(action, action::RAISE | action::CLOSE_RAISING));
            if !books.exit(call, outcome) && action <= action::RAISE {
                accounting::lose(Loss::StartNotSeen);
            }
        }
        action::AWAIT | action::YIELD => books.suspend(call, action == action::AWAIT),
        action::RESUME => books.resume(call),
        action::ABANDON => _ = books.abandon(call),
        action::CLOSE_EARLIER => _ = books.exit_at_last_step(call),
        action::SWITCH | action::SWITCH_TO_CHILD => {
            books.switch(first, second, action == action::SWITCH_TO_CHILD);
        }
        _ => {}
    }
}
