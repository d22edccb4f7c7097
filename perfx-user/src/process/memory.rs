//! Reads another process's memory, without stopping it.

use std::cell::{Cell, RefCell};
use std::io;

use bytemuck::Pod;

use super::Pid;

/// The allowance of reads bounds what is smaller.
const SMALL_BYTES: usize = 256;
const MAX_LARGE_BYTES: usize = 64 << 20;
/// A cache line divides a page, so it is mapped whole or not at all.
const LINE_BYTES: usize = 512;
const CACHE_LINES: usize = 4_096;
/// So many reads from the cache count as one read.
const HITS_PER_READ: u64 = 8;

/// The reads of one job. Limits on single loops multiply when the loops nest, so the whole
/// job has an allowance too.
pub struct Memory {
    pid: Pid,
    reads_left: Cell<u64>,
    large_bytes: Cell<usize>,
    /// It is direct-mapped, and empty if the job has no cache.
    cache: RefCell<Vec<Option<Box<Line>>>>,
    cache_hits: Cell<u64>,
}

#[derive(Clone)]
struct Line {
    address: u64,
    bytes: [u8; LINE_BYTES],
}

impl Memory {
    /// A read counts once, and once more for each 4 KiB.
    pub fn new(pid: Pid, reads: u64) -> Self {
        Self {
            pid,
            reads_left: Cell::new(reads),
            large_bytes: Cell::new(0),
            cache: RefCell::default(),
            cache_hits: Cell::new(0),
        }
    }

    /// For a search that comes to the same objects again and again, and need not see them change.
    pub fn cached(pid: Pid, reads: u64) -> Self {
        Self { cache: RefCell::new(vec![None; CACHE_LINES]), ..Self::new(pid, reads) }
    }

    pub fn is_exhausted(&self) -> bool {
        self.reads_left.get() == 0
    }

    /// Counts a copy that the job may keep, and ends the job past a limit. Objects can share
    /// one long name or table, so a small target could otherwise fill perfx's memory.
    pub fn keep(&self, bytes: usize) {
        self.large_bytes.update(|total| total + bytes.saturating_sub(SMALL_BYTES));
        if self.large_bytes.get() > MAX_LARGE_BYTES {
            self.reads_left.set(0);
        }
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut cache = self.cache.borrow_mut();
        let offset = address as usize % LINE_BYTES;
        if cache.is_empty() || offset + buffer.len() > LINE_BYTES || self.is_exhausted() {
            return self.read_from_process(address, buffer);
        }
        let start = address - offset as u64;
        let line = match &mut cache[address as usize / LINE_BYTES % CACHE_LINES] {
            Some(line) if line.address == start => {
                self.cache_hits.update(|hits| hits + 1);
                self.reads_left
                    .update(|left| left - u64::from(self.cache_hits.get().is_multiple_of(HITS_PER_READ)));
                line
            }
            slot => {
                let mut line = Box::new(Line { address: start, bytes: [0; LINE_BYTES] });
                self.read_from_process(start, &mut line.bytes)?;
                slot.insert(line)
            }
        };
        buffer.copy_from_slice(&line.bytes[offset..offset + buffer.len()]);
        Ok(())
    }

    fn read_from_process(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.reads_left.set(self.reads_left.get().saturating_sub(1 + buffer.len() as u64 / 4096));
        if self.is_exhausted() {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
        // SAFETY: `local` is a buffer that we own; the kernel checks `remote`.
        let read =
            unsafe { libc::process_vm_readv(self.pid.raw(), &raw const local, 1, &raw const remote, 1, 0) };
        match usize::try_from(read) {
            Ok(length) if length == buffer.len() => Ok(()),
            Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(_) => Err(io::Error::last_os_error()),
        }
    }

    /// The caller bounds `count`.
    pub fn array<T: Pod>(&self, address: u64, count: usize) -> Option<Vec<T>> {
        if self.is_exhausted() {
            return None;
        }
        let mut items = vec![T::zeroed(); count];
        self.read(address, bytemuck::cast_slice_mut(&mut items)).ok()?;
        Some(items)
    }

    /// Up to `longest` bytes of a NUL-terminated string.
    pub fn c_string(&self, address: u64, longest: usize) -> Option<Vec<u8>> {
        // The next page may be unmapped.
        let in_page = longest.min(4096 - (address % 4096) as usize);
        let mut bytes = self.array(address, longest).or_else(|| self.array(address, in_page))?;
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
        Some(bytes)
    }
}

impl perfx_common::python::Memory for Memory {
    fn number(&self, address: u64, bytes: u32) -> Option<u64> {
        let mut buffer = [0; 8];
        self.read(address, buffer.get_mut(..bytes as usize)?).ok()?;
        Some(u64::from_le_bytes(buffer))
    }

    fn copy<const WORDS: usize>(&self, address: u64, words: &mut [u64; WORDS], bytes: u32) -> bool {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(words);
        self.read(address, &mut buffer[..(8 * WORDS).min(bytes as usize)]).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_stop_when_the_allowance_is_spent() {
        let data = [7_u8; 4];
        let memory = Memory::new(Pid::own(), 3);
        let reads = [(); 3].map(|()| memory.array::<u8>(data.as_ptr() as u64, 4));
        assert_eq!(reads, [Some(vec![7; 4]), Some(vec![7; 4]), None]);
        assert!(memory.is_exhausted());
    }

    #[test]
    fn a_cache_gives_the_same_bytes_and_its_reads_are_bounded_too() {
        let data: Vec<u8> = (0..=255).cycle().take(4 * LINE_BYTES).collect();
        let memory = Memory::cached(Pid::own(), 1_000);
        let read = |start: usize| memory.array::<u8>(data[start..].as_ptr() as u64, 24);
        for start in 0..2 * LINE_BYTES {
            assert_eq!(read(start).unwrap(), data[start..start + 24]);
        }
        assert!((0..1_000 * HITS_PER_READ).any(|_| read(0).is_none()));
    }
}
