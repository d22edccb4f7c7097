//! The system calls that the helper makes. They bypass libc, whose wrappers would change `errno` and may be
//! traced.
//!
//! A seccomp filter can kill the process for any of them. So unless perfx allows more, the helper makes
//! only those that have just loaded it, and `futex`, which Python's own locks need.

use core::ffi::CStr;

use crate::arch::{self, syscall};

const AT_FDCWD: isize = -100;
const O_RDWR: usize = 2;
const O_CLOEXEC: usize = 0o2_000_000;
const PROT_READ: usize = 1;
const PROT_WRITE: usize = 2;
const MAP_SHARED: usize = 0x1;
const MAP_FIXED: usize = 0x10;
const MAP_ANONYMOUS: usize = 0x20;
const MAP_NORESERVE: usize = 0x4000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    ReadAndWrite,
}

/// An open file, which is closed when this is dropped.
pub struct Descriptor(pub usize);

impl Descriptor {
    pub unsafe fn open(path: *const u8, access: Access) -> Option<Self> {
        let flags = if access == Access::Read { O_CLOEXEC } else { O_CLOEXEC | O_RDWR };
        let opened =
            arch::syscall(syscall::OPENAT, [AT_FDCWD.cast_unsigned(), path as usize, flags, 0, 0, 0]);
        opened.try_into().ok().map(Self)
    }

    /// Makes an empty file in memory, which can be sealed.
    pub unsafe fn create_memfd(name: &CStr) -> Option<Self> {
        const CLOEXEC_AND_ALLOW_SEALING: usize = 3;
        let arguments = [name.as_ptr() as usize, CLOEXEC_AND_ALLOW_SEALING, 0, 0, 0, 0];
        arch::syscall(syscall::MEMFD_CREATE, arguments).try_into().ok().map(Self)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: This value owns the descriptor.
        unsafe { arch::syscall(syscall::CLOSE, [self.0, 0, 0, 0, 0, 0]) };
    }
}

/// Maps a file as shared memory, or else anonymous memory. Unless `replaced` is null, the mapping takes the
/// place of an earlier one at that address.
pub unsafe fn map_shared<T>(
    file: Option<&Descriptor>,
    access: Access,
    replaced: *const T,
) -> Option<*const T> {
    let protection = if access == Access::Read { PROT_READ } else { PROT_READ | PROT_WRITE };
    let placement = if replaced.is_null() { 0 } else { MAP_FIXED };
    let (backing, descriptor) = file.map_or((MAP_ANONYMOUS | MAP_NORESERVE, usize::MAX), |file| (0, file.0));
    let arguments =
        [replaced as usize, size_of::<T>(), protection, MAP_SHARED | placement | backing, descriptor, 0];
    usize::try_from(arch::syscall(syscall::MMAP, arguments)).ok().map(|address| address as *const T)
}

/// Has the kernel fill a page with zeros in each forked child.
pub unsafe fn wipe_on_fork(page: *const u8) {
    const MADV_WIPEONFORK: usize = 18;
    arch::syscall(syscall::MADVISE, [page as usize, arch::PAGE_BYTES, MADV_WIPEONFORK, 0, 0, 0]);
}

/// Sleeps on a futex that nothing wakes.
pub unsafe fn sleep(microseconds: u32) {
    const FUTEX_WAIT_PRIVATE: usize = 128;
    let never_woken = 0_u32;
    let timeout = [0, 1_000 * u64::from(microseconds)];
    let arguments =
        [&raw const never_woken as usize, FUTEX_WAIT_PRIVATE, 0, &raw const timeout as usize, 0, 0];
    arch::syscall(syscall::FUTEX, arguments);
}

/// Wakes the thread of another process that waits on a futex in shared memory.
pub unsafe fn wake(futex: *const u32) {
    const FUTEX_WAKE: usize = 1;
    arch::syscall(syscall::FUTEX, [futex as usize, FUTEX_WAKE, 1, 0, 0, 0]);
}

/// Returns the calling thread's CPU time.
pub unsafe fn thread_cpu_ns() -> Option<u64> {
    const CLOCK_THREAD_CPUTIME_ID: usize = 3;
    let mut time = [0_u64; 2];
    let status =
        arch::syscall(syscall::CLOCK_GETTIME, [CLOCK_THREAD_CPUTIME_ID, &raw mut time as usize, 0, 0, 0, 0]);
    (status == 0).then_some(time[0].wrapping_mul(1_000_000_000).wrapping_add(time[1]))
}
