//! Listens for the signals that end or suspend a trace of a running process.

use perfx_results::error::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::sys::signals::{catch_interruptions, is_hangup_ignored};

/// What a signal asks of perfx.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SignalAction {
    End,
    /// Ctrl-Z asks perfx to stop until it is continued.
    Suspend,
}

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under `nohup`.
    hangup: Option<Signal>,
    suspend: Signal,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        // perfx's own handler is installed first. Tokio's handlers chain to it, so it still notices signals
        // after the trace has ended.
        catch_interruptions();
        let listen = |kind| signal(kind).or_fail("handle signals");
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: if is_hangup_ignored() { None } else { Some(listen(SignalKind::hangup())?) },
            suspend: listen(SignalKind::from_raw(libc::SIGTSTP))?,
        })
    }

    pub async fn next(&mut self) -> SignalAction {
        tokio::select! {
            _ = self.interrupt.recv() => SignalAction::End,
            _ = self.terminate.recv() => SignalAction::End,
            Some(()) = async { self.hangup.as_mut()?.recv().await } => SignalAction::End,
            _ = self.suspend.recv() => SignalAction::Suspend,
        }
    }
}
