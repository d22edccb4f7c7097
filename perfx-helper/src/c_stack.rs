//! Works out how much of a thread's C stack the helper may still use. This matters on 3.11, where Python
//! calls use C stack only because the helper's frame evaluator is installed.
//!
//! `pthread_getattr_np` would give a stack's bounds, but it makes system calls, for which a seccomp filter
//! may kill the process. On the main thread it also needs `/proc`. So the helper gets the main stack's
//! bounds from perfx, and finds those of other threads in the C library's own data.

use crate::arch::{self, PAGE_BYTES};
use crate::hook::request;
use crate::libc::{ThreadLocalWord, symbol};
use crate::lock::StateLock;
use crate::mailbox::MAILBOX;
use crate::rpc;
use crate::static_cell::Shared;

/// The evaluator may use the stack's size divided by this. That leaves a program over 90 % of the depth to
/// which it can recurse in C.
const EVALUATOR_SHARE: usize = 13;
const MAX_EVALUATOR_BYTES: usize = 2 << 20;
/// Beyond the evaluator's share, a thread that has the profile function may use the stack's size divided by
/// this, for calls that go through C.
const PROFILE_SHARE: usize = 16;
const MAX_PROFILE_BYTES: usize = 16 << 10;
/// A stack whose bounds cannot be found is assumed to have this much space below the point where it is
/// first seen.
const UNKNOWN_BYTES: usize = 256 << 10;
/// The main stack's limit is read again each time that the evaluator goes this much deeper than before.
const GROWTH_BYTES: usize = 32 << 10;
/// A lower bound for the size of glibc's thread descriptor, which has about 2,300 bytes.
const GLIBC_DESCRIPTOR_BYTES: usize = 2048;
/// The value of [`SIZE`] for the main stack, whose limit can change.
const MAIN: usize = usize::MAX;

/// The highest address of this thread's stack.
static TOP: ThreadLocalWord = ThreadLocalWord::new();
/// The size of this thread's stack, or zero until the stack has been found.
static SIZE: ThreadLocalWord = ThreadLocalWord::new();
/// How deep the evaluator may go in the main stack before the limit must be read again.
static CONFIRMED_BYTES: Shared<usize> = Shared::new(0);
/// How many bytes of a thread descriptor are known to be readable, even if they cross the end of a page.
static DESCRIPTOR_BYTES: Shared<usize> = Shared::new(0);

/// What the helper may still do at some depth of a thread's stack.
pub enum StackSpace {
    /// The evaluator may run here, and for at least `bytes` further down.
    ForEvaluator { bytes: usize },
    /// Only a profile function may be used here.
    ForProfileFunction,
    /// The helper must not add to the stack's use at all.
    None,
}

pub unsafe fn prepare() -> Option<()> {
    DESCRIPTOR_BYTES.set(symbol(c"gnu_get_libc_version").map_or(0, |_| GLIBC_DESCRIPTOR_BYTES));
    CONFIRMED_BYTES.set(GROWTH_BYTES);
    TOP.create().and(SIZE.create())
}

/// Returns the size to which the main stack can grow. perfx keeps this up to date.
#[inline]
pub unsafe fn main_limit() -> usize {
    (&raw const MAILBOX.main_stack[1]).read_volatile() as usize
}

fn evaluator_bytes(size: usize) -> usize {
    (size / EVALUATOR_SHARE).min(MAX_EVALUATOR_BYTES)
}

/// Returns the space that is left at this thread's stack `pointer`.
pub unsafe fn space(pointer: usize) -> StackSpace {
    if SIZE.get() == 0 {
        let (top, size) =
            thread_stack(pointer).or_else(|| main_stack_at(pointer)).unwrap_or((pointer, UNKNOWN_BYTES));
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
        StackSpace::ForEvaluator { bytes: allowed.min(confirmed).saturating_sub(depth) }
    } else if depth <= allowed + (size / PROFILE_SHARE).min(MAX_PROFILE_BYTES) {
        StackSpace::ForProfileFunction
    } else {
        StackSpace::None
    }
}

/// Has perfx read `RLIMIT_STACK` again if the stack is deeper than before. The program may have
/// lowered the limit a moment ago. A lower limit only stops the stack from growing, so depths that were
/// reached before need no check.
unsafe fn confirm_main_limit(depth: usize) {
    if depth > CONFIRMED_BYTES.get() && depth <= evaluator_bytes(main_limit()) {
        CONFIRMED_BYTES.set(depth + GROWTH_BYTES);
        if let Some(lock) = StateLock::acquire() {
            rpc::call(&lock, request::STACK_LIMIT, 0, 0);
        }
    }
}

/// Returns the top of the main stack and [`MAIN`], if `pointer` is in that stack.
unsafe fn main_stack_at(pointer: usize) -> Option<(usize, usize)> {
    let top = (&raw const MAILBOX.main_stack[0]).read_volatile() as usize;
    (top.wrapping_sub(pointer) <= main_limit()).then_some((top, MAIN))
}

/// Returns the top and the size of this thread's stack, unless it is the main thread.
///
/// Both glibc and musl put a thread's descriptor at the top of its stack. The descriptor holds the stack's
/// start and its size in adjacent words, at an offset that varies. So this looks for a pair of words that
/// describe a range which ends just past the descriptor.
unsafe fn thread_stack(pointer: usize) -> Option<(usize, usize)> {
    let descriptor = arch::thread_pointer();
    let words = (PAGE_BYTES - descriptor % PAGE_BYTES).max(DESCRIPTOR_BYTES.get()) / size_of::<usize>();
    (1..words).find_map(|index| {
        let [start, size] = (descriptor as *const usize).add(index - 1).cast::<[usize; 2]>().read_volatile();
        let top = start.checked_add(size)?;
        // The thread's id lies next to a pointer into the descriptor. Without these checks, that pair would
        // pass for a stack.
        let is_stack = start % PAGE_BYTES == 0 && size < start && start < pointer && pointer < descriptor;
        (is_stack && top.wrapping_sub(descriptor) <= 2 * PAGE_BYTES).then_some((top, size))
    })
}
