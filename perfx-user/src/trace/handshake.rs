//! The handshake between two perfx processes. When one starts `perfx trace --handshake` as a child, the child
//! writes one line to tell the parent that the probes are armed, or that the trace has failed.

use std::io::{self, BufRead, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

/// This is the first line on stdout, as JSON. The result follows it.
#[derive(Deserialize, Serialize)]
pub enum Handshake {
    Armed,
    /// The trace has failed, for this reason.
    Failed(String),
}

impl Handshake {
    /// Only the first handshake is sent, so a failure after the probes were armed does not mix with the
    /// result.
    pub fn send(&self) {
        static IS_SENT: AtomicBool = AtomicBool::new(false);
        if IS_SENT.swap(true, Ordering::Relaxed) {
            return;
        }
        let line = serde_json::to_string(self).expect("a handshake is valid JSON");
        // A failed write is ignored: it means that the parent is gone, so this process is about to be ended
        // too.
        let _ = writeln!(io::stdout(), "{line}");
    }

    /// Returns `None` if the tracer ends without a handshake.
    pub fn receive(from: &mut impl BufRead) -> Option<Self> {
        serde_json::from_str(&from.lines().next()?.ok()?).ok()
    }
}
