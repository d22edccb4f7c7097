//! The two futexes in the file of a [`Lease`].
//!
//! Only the kernel touches the mapping. So if a target truncates the file, a system call fails, and perfx
//! gets no `SIGBUS`.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::time::Duration;

use perfx_common::hook::Lease;
use rustix::mm::{MapFlags, ProtFlags};

/// The kernel's `robust_list_head`.
#[repr(C)]
struct RobustList {
    first: *const c_void,
    /// The distance from each entry of the list to its futex.
    futex_offset: usize,
    pending: usize,
}

pub struct LeasePage {
    address: usize,
}

impl LeasePage {
    pub fn map(file: &File) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, so it aliases nothing in this process.
        let address = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), size_of::<Lease>(), access, MapFlags::SHARED, file, 0)
        }?;
        Ok(Self { address: address.expose_provenance() })
    }

    /// Runs `work`. If the calling thread dies meanwhile and [`Lease::holder`] has its id, the kernel clears
    /// that id.
    ///
    /// The thread loses the C library's own list of robust futexes, so it must never lock a robust mutex.
    pub fn while_holding(&self, work: impl FnOnce()) -> io::Result<()> {
        let mut entry = std::ptr::null::<RobustList>();
        let list = RobustList {
            first: (&raw const entry).cast(),
            futex_offset: (self.address + offset_of!(Lease, holder)).wrapping_sub((&raw const entry).addr()),
            pending: 0,
        };
        let register = |list: *const RobustList| {
            // SAFETY: the kernel reads the list only when the thread ends, and survives any bytes there.
            let status = unsafe { libc::syscall(libc::SYS_set_robust_list, list, size_of::<RobustList>()) };
            if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        };
        // SAFETY: `entry` is a live local. The write is volatile because only the kernel reads it.
        unsafe { (&raw mut entry).write_volatile(&raw const list) };
        register(&raw const list)?;
        work();
        register(std::ptr::null())
    }

    /// Waits until a helper rings the doorbell, and returns false if none has done so in time.
    pub fn wait_for_doorbell(&self, timeout: Duration) -> bool {
        let doorbell = self.address + offset_of!(Lease, doorbell);
        let limit = libc::timespec { tv_sec: 0, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: the kernel checks the futex's address, and only reads `limit`.
        if unsafe { libc::syscall(libc::SYS_futex, doorbell, libc::FUTEX_WAIT, 0, &raw const limit) } == 0 {
            return true;
        }
        // The wait fails at once if the file has been tampered with.
        if io::Error::last_os_error().kind() != io::ErrorKind::TimedOut {
            std::thread::sleep(timeout);
        }
        false
    }
}

impl Drop for LeasePage {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and no reference points into it.
        let _ = unsafe {
            rustix::mm::munmap(std::ptr::with_exposed_provenance_mut(self.address), size_of::<Lease>())
        };
    }
}
