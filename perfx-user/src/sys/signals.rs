//! Blocks, catches and sends signals.

use std::io;
use std::process::Child;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

pub use nix::sys::signal::Signal;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::clock::monotonic_ns;

/// A signal that arrives this long after the first one ends perfx at once.
const SHUTDOWN_TIMEOUT_NS: u64 = 5_000_000_000;

/// When perfx was first told to end, or zero if it has not been.
static INTERRUPTED_NS: AtomicU64 = AtomicU64::new(0);

/// A set of signals. No method allocates, so all of them may run between a fork and an exec.
#[derive(Clone, Copy)]
pub struct SignalSet(SigSet);

impl SignalSet {
    pub fn none() -> Self {
        Self(SigSet::empty())
    }

    pub fn all() -> Self {
        Self(SigSet::all())
    }

    /// Makes a set from the numbers of standard signals. Real-time signals are not supported.
    pub fn of(numbers: &[libc::c_int]) -> Self {
        Self(numbers.iter().flat_map(|&number| Signal::try_from(number)).collect())
    }

    /// Adds these signals to the calling thread's mask, which new threads and children inherit.
    /// Returns the previous mask.
    pub fn block(&self) -> Self {
        self.change_mask(SigmaskHow::SIG_BLOCK)
    }

    /// Replaces the calling thread's mask with these signals.
    pub fn block_only(&self) {
        self.change_mask(SigmaskHow::SIG_SETMASK);
    }

    fn change_mask(&self, how: SigmaskHow) -> Self {
        // The call fails only for an invalid `how`.
        self.0.thread_swap_mask(how).map_or_else(|_| Self::none(), Self)
    }

    /// Opens a non-blocking descriptor from which these signals can be read while they are blocked.
    pub fn open_signalfd(&self) -> io::Result<SignalFd> {
        Ok(SignalFd::with_flags(&self.0, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
    }
}

/// Makes `SIGINT`, `SIGTERM` and `SIGHUP` set [`is_interrupted`] instead of ending perfx, so that perfx can
/// clean up. A signal that comes more than [`SHUTDOWN_TIMEOUT_NS`] after the first does end perfx, so that
/// the user can still end a perfx that is blocked on its output.
pub fn catch_interruptions() {
    // The handler is installed only once. This function can be called twice, as when `top` goes on to a
    // trace, and a second installation would replace the handler that Tokio has installed meanwhile.
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            if signal != libc::SIGHUP || !is_hangup_ignored() {
                // SAFETY: the handler has the right signature, and it neither allocates nor locks.
                unsafe { libc::signal(signal, handle_interruption as *const () as libc::sighandler_t) };
            }
        }
    });
}

extern "C" fn handle_interruption(signal: libc::c_int) {
    note_interruption();
    if monotonic_ns() - INTERRUPTED_NS.load(Ordering::Relaxed) > SHUTDOWN_TIMEOUT_NS {
        // SAFETY: both calls take only numbers, and both are async-signal-safe.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

/// Returns whether `SIGHUP` is ignored, as it is under `nohup`.
pub fn is_hangup_ignored() -> bool {
    // SAFETY: all zeros are a valid `sigaction`. With no new action, the call only writes the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Records that perfx has been told to end. Only the time of the first such request is kept.
pub fn note_interruption() {
    let _ = INTERRUPTED_NS.compare_exchange(0, monotonic_ns(), Ordering::Relaxed, Ordering::Relaxed);
}

/// Returns whether perfx has been told to end. A pending signal counts too, because perfx keeps the
/// signals blocked while it launches a command.
pub fn is_interrupted() -> bool {
    // SAFETY: all zeros are a valid `sigset_t`. The first call only writes it, and the others only read it.
    let is_pending = unsafe {
        let mut pending: libc::sigset_t = std::mem::zeroed();
        libc::sigpending(&raw mut pending);
        libc::sigismember(&raw const pending, libc::SIGINT) == 1
            || libc::sigismember(&raw const pending, libc::SIGTERM) == 1
    };
    is_pending || INTERRUPTED_NS.load(Ordering::Relaxed) != 0
}

/// Stops perfx, and returns once it has been continued. The signal is sent to the calling thread, so
/// that this thread cannot run on before the process stops.
pub fn stop_own_process() {
    let _ = nix::sys::signal::raise(Signal::SIGSTOP);
}

/// Sends a signal to a child that has not been reaped. Unlike the calls of `rustix` and `nix`, this
/// takes real-time signals too.
pub fn send_to_child(child: &Child, signal: libc::c_int) {
    // SAFETY: the call takes only numbers, and affects only another process.
    unsafe { libc::kill(child.id().cast_signed(), signal) };
}
