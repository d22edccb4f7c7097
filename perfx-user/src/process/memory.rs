//! Reads another process's memory, without stopping it.

use std::cell::{Cell, RefCell};
use std::io;

use bytemuck::Pod;

use super::pid::Pid;
use crate::arch::PAGE_BYTES;
use crate::sys::remote_memory;

/// [`Memory::count_copy`] ignores this many bytes of each copy, since the budget of reads already bounds the
/// total of such small copies.
const UNCOUNTED_COPY_BYTES: usize = 256;
/// A job's reads start to fail once the data that it has copied from the target adds up to this.
const MAX_COPIED_BYTES: usize = 64 << 20;
/// The size of a line in [`Memory`]'s own cache. It divides the size of a page, so the target has either all
/// of a line mapped or none of it.
const LINE_BYTES: usize = 512;
const CACHE_LINES: usize = 4_096;
/// This many hits in the cache count as one read.
const HITS_PER_READ: u64 = 8;
/// A read costs one unit of the budget, and one more for each time that this many bytes fit in its length.
const BYTES_PER_READ: u64 = 4096;

/// Reads a process's memory for one job, such as a search, within a budget of reads.
///
/// The target's data can be corrupt or hostile. Limits on single loops multiply when the loops nest, so
/// the whole job needs a limit too.
pub struct Memory {
    pid: Pid,
    reads_left: Cell<u64>,
    copied_bytes: Cell<usize>,
    /// The cache is direct-mapped. The vector is empty if the job has no cache.
    cache: RefCell<Vec<Option<Box<CacheLine>>>>,
    cache_hits: Cell<u64>,
}

#[derive(Clone)]
struct CacheLine {
    address: u64,
    bytes: [u8; LINE_BYTES],
}

impl Memory {
    /// Makes a reader that fails once it has used up a budget of `reads`.
    pub fn new(pid: Pid, reads: u64) -> Self {
        Self {
            pid,
            reads_left: Cell::new(reads),
            copied_bytes: Cell::new(0),
            cache: RefCell::default(),
            cache_hits: Cell::new(0),
        }
    }

    /// Makes a reader with a cache, for a search that visits the same objects often and need not see
    /// them change.
    pub fn cached(pid: Pid, reads: u64) -> Self {
        Self { cache: RefCell::new(vec![None; CACHE_LINES]), ..Self::new(pid, reads) }
    }

    /// Returns whether the budget is used up, after which every read fails.
    pub fn is_exhausted(&self) -> bool {
        self.reads_left.get() == 0
    }

    /// Counts the `bytes` of a string or table that the job has copied from the target and may keep. Past
    /// [`MAX_COPIED_BYTES`] in all, the budget is exhausted. Many objects can share one long name or table,
    /// so a small target could otherwise fill perfx's memory.
    pub fn count_copy(&self, bytes: usize) {
        self.copied_bytes.update(|total| total + bytes.saturating_sub(UNCOUNTED_COPY_BYTES));
        if self.copied_bytes.get() > MAX_COPIED_BYTES {
            self.reads_left.set(0);
        }
    }

    /// Fills all of `buffer`, or fails.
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
                if self.cache_hits.get().is_multiple_of(HITS_PER_READ) {
                    self.reads_left.update(|left| left - 1);
                }
                line
            }
            slot => {
                let mut line = Box::new(CacheLine { address: start, bytes: [0; LINE_BYTES] });
                self.read_from_process(start, &mut line.bytes)?;
                slot.insert(line)
            }
        };
        buffer.copy_from_slice(&line.bytes[offset..offset + buffer.len()]);
        Ok(())
    }

    fn read_from_process(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.reads_left.set(self.reads_left.get().saturating_sub(1 + buffer.len() as u64 / BYTES_PER_READ));
        if self.is_exhausted() {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        if remote_memory::read(self.pid.raw(), address, buffer)? < buffer.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }

    /// Reads `count` items. The caller must bound `count`, since they are allocated before the read.
    pub fn array<T: Pod>(&self, address: u64, count: usize) -> Option<Vec<T>> {
        if self.is_exhausted() {
            return None;
        }
        let mut items = vec![T::zeroed(); count];
        self.read(address, bytemuck::cast_slice_mut(&mut items)).ok()?;
        Some(items)
    }

    /// Reads a NUL-terminated string, or its first `longest` bytes.
    pub fn c_string(&self, address: u64, longest: usize) -> Option<Vec<u8>> {
        // A read that runs into an unmapped page fails as a whole. It is then tried again, up to the end of
        // the first page.
        let in_page = longest.min((PAGE_BYTES - address % PAGE_BYTES) as usize);
        let mut bytes = self.array(address, longest).or_else(|| self.array(address, in_page))?;
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
        Some(bytes)
    }
}

impl perfx_common::python::ReadMemory for Memory {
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
    fn reads_stop_when_the_budget_is_spent() {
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
