//! A process that disarms the probes when perfx has been stopped, as by `SIGSTOP` or a debugger.
//!
//! It shares perfx's table of descriptors, so it holds no probe open by itself. It shares no
//! memory but the [`ProbeTable`], and it allocates nothing.

use std::io;
use std::time::Duration;

use perfx_common::process::window;
use perfx_results::error::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions};

use super::maps::Table;
use super::probe_table::{Claim, Kind, ProbeTable};
use crate::sys::signals::SignalSet;

const POLL: Duration = Duration::from_millis(100);
/// Polls are counted, and not time, so that a pause of the whole machine is not taken for a stop.
const SILENT_POLLS: u32 = 4;

/// Dropping it ends the process, and so does perfx's death.
pub struct Watchdog(Pid);

impl Watchdog {
    /// The calling thread must outlive the watchdog, which dies with it.
    pub fn start(probes: ProbeTable, gates: &Table<u64, u32>) -> Result<Self> {
        let perfx = rustix::process::getpid();
        // SAFETY: the child has a copy of the memory, as after a fork, and makes only system calls.
        let child = unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_FILES | libc::SIGCHLD, 0, 0, 0, 0) };
        if child < 0 {
            return Err(io::Error::last_os_error()).or_fail("start the watchdog process");
        }
        if let Some(child) = Pid::from_raw(child as i32) {
            return Ok(Self(child));
        }
        // What is sent to perfx's process group, or to all processes of its name, must not reach the watchdog.
        SignalSet::all().block();
        let _ = rustix::process::setsid();
        let _ = rustix::thread::set_name(c"probe-watchdog");
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
        watch(perfx, probes, gates);
        // SAFETY: the call ends the process without running perfx's destructors, which would close its descriptors.
        unsafe { libc::_exit(0) }
    }
}

fn watch(perfx: Pid, probes: ProbeTable, gates: &Table<u64, u32>) {
    let (mut heartbeats, mut silent_polls) = (0, 0);
    while rustix::process::getppid() == Some(perfx) {
        std::thread::sleep(POLL);
        let before = std::mem::replace(&mut heartbeats, probes.heartbeats());
        silent_polls = if heartbeats == before { silent_polls + 1 } else { 0 };
        if silent_polls == SILENT_POLLS {
            disarm(probes, gates);
            silent_polls = 0;
        }
    }
}

/// The gates close first, so that no call is judged from half of its hits. They close again
/// afterwards, in case perfx has gone on meanwhile: a closed gate is how it learns of the gap.
fn disarm(probes: ProbeTable, gates: &Table<u64, u32>) {
    let close_gates = || probes.processes().for_each(|process| _ = gates.set(process, window::CLOSED));
    close_gates();
    for kind in [Kind::Watchpoint, Kind::Uprobe] {
        probes.claim(kind, |_| true).for_each(Claim::disarm);
    }
    close_gates();
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, Signal::KILL);
        let _ = rustix::process::waitpid(Some(self.0), WaitOptions::empty());
    }
}
