//! Controls a perf event through a shared reference.
//!
//! [`Counter`]'s own methods need `&mut`, so two threads cannot use them, and none of them sets a period.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use perf_event::Counter;

const ENABLE: libc::Ioctl = libc::_IO(b'$' as u32, 0);
const DISABLE: libc::Ioctl = libc::_IO(b'$' as u32, 1);
const SET_PERIOD: libc::Ioctl = libc::_IOW::<u64>(b'$' as u32, 4);

const SET_OUTPUT: libc::Ioctl = libc::_IO(b'$' as u32, 5);

pub fn enable(event: &Counter) -> io::Result<()> {
    // SAFETY: the descriptor is a perf event, and the request takes no pointer.
    check(unsafe { libc::ioctl(event.as_raw_fd(), ENABLE, 0) })
}

pub fn disable(event: &Counter) -> io::Result<()> {
    disable_descriptor(event.as_raw_fd())
}

pub(super) fn disable_descriptor(event: RawFd) -> io::Result<()> {
    // SAFETY: no pointer is passed, and only perf events accept this request.
    check(unsafe { libc::ioctl(event, DISABLE, 0) })
}

/// Sets the distance between two samples, and restarts the count towards the next one.
pub fn set_period(event: &Counter, period: u64) -> io::Result<()> {
    // SAFETY: the descriptor is a perf event, and the request reads exactly one `u64`.
    check(unsafe { libc::ioctl(event.as_raw_fd(), SET_PERIOD, &raw const period) })
}

/// Makes `event` write its records to the ring buffer of `output`, which must be on the same CPU.
pub fn redirect(event: &Counter, output: &Counter) -> io::Result<()> {
    // SAFETY: both descriptors are perf events, and the request takes no pointer.
    check(unsafe { libc::ioctl(event.as_raw_fd(), SET_OUTPUT, output.as_raw_fd()) })
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
