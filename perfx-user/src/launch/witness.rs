//! Tells a signal that was sent to perfx alone from one that the command has had as well.
//!
//! The kernel does not say which. So an idle child in the same process group keeps the signals
//! blocked, and any that was sent to the group shows there as pending.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::process::Pid;

/// A supervisor may signal the processes one by one.
const SPREAD: Duration = Duration::from_millis(10);

/// It inherits the blocked signals, and ends when its input does.
pub struct Witness(Option<Child>);

impl Witness {
    pub fn start() -> Self {
        Self(
            Command::new("/bin/cat")
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .ok(),
        )
    }

    /// The signals that it has had since the last time, a bit for each. `None` if it is not there.
    pub fn take_signals(&mut self) -> Option<u64> {
        let pid = Pid::from_raw(self.0.as_ref()?.id());
        std::thread::sleep(SPREAD);
        let pending = u64::from_str_radix(&pid.status("ShdPnd")?, 16).ok()?;
        if pending != 0 {
            *self = Self::start();
        }
        Some(pending)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // Waiting closes its input first.
        drop(self.0.as_mut().map(Child::wait));
    }
}
