//! The helper's side of the lease, which says whether perfx is running, stopped or gone.

use core::ptr::null;

use crate::arch::PAGE_BYTES;
use crate::hook::{LEASE_FILE, Lease, PATH_BYTES};
use crate::kernel::{self, Access, Descriptor};
use crate::libc;
use crate::mailbox::{MAILBOX, installed_session, load};

/// A page that holds only the lease's address.
#[repr(C, align(4096))]
struct Page(*const Lease);

const _: () = assert!(size_of::<Page>() == PAGE_BYTES);

/// The lease that this process may use, or null. The kernel wipes the page at a fork, and the helper's fork
/// handler fills it in again. So a child that skips the handlers never writes to its parent's ring.
static mut CURRENT: Page = Page(null());

/// Maps the lease of the perfx that has called the helper. Returns `None` if that perfx is gone. The caller
/// must hold the state lock.
pub unsafe fn open() -> Option<()> {
    let mut path = (&raw const MAILBOX.lease_path).read_volatile();
    if path[0] == 0 {
        let own = libc::own_path()?;
        let folder = own.iter().take(own.iter().rposition(|&byte| byte == b'/')? + 1);
        for (place, &byte) in path.iter_mut().zip(folder.chain(LEASE_FILE.as_bytes())) {
            *place = byte;
        }
    }
    path[PATH_BYTES - 1] = 0;
    let file = Descriptor::open(path.as_ptr(), Access::Read)?;
    CURRENT.0 = kernel::map_shared(Some(&file), Access::Read, MAILBOX.state.lease as *const Lease)?;
    MAILBOX.state.lease = CURRENT.0 as u64;
    is_held().then_some(())
}

/// Keeps the lease from any child that is forked without the C library's `fork`.
pub unsafe fn keep_from_raw_forks() {
    kernel::wipe_on_fork((&raw const CURRENT).cast());
}

/// Lets a forked child use its parent's lease, or else takes it away.
pub unsafe fn set_after_fork(is_kept: bool) {
    CURRENT.0 = if is_kept { MAILBOX.state.lease as *const Lease } else { null() };
}

/// Returns whether perfx is alive and its trace is not over.
#[inline]
pub unsafe fn is_held() -> bool {
    !CURRENT.0.is_null() && (&raw const (*CURRENT.0).holder).read_volatile() & Lease::HOLDER_MASK != 0
}

/// Returns whether perfx has failed to renew the lease in time, because it is stopped.
#[inline]
pub unsafe fn has_expired(ticks: u64) -> bool {
    CURRENT.0.is_null() || ticks > (&raw const (*CURRENT.0).deadline).read_volatile()
}

/// Returns whether the helper's session is still going on. The session is over once perfx has changed
/// the id in the mailbox, or once it has given up the lease or died.
#[inline]
pub unsafe fn is_wanted() -> bool {
    let session = load(&raw mut MAILBOX.session);
    session != 0 && session == installed_session() && is_held()
}

/// Returns whether the perfx that holds the lease wants the helper, whether or not that is installed yet.
pub unsafe fn is_session_open() -> bool {
    let session = load(&raw mut MAILBOX.session);
    session != 0 && CURRENT.0.as_ref().is_some_and(|lease| lease.session == session)
}

/// Wakes perfx, which then looks for requests and events.
pub unsafe fn ring_doorbell() {
    if !CURRENT.0.is_null() {
        kernel::wake(&raw const (*CURRENT.0).doorbell);
    }
}
