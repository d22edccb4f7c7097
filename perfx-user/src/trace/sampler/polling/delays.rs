//! Counts the sweeps that began late, because perfx had to wait for a CPU.
//!
//! If perfx waits for the CPU that the target is using, it gets its turn when the target makes a system call
//! or goes to sleep. The samples then favour those places.

use super::activity::Schedstat;
use crate::process::Pid;

/// A sweep is late if perfx has waited this long for a CPU after its pause.
const MAX_WAIT_NS: u64 = 200_000;

#[derive(Default)]
pub struct Delays {
    /// The time for which this thread had waited for a CPU when its pause began.
    queued_ns: Option<u64>,
    pub late_sweeps: u64,
}

impl Delays {
    pub fn on_pause(&mut self) {
        self.queued_ns = queued_ns();
    }

    pub fn on_sweep(&mut self) {
        if let Some((before_ns, now_ns)) = self.queued_ns.take().zip(queued_ns())
            && now_ns.saturating_sub(before_ns) > MAX_WAIT_NS
        {
            self.late_sweeps += 1;
        }
    }
}

fn queued_ns() -> Option<u64> {
    Some(Schedstat::read(Pid::own(), Pid::own_thread())?.queued_ns)
}
