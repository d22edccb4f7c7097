//! The clock by which the helper stamps its events. perfx converts its *ticks* to nanoseconds.

use crate::mailbox::{MAILBOX, settings};
use crate::{arch, libc};

#[inline]
pub unsafe fn ticks() -> u64 {
    if settings().uses_cpu_counter != 0 {
        arch::cpu_counter()
    } else {
        libc::monotonic_ns().wrapping_sub(MAILBOX.clock_offset_ns)
    }
}
