//! Estimates how much memory a call allocates through Python's allocators, at little cost.
//!
//! tracemalloc records every block, which makes allocation several times slower. Here a large block is recorded
//! too, but small ones are sampled: one for each [`SAMPLE_BYTES`] on average, which then stands for that many.
//! `hooks` is the quick path that every allocation takes, and `samples` keeps the recorded blocks. The hooks are
//! installed only while some call is being measured.

mod hooks;
mod samples;

use std::sync::{Arc, Mutex};

pub use self::hooks::SAMPLE_BYTES;
use self::samples::Account;
use crate::sys::lock;

const HOOKS_WERE_REMOVED: &str =
    "another tool, such as tracemalloc, replaced Python's allocators during the call";
const TOO_MANY_CALLS: &str = "too many other calls that measure memory were in progress on the thread";

struct Users {
    meters: usize,
    /// How many times the hooks were installed. If this changes during a call, something had removed them.
    installations: u64,
}

static USERS: Mutex<Users> = Mutex::new(Users { meters: 0, installations: 0 });

/// What a call has allocated, and has not freed.
pub struct Allocated {
    pub current_bytes: u64,
    pub peak_bytes: u64,
}

/// Counts what one call allocates on its thread. It may be made and dropped only by a thread that holds the GIL.
pub struct AllocationMeter {
    account: Arc<Account>,
    installation: u64,
    has_missed_steps: bool,
}

impl AllocationMeter {
    pub fn new() -> Self {
        let mut users = lock(&USERS);
        users.meters += 1;
        if !hooks::are_reached() {
            hooks::install();
            users.installations += 1;
        }
        Self { account: Arc::default(), installation: users.installations, has_missed_steps: false }
    }

    pub fn resume(&mut self) {
        self.has_missed_steps |= !samples::start_charging(&self.account);
    }

    pub fn suspend(&self) {
        samples::stop_charging(&self.account);
    }

    /// Returns the figures, or the reason why they would be wrong.
    pub fn read(&self) -> Result<Allocated, &'static str> {
        if self.has_missed_steps {
            return Err(TOO_MANY_CALLS);
        }
        if !hooks::are_reached() || lock(&USERS).installations != self.installation {
            return Err(HOOKS_WERE_REMOVED);
        }
        Ok(Allocated { current_bytes: self.account.current(), peak_bytes: self.account.peak() })
    }
}

impl Drop for AllocationMeter {
    fn drop(&mut self) {
        self.suspend();
        self.account.close();
        let mut users = lock(&USERS);
        users.meters -= 1;
        if users.meters == 0 {
            hooks::uninstall();
            samples::forget_all();
        }
    }
}
