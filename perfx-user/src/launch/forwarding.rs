//! Waits for a launched command, and meanwhile forwards the signals that only perfx has received.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal};

use super::group_signals::GroupSignalDetector;
use crate::sys::signals::{self, SignalSet};

pub const FORWARDED_SIGNALS: [libc::c_int; 7] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGWINCH];
/// A shell reports a death by a signal as this plus the signal's number.
const KILLED_STATUS_BASE: i32 = 128;

/// How a command ended.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// The exit status, as a shell gives it.
    pub status: i32,
    /// Whether the command ended because its user told it to, with `SIGINT` or `SIGTERM`.
    pub was_stopped: bool,
}

/// Returns once `child` has exited. The [`FORWARDED_SIGNALS`] must be blocked in every thread.
///
/// This polls a pidfd, and calls `wait` only after the exit. An earlier `wait` would consume the reports of
/// the ptrace stops that the hook engine is waiting for.
pub fn forward_until_exit(mut child: Child, mut detector: GroupSignalDetector) -> io::Result<Exit> {
    let pid = Pid::from_child(&child);
    let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
    let signalfd = SignalSet::of(&FORWARDED_SIGNALS).open_signalfd()?;
    let mut stop_signals = Vec::new();
    let mut has_exited = false;
    while !has_exited {
        let mut sources = [PollFd::new(&pidfd, PollFlags::IN), PollFd::new(&signalfd, PollFlags::IN)];
        has_exited = poll(&mut sources, None).is_ok() && !sources[0].revents().is_empty();
        let arrived: Vec<_> =
            std::iter::from_fn(|| signalfd.read_signal().ok()?).take(FORWARDED_SIGNALS.len()).collect();
        let sent_to_group = if arrived.is_empty() || has_exited { None } else { detector.take_signals() };
        let is_in_group = rustix::process::getpgid(Some(pid)) == Ok(rustix::process::getpgrp());
        for info in arrived {
            let number = info.ssi_signo.cast_signed();
            let was_sent_to_group = match sent_to_group {
                Some(mask) => mask >> (number - 1) & 1 == 1,
                // The detector has no answer. A signal from the kernel then counts as sent to the group,
                // because a terminal's signals, such as Ctrl-C, come from the kernel and go to the whole
                // group.
                None => info.ssi_code == libc::SI_KERNEL,
            };
            let has_received_it = is_in_group && was_sent_to_group;
            if !has_received_it && let Some(signal) = Signal::from_named_raw(number) {
                // This fails only if the command has exited.
                let _ = rustix::process::pidfd_send_signal(&pidfd, signal);
            }
            if [libc::SIGINT, libc::SIGTERM].contains(&number) && !stop_signals.contains(&number) {
                stop_signals.push(number);
                signals::note_interruption();
            }
        }
    }
    let status = child.wait()?;
    let status = status.code().unwrap_or(KILLED_STATUS_BASE + status.signal().unwrap_or(0));
    let was_stopped = stop_signals.iter().any(|signal| status == 0 || status == KILLED_STATUS_BASE + signal);
    Ok(Exit { status, was_stopped })
}
