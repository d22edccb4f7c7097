//! How far down a thread's C stack the evaluator may work.
//!
//! `pthread_getattr_np` would tell, but it makes system calls, for which a seccomp filter may kill
//! the process, and on the main thread it needs `/proc`.

use crate::dialogue::{MAILBOX, symbol};
use crate::python::Shared;
use crate::thread_local;

/// The evaluator works in the first quarter of a stack, and in no more than this. The rest is for
/// the program's own calls into C.
const MOST_BYTES: usize = 2 << 20;
/// For a stack of unknown size, from where it is first seen.
const BLIND_BYTES: usize = 32 << 10;
const PAGE_BYTES: usize = 4096;
/// It has about 2,300.
const GLIBC_RECORD_BYTES: usize = 2048;

/// A page's address, and in its low bits the [`EPOCH`] in which it was found.
static FLOOR: thread_local::Word = thread_local::Word::new();
/// Never zero. It changes with each trace, since the main stack's limit may have.
static EPOCH: Shared<usize> = Shared::new(0);
/// So much of a thread's record can be read even past the end of its page.
static RECORD_BYTES: Shared<usize> = Shared::new(0);

pub unsafe fn prepare() -> Option<()> {
    RECORD_BYTES.set(symbol(c"gnu_get_libc_version").map_or(0, |_| GLIBC_RECORD_BYTES));
    EPOCH.set(EPOCH.get() % (PAGE_BYTES - 1) + 1);
    FLOOR.create()
}

/// `pointer` is the thread's stack pointer.
pub unsafe fn floor(pointer: usize) -> usize {
    if FLOOR.get() % PAGE_BYTES != EPOCH.get() {
        let [top, size] = (&raw const MAILBOX.main_stack).read_volatile().map(|word| word as usize);
        let bounds = of_thread(pointer).or((top.wrapping_sub(pointer) <= size).then_some((top, size)));
        let (top, allowed) = bounds.map_or((pointer, BLIND_BYTES), |(top, size)| (top, size / 4));
        FLOOR.set(top.saturating_sub(allowed.min(MOST_BYTES)) & !(PAGE_BYTES - 1) | EPOCH.get());
    }
    FLOOR.get() & !(PAGE_BYTES - 1)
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
