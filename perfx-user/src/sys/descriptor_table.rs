//! A table through which one thread can disable or replace a file descriptor that another thread owns. The
//! overhead guard and the watchdog use it to disarm probes.
//!
//! The owner registers a descriptor with a tag. Any thread may then claim the descriptor by that tag, and the
//! owner does not close a descriptor while it is claimed. The table is in shared memory, so it also serves a
//! child from [`super::fork`]. Claiming neither allocates nor takes a lock.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use rustix::io::DupFlags;
use rustix::mm::{MapFlags, ProtFlags};

use super::perf_events;

const MAX_DESCRIPTORS: usize = 1 << 20;
/// An entry holds its tag in the bits below this one, and its number of claims from this bit up.
const ONE_CLAIM: u64 = 1 << 48;
const TAG_MASK: u64 = ONE_CLAIM - 1;
/// A claim that lasts longer than this is taken to belong to a process that has been killed.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(5);
const CLAIM_POLL_INTERVAL: Duration = Duration::from_micros(100);

#[repr(C)]
pub struct DescriptorTable {
    /// The overhead guard increments this counter, to show the watchdog process that perfx is still running.
    pub heartbeats: AtomicU64,
    /// No entry from this index on has ever been used.
    used: AtomicUsize,
    /// There is an entry for each descriptor number. It is zero unless that descriptor is registered.
    entries: [AtomicU64; MAX_DESCRIPTORS],
}

impl DescriptorTable {
    /// Maps a table that lasts as long as perfx does. Only the pages that are used take memory.
    pub fn map() -> io::Result<&'static Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::SHARED | MapFlags::NORESERVE;
        // SAFETY: the mapping is new, aligned to a page and never unmapped. It is filled with zeros,
        // which are a valid table, and every field is atomic.
        unsafe {
            let memory = rustix::mm::mmap_anonymous(std::ptr::null_mut(), size_of::<Self>(), access, flags)?;
            Ok(&*memory.cast::<Self>())
        }
    }

    /// Puts the descriptor of `owner` in the table, until the returned value is dropped. The tag must be
    /// non-zero and fit in 48 bits.
    pub fn register<T: AsRawFd>(&'static self, tag: u64, owner: T) -> io::Result<Registered<T>> {
        let descriptor = owner.as_raw_fd() as usize;
        let entry = self.entries.get(descriptor).ok_or(io::Error::from_raw_os_error(libc::EMFILE))?;
        self.used.fetch_max(descriptor + 1, SeqCst);
        entry.store(tag & TAG_MASK, SeqCst);
        Ok(Registered { owner, entry })
    }

    fn used_entries(&self) -> &[AtomicU64] {
        &self.entries[..self.used.load(SeqCst)]
    }

    /// Returns the tag of each registered descriptor.
    pub fn tags(&self) -> impl Iterator<Item = u64> {
        self.used_entries().iter().map(|entry| entry.load(SeqCst) & TAG_MASK).filter(|&tag| tag != 0)
    }

    /// Claims each registered descriptor whose tag is chosen, as the iterator reaches it.
    pub fn claim(&'static self, is_chosen: impl Fn(u64) -> bool) -> impl Iterator<Item = ClaimedDescriptor> {
        (0..).zip(self.used_entries()).filter_map(move |(descriptor, entry)| {
            let add_claim = |value: u64| {
                let tag = value & TAG_MASK;
                (tag != 0 && is_chosen(tag)).then_some(value + ONE_CLAIM)
            };
            entry.fetch_update(SeqCst, SeqCst, add_claim).ok()?;
            Some(ClaimedDescriptor { descriptor, entry })
        })
    }
}

/// A registered descriptor that its owner will not close until this is dropped.
pub struct ClaimedDescriptor {
    descriptor: RawFd,
    entry: &'static AtomicU64,
}

impl ClaimedDescriptor {
    pub fn disable_perf_event(self) -> io::Result<()> {
        perf_events::disable_descriptor(self.descriptor)
    }

    /// Closes the descriptor's file and puts `replacement` in its place. The descriptor's number stays in
    /// use, so its owner can still close it safely.
    pub fn replace_with(self, replacement: &File) -> io::Result<()> {
        // SAFETY: the descriptor stays open while it is claimed. Its owner allowed this by registering it,
        // and `ManuallyDrop` keeps it from being closed here.
        let mut descriptor = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(self.descriptor) });
        Ok(rustix::io::dup3(replacement, &mut descriptor, DupFlags::CLOEXEC)?)
    }
}

impl Drop for ClaimedDescriptor {
    fn drop(&mut self) {
        // There is no claim left to subtract if the owner has given up waiting.
        let _ = self.entry.fetch_update(SeqCst, SeqCst, |value| value.checked_sub(ONE_CLAIM));
    }
}

/// The owner of a descriptor that stays in the table until this is dropped.
pub struct Registered<T> {
    owner: T,
    entry: &'static AtomicU64,
}

impl<T> Deref for Registered<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.owner
    }
}

impl<T> DerefMut for Registered<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.owner
    }
}

impl<T> Drop for Registered<T> {
    /// Waits for the claims to end, since the descriptor's number may be given to another file next.
    fn drop(&mut self) {
        let start = Instant::now();
        let clear = |value: u64| (value < ONE_CLAIM || start.elapsed() > CLAIM_TIMEOUT).then_some(0);
        while self.entry.fetch_update(SeqCst, SeqCst, clear).is_err() {
            std::thread::sleep(CLAIM_POLL_INTERVAL);
        }
    }
}
