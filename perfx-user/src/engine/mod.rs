//! Arms probes on the target, and keeps their cost within a budget.

mod btf;
mod guard;
pub mod kernel;
pub mod privileges;
pub mod session;
pub mod watch;

use rustix::time::{ClockId, clock_gettime};

/// The clock that the kernel programs read.
pub fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
