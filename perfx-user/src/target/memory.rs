//! Reads another process's memory, without stopping it.

use std::cell::Cell;
use std::io;

use bytemuck::Pod;

use super::Pid;

/// The allowance of reads bounds what is smaller.
const SMALL_BYTES: usize = 256;
const MAX_LARGE_BYTES: usize = 64 << 20;

/// The reads of one job. Limits on single loops multiply when the loops nest, so the whole
/// job has an allowance too.
pub struct Memory {
    pid: Pid,
    reads_left: Cell<u64>,
    large_bytes: Cell<usize>,
}

impl Memory {
    /// A read counts once, and once more for each 4 KiB.
    pub fn new(pid: Pid, reads: u64) -> Self {
        Self { pid, reads_left: Cell::new(reads), large_bytes: Cell::new(0) }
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
}
