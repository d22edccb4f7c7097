//! Lists the descriptors of the probes that cost a process time, so that the guard's thread and the
//! watchdog can disarm them without the session.
//!
//! The table lies in memory that the watchdog shares, and has an entry for each descriptor number.
//! Nothing that the watchdog calls here allocates or takes a lock.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use perfx_results::error::{Context, Result};
use rustix::io::DupFlags;
use rustix::mm::{MapFlags, ProtFlags};

const MAX_DESCRIPTORS: usize = 1 << 20;
/// An entry holds a process's key, above that its [`Kind`], and above that the number of its claims.
const KEY_BITS: u64 = (1 << 40) - 1;
const ONE_CLAIM: u64 = 1 << 48;
/// A claim that lasts longer than this belongs to a watchdog that has been killed.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(5);
const PERF_EVENT_IOC_DISABLE: libc::Ioctl = 0x2401;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Kind {
    Watchpoint = 1 << 40,
    Uprobe = 1 << 41,
}

#[repr(C)]
struct Shared {
    heartbeats: AtomicU64,
    /// No entry from this one on has ever been used.
    used: AtomicUsize,
    entries: [AtomicU64; MAX_DESCRIPTORS],
}

#[derive(Clone, Copy)]
pub struct ProbeTable {
    shared: &'static Shared,
    /// `/dev/null`, which takes the place of a uprobe that is closed from outside.
    null: &'static File,
}

impl ProbeTable {
    /// The table lasts as long as perfx. Only the pages that are used take memory.
    pub fn new() -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new and is never unmapped, and all zeros are a valid `Shared`.
        let shared = unsafe {
            rustix::mm::mmap_anonymous(
                std::ptr::null_mut(),
                size_of::<Shared>(),
                access,
                MapFlags::SHARED | MapFlags::NORESERVE,
            )
            .map(|memory| &*memory.cast::<Shared>())
        };
        let null = File::open("/dev/null").or_fail("open /dev/null")?;
        Ok(Self { shared: shared.or_fail("map the table of probes")?, null: Box::leak(Box::new(null)) })
    }

    /// The part of the table for the process with this key.
    pub fn of(self, process: u64) -> ProcessProbes {
        ProcessProbes { table: self, process }
    }

    /// Tells the watchdog that perfx is running.
    pub fn beat(self) {
        self.shared.heartbeats.fetch_add(1, SeqCst);
    }

    pub fn heartbeats(self) -> u64 {
        self.shared.heartbeats.load(SeqCst)
    }

    fn entries(self) -> &'static [AtomicU64] {
        &self.shared.entries[..self.shared.used.load(SeqCst)]
    }

    /// The key of each probe's process.
    pub fn processes(self) -> impl Iterator<Item = u64> {
        let entries = self.entries().iter().map(|entry| entry.load(SeqCst));
        entries.filter(|&entry| entry != 0).map(|entry| entry & KEY_BITS)
    }

    /// The probes of one kind in the chosen processes.
    pub fn claim(self, kind: Kind, is_chosen: impl Fn(u64) -> bool) -> impl Iterator<Item = Claim> {
        (0..).zip(self.entries()).filter_map(move |(descriptor, entry)| {
            let add_claim = |entry: u64| {
                (entry & kind as u64 != 0 && is_chosen(entry & KEY_BITS)).then_some(entry + ONE_CLAIM)
            };
            entry.fetch_update(SeqCst, SeqCst, add_claim).ok()?;
            Some(Claim { kind, descriptor, entry, null: self.null })
        })
    }
}

/// Keeps the session from closing a probe's descriptor while another thread or process uses it.
pub struct Claim {
    kind: Kind,
    descriptor: RawFd,
    entry: &'static AtomicU64,
    null: &'static File,
}

impl Claim {
    /// For a uprobe this can take tens of milliseconds.
    pub fn disarm(self) {
        // SAFETY: the descriptor stays open while it is claimed, and is not closed here.
        let mut probe = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(self.descriptor) });
        match self.kind {
            // SAFETY: the request takes only numbers.
            Kind::Watchpoint => _ = unsafe { libc::ioctl(probe.as_raw_fd(), PERF_EVENT_IOC_DISABLE, 0) },
            // A uprobe that is only disabled still traps. The number stays taken, for its owner to close.
            Kind::Uprobe => _ = rustix::io::dup3(self.null, &mut probe, DupFlags::CLOEXEC),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _has_timed_out = self.entry.fetch_update(SeqCst, SeqCst, |entry| entry.checked_sub(ONE_CLAIM));
    }
}

#[derive(Clone, Copy)]
pub struct ProcessProbes {
    table: ProbeTable,
    process: u64,
}

impl ProcessProbes {
    pub fn register<T: AsRawFd>(self, kind: Kind, probe: T) -> io::Result<Registered<T>> {
        let (shared, descriptor) = (self.table.shared, probe.as_raw_fd() as usize);
        let entry = shared.entries.get(descriptor).ok_or(io::Error::from_raw_os_error(libc::EMFILE))?;
        shared.used.fetch_max(descriptor + 1, SeqCst);
        entry.store(self.process | kind as u64, SeqCst);
        Ok(Registered { probe, entry })
    }
}

/// A probe that stays in the table until it is dropped.
pub struct Registered<T> {
    probe: T,
    entry: &'static AtomicU64,
}

impl<T> Deref for Registered<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.probe
    }
}

impl<T> DerefMut for Registered<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.probe
    }
}

impl<T> Drop for Registered<T> {
    /// Waits for the entry's claims, since the descriptor's number may be given to another file next.
    fn drop(&mut self) {
        let start = Instant::now();
        let clear = |entry: u64| (entry < ONE_CLAIM || start.elapsed() > CLAIM_TIMEOUT).then_some(0);
        while self.entry.fetch_update(SeqCst, SeqCst, clear).is_err() {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn only_the_uprobes_of_the_chosen_process_are_closed_and_their_numbers_stay_taken() {
        let table = ProbeTable::new().unwrap();
        let (mut chosen_reader, chosen) = io::pipe().unwrap();
        let (_other_reader, other) = io::pipe().unwrap();
        let chosen = table.of(7).register(Kind::Uprobe, chosen).unwrap();
        let other = table.of(8).register(Kind::Uprobe, other).unwrap();

        table.claim(Kind::Uprobe, |process| process == 7).for_each(Claim::disarm);
        assert_eq!(chosen_reader.read(&mut [0]).unwrap(), 0);
        let file = |probe: RawFd| std::fs::read_link(format!("/proc/self/fd/{probe}")).unwrap();
        assert_eq!(file(chosen.as_raw_fd()).to_str(), Some("/dev/null"));
        assert!(file(other.as_raw_fd()).to_string_lossy().starts_with("pipe:"));
        drop(chosen);
        assert_eq!(table.processes().collect::<Vec<_>>(), [8]);
    }
}
