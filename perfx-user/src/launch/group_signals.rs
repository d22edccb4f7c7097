//! Tells a signal that was sent to perfx alone from one that was sent to its whole process group.
//!
//! The launched command is in that group, so perfx must not forward a signal that the whole group has
//! received. The kernel does not say how a signal was addressed. So perfx keeps an idle child in the group,
//! with the signals blocked: any signal that was sent to the group shows as pending in that child.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::process::Pid;

/// How long a signal may take to reach the idle child. A supervisor may signal the processes one by one.
const DELIVERY_DELAY: Duration = Duration::from_millis(10);

/// Holds the idle child, which inherits perfx's blocked signals and exits when its input closes.
pub struct GroupSignalDetector(Option<Child>);

impl GroupSignalDetector {
    pub fn start() -> Self {
        let mut idle = Command::new("/bin/cat");
        idle.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(idle.spawn().ok())
    }

    /// Returns the mask of the signals that the group has been sent since the last call, or `None` if
    /// there is no idle child.
    pub fn take_signals(&mut self) -> Option<u64> {
        let pid = Pid::from_raw(self.0.as_ref()?.id());
        std::thread::sleep(DELIVERY_DELAY);
        let pending = pid.signal_mask("ShdPnd")?;
        if pending != 0 {
            // A pending signal cannot be cleared from outside, so the child is replaced by a new one.
            *self = Self::start();
        }
        Some(pending)
    }
}

impl Drop for GroupSignalDetector {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            // `wait` closes the child's input first, which ends it.
            let _ = child.wait();
        }
    }
}
