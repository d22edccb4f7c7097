//! Tells the kernel program what a call has just done.

use crate::mailbox::{MAILBOX, installed_session, load};
use crate::{arch, python};

/// Sends one [`crate::protocol::action`], unless the overhead guard has paused the helper.
#[inline]
pub unsafe fn report(action: u64, frame: *mut u8, function: u64) {
    if load(&raw mut MAILBOX.is_paused) == 0 {
        arch::probe(action, installed_session().into(), frame as u64, function, python::collections(), 0);
    }
}
