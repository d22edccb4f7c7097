//! Gives a forked child a ring of its own. That takes no system call, so no seccomp filter can object.

use crate::hook::{Mailbox, request};
use crate::lease::is_wanted;
use crate::libc::symbol;
use crate::lock::StateLock;
use crate::mailbox::{MAILBOX, load, settings};
use crate::{lease, monitoring, recorder, rpc};

pub unsafe fn register_handler() {
    type Handler = Option<unsafe extern "C" fn()>;
    // glibc exports only `__register_atfork`, which takes one more argument than `pthread_atfork`.
    if let Some(register) = symbol(c"__register_atfork").or_else(|| symbol(c"pthread_atfork")) {
        let register: extern "C" fn(Handler, Handler, Handler, usize) = core::mem::transmute(register);
        register(None, None, Some(in_the_child), 0);
    }
}

unsafe extern "C" fn in_the_child() {
    StateLock::reset_after_fork();
    recorder::threads::reset_after_fork();
    // A child without the lease uninstalls the helper at its next callback.
    lease::set_after_fork(settings().follows_forks != 0);
    let parents_ring = recorder::arena::leave_ring();
    if !is_wanted() {
        return;
    }
    recorder::start(parents_ring);
    rpc::reset();
    monitoring::switch_on_after_fork();
    if load(&raw mut MAILBOX.is_paused) == Mailbox::LEASE_EXPIRED {
        recorder::on_lease_expired();
    }
    // If native functions are traced, the child waits until perfx has put uprobes in it.
    if settings().asks_after_fork != 0
        && let Some(lock) = StateLock::try_acquire()
    {
        rpc::call(&lock, request::FORKED, 0, 0);
    }
}
