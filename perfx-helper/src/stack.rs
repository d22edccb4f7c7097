//! How far down a thread's C stack the evaluator may work.
//!
//! `pthread_getattr_np` would tell, but it makes system calls, for which a seccomp filter may kill
//! the process, and on the main thread it needs `/proc`.

use crate::dialogue::{MAILBOX, Turn, symbol};
use crate::protocol::question;
use crate::python::Shared;
use crate::thread_local;

/// The evaluator works in one part in this many of a stack, so that a program keeps over 90 % of
/// the depth to which it can recurse in C.
const EVALUATOR_SHARE: usize = 13;
const MOST_EVALUATOR_BYTES: usize = 2 << 20;
/// Below that there is a little room for calls through C under the profile function.
const PROFILE_SHARE: usize = 16;
const MOST_PROFILE_BYTES: usize = 16 << 10;
/// A stack of unknown size is taken to have this much below where it is first seen.
const UNKNOWN_BYTES: usize = 256 << 10;
/// The main stack's limit is read again each time that the evaluator goes this much deeper than before.
const GROWTH_BYTES: usize = 32 << 10;
const PAGE_BYTES: usize = 4096;
/// It has about 2,300.
const GLIBC_RECORD_BYTES: usize = 2048;
/// In [`SIZE`]: the stack is the main one, whose limit can change.
const MAIN: usize = usize::MAX;

static TOP: thread_local::Word = thread_local::Word::new();
/// Zero until the thread's stack has been found.
static SIZE: thread_local::Word = thread_local::Word::new();
/// How deep the evaluator may go in the main stack before it asks for the limit.
static CONFIRMED_BYTES: Shared<usize> = Shared::new(0);
/// So much of a thread's record can be read even past the end of its page.
static RECORD_BYTES: Shared<usize> = Shared::new(0);

/// How much of a thread's stack is left for the helper.
pub enum Room {
    /// The evaluator may work here, and for at least `bytes` further down.
    ForEvaluator {
        bytes: usize,
    },
    ForProfileFunction,
    None,
}

pub unsafe fn prepare() -> Option<()> {
    RECORD_BYTES.set(symbol(c"gnu_get_libc_version").map_or(0, |_| GLIBC_RECORD_BYTES));
    CONFIRMED_BYTES.set(GROWTH_BYTES);
    TOP.create().and(SIZE.create())
}

#[inline]
pub fn pointer() -> usize {
    let pointer;
    // SAFETY: it only copies a register.
    unsafe { core::arch::asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// perfx keeps this up to date.
#[inline]
pub unsafe fn main_limit() -> usize {
    (&raw const MAILBOX.main_stack[1]).read_volatile() as usize
}

fn evaluator_bytes(size: usize) -> usize {
    (size / EVALUATOR_SHARE).min(MOST_EVALUATOR_BYTES)
}

/// `pointer` is the thread's stack pointer.
pub unsafe fn room(pointer: usize) -> Room {
    if SIZE.get() == 0 {
        let (top, size) = of_thread(pointer).or_else(|| of_main(pointer)).unwrap_or((pointer, UNKNOWN_BYTES));
        TOP.set(top);
        SIZE.set(size);
    }
    let depth = TOP.get().saturating_sub(pointer);
    let mut size = SIZE.get();
    let mut confirmed = usize::MAX;
    if size == MAIN {
        confirm_main_limit(depth);
        size = main_limit();
        confirmed = CONFIRMED_BYTES.get();
    }
    let allowed = evaluator_bytes(size);
    if depth <= allowed {
        Room::ForEvaluator { bytes: allowed.min(confirmed).saturating_sub(depth) }
    } else if depth <= allowed + (size / PROFILE_SHARE).min(MOST_PROFILE_BYTES) {
        Room::ForProfileFunction
    } else {
        Room::None
    }
}

/// The program may have lowered `RLIMIT_STACK` a moment ago. That bears only on pages that the stack
/// has never had.
unsafe fn confirm_main_limit(depth: usize) {
    if depth > CONFIRMED_BYTES.get() && depth <= evaluator_bytes(main_limit()) {
        CONFIRMED_BYTES.set(depth + GROWTH_BYTES);
        if let Some(turn) = Turn::wait() {
            turn.ask(question::STACK_LIMIT, 0, 0);
        }
    }
}

unsafe fn of_main(pointer: usize) -> Option<(usize, usize)> {
    let top = (&raw const MAILBOX.main_stack[0]).read_volatile() as usize;
    (top.wrapping_sub(pointer) <= main_limit()).then_some((top, MAIN))
}

/// The top and the size. glibc and musl keep a thread's record at the top of its stack, and in it the
/// stack's start and size, side by side. Only a pair that ends just past the record is taken for them.
unsafe fn of_thread(pointer: usize) -> Option<(usize, usize)> {
    let record = thread_local::thread_pointer();
    let words = (PAGE_BYTES - record % PAGE_BYTES).max(RECORD_BYTES.get()) / size_of::<usize>();
    (1..words).find_map(|index| {
        let [start, size] = (record as *const usize).add(index - 1).cast::<[usize; 2]>().read_volatile();
        let top = start.checked_add(size)?;
        // A thread's id lies beside a pointer into the record, and would pass for a start.
        let is_stack = start % PAGE_BYTES == 0 && size < start && start < pointer && pointer < record;
        (is_stack && top.wrapping_sub(record) <= 2 * PAGE_BYTES).then_some((top, size))
    })
}
