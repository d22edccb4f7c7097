//! Holds signals back, or catches them. rustix offers neither.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::sys::clock::monotonic_ns;

const SHUTDOWN_TIMEOUT_NS: u64 = 5_000_000_000;

/// When perfx was first told to end, or zero.
static INTERRUPTED_NS: AtomicU64 = AtomicU64::new(0);

/// No method allocates, so they can run between a fork and an exec.
#[derive(Clone, Copy)]
pub struct SignalSet(libc::sigset_t);

impl SignalSet {
    pub fn none() -> Self {
        // SAFETY: all zeros are the empty set.
        Self(unsafe { std::mem::zeroed() })
    }

    pub fn all() -> Self {
        let mut set = Self::none();
        // SAFETY: the call writes only to the set.
        unsafe { libc::sigfillset(&raw mut set.0) };
        set
    }

    pub fn of(signals: &[libc::c_int]) -> Self {
        let mut set = Self::none();
        for &signal in signals {
            // SAFETY: the call writes only to the set.
            unsafe { libc::sigaddset(&raw mut set.0, signal) };
        }
        set
    }

    /// Blocks these too, in this thread and in what it starts. Returns those that were blocked before.
    pub fn block(&self) -> Self {
        self.change_mask(libc::SIG_BLOCK)
    }

    /// Blocks these, and no others.
    pub fn block_only(&self) {
        self.change_mask(libc::SIG_SETMASK);
    }

    fn change_mask(&self, how: libc::c_int) -> Self {
        let mut before = Self::none();
        // SAFETY: both sets are valid, and the call writes only to the second.
        unsafe { libc::pthread_sigmask(how, &raw const self.0, &raw mut before.0) };
        before
    }

    /// Where they can be read as they arrive, while they are blocked. A read never waits.
    pub fn arrivals(&self) -> io::Result<OwnedFd> {
        // SAFETY: the set is valid.
        let descriptor =
            unsafe { libc::signalfd(-1, &raw const self.0, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }
}

/// From now on the signals that would end perfx are only noted, so that it can clear things away.
/// One that comes long after the first does end it, since its output may be blocked.
pub fn catch_interruptions() {
    extern "C" fn note(signal: libc::c_int) {
        note_interruption();
        if monotonic_ns() - INTERRUPTED_NS.load(Ordering::Relaxed) > SHUTDOWN_TIMEOUT_NS {
            // SAFETY: both calls take only numbers, and may be made in a handler.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
    // A second installation would displace Tokio's handler, as when `top` goes on to a trace.
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            if signal != libc::SIGHUP || !is_hangup_ignored() {
                // SAFETY: the handler neither allocates nor locks.
                unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
            }
        }
    });
}

/// Whether perfx was started under `nohup`.
pub fn is_hangup_ignored() -> bool {
    // SAFETY: all zeros are a valid action, and the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Records that perfx has been told to end.
pub fn note_interruption() {
    let _is_not_the_first =
        INTERRUPTED_NS.compare_exchange(0, monotonic_ns(), Ordering::Relaxed, Ordering::Relaxed);
}

/// The signal may also be pending, since a launch keeps the signals blocked for its command.
pub fn is_interrupted() -> bool {
    let mut pending = SignalSet::none();
    // SAFETY: the first call writes only to the set, and the others only read it.
    let is_pending = unsafe {
        libc::sigpending(&raw mut pending.0);
        [libc::SIGINT, libc::SIGTERM]
            .into_iter()
            .any(|signal| libc::sigismember(&raw const pending.0, signal) == 1)
    };
    is_pending || INTERRUPTED_NS.load(Ordering::Relaxed) != 0
}
