//! Lists the probes that cost a process time, so that the guard's thread and the watchdog can disarm them
//! without the session.
//!
//! Nothing that the watchdog calls here allocates or takes a lock.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;

use perfx_results::error::{Context, Result};

use crate::sys::descriptor_table::{ClaimedDescriptor, DescriptorTable, Registered};

/// A probe's tag holds the key of its process in these bits, and its [`ProbeKind`] above them.
const KEY_MASK: u64 = (1 << 40) - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum ProbeKind {
    Watchpoint = 1 << 40,
    Uprobe = 1 << 41,
}

/// A handle on the table, which lasts as long as perfx does.
#[derive(Clone, Copy)]
pub struct ProbeTable {
    descriptors: &'static DescriptorTable,
    /// `/dev/null`. The guard or the watchdog closes a uprobe by putting this file in its descriptor's place,
    /// so that the descriptor's number stays taken until the session closes it.
    null: &'static File,
}

impl ProbeTable {
    pub fn new() -> Result<Self> {
        let null = File::open("/dev/null").or_fail("open /dev/null")?;
        let descriptors = DescriptorTable::map().or_fail("map the table of probes")?;
        Ok(Self { descriptors, null: Box::leak(Box::new(null)) })
    }

    /// Returns a handle that registers probes for the process with this key.
    pub fn of(self, process: u64) -> ProcessProbes {
        ProcessProbes { table: self, process }
    }

    /// Tells the watchdog that perfx is running.
    pub fn beat(self) {
        self.descriptors.heartbeats.fetch_add(1, SeqCst);
    }

    pub fn heartbeats(self) -> u64 {
        self.descriptors.heartbeats.load(SeqCst)
    }

    /// Returns the key of each probe's process. A key comes once for each probe.
    pub fn processes(self) -> impl Iterator<Item = u64> {
        self.descriptors.tags().map(|tag| tag & KEY_MASK)
    }

    /// Claims the probes of one kind, in the processes whose keys are chosen.
    pub fn claim(self, kind: ProbeKind, is_chosen: impl Fn(u64) -> bool) -> impl Iterator<Item = Claim> {
        let claimed = self.descriptors.claim(move |tag| tag & kind as u64 != 0 && is_chosen(tag & KEY_MASK));
        claimed.map(move |descriptor| Claim { kind, descriptor, null: self.null })
    }
}

/// Keeps the session from closing a probe's descriptor while another thread or process uses it.
pub struct Claim {
    kind: ProbeKind,
    descriptor: ClaimedDescriptor,
    null: &'static File,
}

impl Claim {
    /// Stops the probe from trapping. For a uprobe this can take tens of milliseconds.
    pub fn disarm(self) {
        let _ = match self.kind {
            ProbeKind::Watchpoint => self.descriptor.disable_perf_event(),
            // A uprobe that is only disabled still traps, so it must be closed.
            ProbeKind::Uprobe => self.descriptor.replace_with(self.null),
        };
    }
}

/// The part of the table that belongs to one process.
#[derive(Clone, Copy)]
pub struct ProcessProbes {
    table: ProbeTable,
    process: u64,
}

impl ProcessProbes {
    /// Lists `probe` in the table until the returned value is dropped.
    pub fn register<T: AsRawFd>(self, kind: ProbeKind, probe: T) -> io::Result<Registered<T>> {
        self.table.descriptors.register(self.process | kind as u64, probe)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::RawFd;

    use super::*;

    #[test]
    fn only_the_uprobes_of_the_chosen_process_are_closed_and_their_numbers_stay_taken() {
        let table = ProbeTable::new().unwrap();
        let (mut chosen_reader, chosen) = io::pipe().unwrap();
        let (_other_reader, other) = io::pipe().unwrap();
        let chosen = table.of(7).register(ProbeKind::Uprobe, chosen).unwrap();
        let other = table.of(8).register(ProbeKind::Uprobe, other).unwrap();

        table.claim(ProbeKind::Uprobe, |process| process == 7).for_each(Claim::disarm);
        assert_eq!(chosen_reader.read(&mut [0]).unwrap(), 0);
        let file = |probe: RawFd| std::fs::read_link(format!("/proc/self/fd/{probe}")).unwrap();
        assert_eq!(file(chosen.as_raw_fd()).to_str(), Some("/dev/null"));
        assert!(file(other.as_raw_fd()).to_string_lossy().starts_with("pipe:"));
        drop(chosen);
        assert_eq!(table.processes().collect::<Vec<_>>(), [8]);
    }
}
