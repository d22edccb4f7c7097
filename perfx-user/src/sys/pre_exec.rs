//! Sets up a child process between its fork and its exec.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::FdFlags;
use rustix::process::{Resource, Rlimit, Signal};

use super::signals::SignalSet;
use super::users::SudoUser;

/// Steps that a [`Command`]'s child takes before it executes its program, in the order of the calls.
pub trait PreExec {
    /// Makes the child give up root and become `user`.
    fn switch_user(&mut self, user: SudoUser) -> &mut Self;

    /// Makes the child block exactly these signals.
    fn signal_mask(&mut self, mask: SignalSet) -> &mut Self;

    fn open_files_limit(&mut self, limit: Rlimit) -> &mut Self;

    /// Has the kernel send `signal` to the child when the thread that spawned it ends. Call this after
    /// [`PreExec::switch_user`], since a change of user clears the setting.
    fn parent_death_signal(&mut self, signal: Signal) -> &mut Self;

    /// Keeps `descriptor` open in the child, under the same number. In perfx, the descriptor stays open until
    /// the `Command` is dropped.
    fn inherit_descriptor(&mut self, descriptor: OwnedFd) -> &mut Self;

    /// Puts the child in a session of its own, where it has no terminal and leads a process group.
    fn new_session(&mut self) -> &mut Self;

    /// Keeps the child from inheriting perfx's ambient capabilities, if there are any.
    fn clear_ambient_capabilities(&mut self) -> &mut Self;
}

impl PreExec for Command {
    fn switch_user(&mut self, user: SudoUser) -> &mut Self {
        // SAFETY: `switch_process` makes only system calls, and does not allocate.
        unsafe { self.pre_exec(move || user.switch_process()) }
    }

    fn signal_mask(&mut self, mask: SignalSet) -> &mut Self {
        let step = move || {
            mask.block_only();
            Ok(())
        };
        // SAFETY: the step makes one system call, and does not allocate.
        unsafe { self.pre_exec(step) }
    }

    fn open_files_limit(&mut self, limit: Rlimit) -> &mut Self {
        // SAFETY: the step makes one system call, and does not allocate.
        unsafe { self.pre_exec(move || Ok(rustix::process::setrlimit(Resource::Nofile, limit)?)) }
    }

    fn parent_death_signal(&mut self, signal: Signal) -> &mut Self {
        // SAFETY: the step makes one system call, and does not allocate.
        unsafe { self.pre_exec(move || Ok(rustix::process::set_parent_process_death_signal(Some(signal))?)) }
    }

    fn inherit_descriptor(&mut self, descriptor: OwnedFd) -> &mut Self {
        // SAFETY: the step makes one system call on a descriptor that it owns, and does not allocate.
        unsafe { self.pre_exec(move || Ok(rustix::io::fcntl_setfd(&descriptor, FdFlags::empty())?)) }
    }

    fn new_session(&mut self) -> &mut Self {
        // SAFETY: the step makes one system call, and does not allocate.
        unsafe { self.pre_exec(|| rustix::process::setsid().map(drop).map_err(io::Error::from)) }
    }

    fn clear_ambient_capabilities(&mut self) -> &mut Self {
        let step = || {
            // The call fails only where there are no ambient capabilities to clear.
            let _ = rustix::thread::clear_ambient_capability_set();
            Ok(())
        };
        // SAFETY: the step makes one system call, and does not allocate.
        unsafe { self.pre_exec(step) }
    }
}
