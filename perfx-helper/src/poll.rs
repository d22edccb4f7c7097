//! Waits for perfx or for another thread, for a bounded time.

use crate::arch;

/// The longest wait. If perfx is stopped, as by `SIGSTOP`, one request holds the target up for this long,
/// and later requests fail at once.
const TIMEOUT_MICROSECONDS: u32 = 3_000_000;

/// Polls until `is_done` returns true. Returns false if the time runs out or the uprobe is removed first.
pub unsafe fn wait_until(mut is_done: impl FnMut() -> bool) -> bool {
    let mut waited = 0;
    let mut done = is_done();
    while !done && waited < TIMEOUT_MICROSECONDS && arch::is_probe_attached() {
        let pause = (waited / 8).clamp(50, 5_000);
        sleep(pause);
        waited += pause;
        done = is_done();
    }
    done
}

/// Sleeps on a futex that nothing wakes.
///
/// This is the helper's only system call. A program may install a seccomp filter at any time, but must
/// allow `futex`, which Python's own locks need. The call bypasses libc, whose wrapper would change `errno`
/// and may be traced.
unsafe fn sleep(microseconds: u32) {
    let never_woken = 0;
    arch::futex_wait(&raw const never_woken, &[0, 1_000 * u64::from(microseconds)]);
}
