//! Reads and compares the address spaces of other processes.

use std::io::{self, IoSliceMut};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// Copies from `address` in another process, without stopping that process. Returns the number of bytes
/// read, which is short if the range runs into an unmapped page.
pub fn read(pid: libc::pid_t, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
    let length = process_vm_readv(Pid::from_raw(pid), &mut [IoSliceMut::new(buffer)], &[remote])?;
    #[cfg(test)]
    if let Some(intercept) = INTERCEPTOR.get()
        && length > 0
    {
        intercept(address, &mut buffer[..length]);
    }
    Ok(length)
}

/// A function that is given the address and the bytes of a read, and may change the bytes.
#[cfg(test)]
pub type Interceptor = fn(u64, &mut [u8]);

#[cfg(test)]
thread_local! {
    /// A fuzzer sets this to see and to mutate every [`read`] that its thread makes.
    pub static INTERCEPTOR: std::cell::Cell<Option<Interceptor>> = const { std::cell::Cell::new(None) };
}

/// Returns whether two processes have one address space, as the parent and the child of a `vfork` do.
pub fn is_shared(one: libc::pid_t, other: libc::pid_t) -> bool {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: for this kind of comparison, the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0, 0) == 0 }
}
