//! Stops a worker for the moment in which its stack is read.
//!
//! A reading takes microseconds, in which a running worker would make many short calls. Their time would then go
//! to whichever line had been reached, such as a `return`.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::process::Pid;
use crate::trace::sampler::activity::Status;

/// A worker that has not stopped by then is waiting for a CPU, and so stands still anyway.
const STOP_TIMEOUT: Duration = Duration::from_micros(300);

/// Signals go through a descriptor, so that they cannot reach another process that has taken over the pid.
pub struct Pauser {
    pid: Pid,
    descriptor: OwnedFd,
}

/// The worker continues when this is dropped.
pub struct Pause(OwnedFd);

impl Pauser {
    pub fn new(pid: Pid) -> Option<Self> {
        let descriptor = pidfd_open(rustix::process::Pid::from_raw(pid.raw())?, PidfdFlags::empty()).ok()?;
        Some(Self { pid, descriptor })
    }

    pub fn pause(&self) -> Option<Pause> {
        let pause = Pause(self.descriptor.try_clone().ok()?);
        pidfd_send_signal(&pause.0, Signal::STOP).ok()?;
        let start = Instant::now();
        while Status::read(self.pid, self.pid)?.is_runnable && start.elapsed() < STOP_TIMEOUT {}
        Some(pause)
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let _ = pidfd_send_signal(&self.0, Signal::CONT);
    }
}
