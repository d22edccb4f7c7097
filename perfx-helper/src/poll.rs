//! Waits for perfx or for another thread, for a bounded time.

use crate::{kernel, lease};

/// The longest wait. After a request has timed out, later requests fail at once until perfx has caught up.
const TIMEOUT_MICROSECONDS: u32 = 3_000_000;

/// Polls until `is_done` returns true. Returns false if the time runs out or perfx ends first.
pub unsafe fn wait_until(mut is_done: impl FnMut() -> bool) -> bool {
    let mut waited = 0;
    let mut done = is_done();
    while !done && waited < TIMEOUT_MICROSECONDS && lease::is_held() {
        let pause = (waited / 8).clamp(50, 5_000);
        kernel::sleep(pause);
        waited += pause;
        done = is_done();
    }
    done
}
