//! A process that disarms the probes when perfx has been stopped, as by `SIGSTOP` or a debugger.
//!
//! The watchdog shares perfx's table of descriptors, so it holds no probe open by itself. It shares no
//! memory but the [`ProbeTable`], and it must not allocate.

use std::time::Duration;

use perfx_common::process::window;
use perfx_results::error::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions};

use super::maps::Table;
use super::probe_table::{Claim, ProbeKind, ProbeTable};
use crate::sys::fork::fork_sharing_descriptors;
use crate::sys::signals::SignalSet;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// perfx counts as stopped after this many polls with no heartbeat. The watchdog counts polls and not
/// time, so that it does not take a pause of the whole machine for a stop.
const MAX_SILENT_POLLS: u32 = 4;

/// The watchdog's process ends when this is dropped, or when perfx dies.
pub struct Watchdog(Pid);

impl Watchdog {
    /// Starts the watchdog. The calling thread must outlive it, because it dies with that thread.
    pub fn start(probes: ProbeTable, gates: &Table<u64, u32>) -> Result<Self> {
        let perfx = rustix::process::getpid();
        let child = fork_sharing_descriptors(&|| run(perfx, probes, gates));
        let child = child.or_fail("start the watchdog process")?;
        tracing::debug!(pid = child.as_raw_pid(), "started the watchdog");
        Ok(Self(child))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, Signal::KILL);
        let _ = rustix::process::waitpid(Some(self.0), WaitOptions::empty());
    }
}

/// This is all that the watchdog's process does.
fn run(perfx: Pid, probes: ProbeTable, gates: &Table<u64, u32>) {
    // A signal that is sent to perfx's process group, or to all processes of its name, must not stop
    // the watchdog too.
    SignalSet::all().block();
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"probe-watchdog");
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));

    let mut last_heartbeats = 0;
    let mut silent_polls = 0;
    while rustix::process::getppid() == Some(perfx) {
        std::thread::sleep(POLL_INTERVAL);
        let heartbeats = probes.heartbeats();
        silent_polls = if heartbeats == last_heartbeats { silent_polls + 1 } else { 0 };
        last_heartbeats = heartbeats;
        if silent_polls == MAX_SILENT_POLLS {
            disarm(probes, gates);
            silent_polls = 0;
        }
    }
}

/// Disarms every probe. The gates close first, so that no call is measured from only some of its hits. They
/// close again afterwards, in case perfx has resumed and reopened one meanwhile: only a closed gate tells
/// perfx that its probes were disarmed.
fn disarm(probes: ProbeTable, gates: &Table<u64, u32>) {
    let close_gates = || {
        for process in probes.processes() {
            gates.try_set(process, window::CLOSED);
        }
    };
    close_gates();
    for kind in [ProbeKind::Watchpoint, ProbeKind::Uprobe] {
        probes.claim(kind, |_| true).for_each(Claim::disarm);
    }
    close_gates();
}
