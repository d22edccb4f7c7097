//! The events in a process's life that the session must handle at once.

use std::task::{Context, Poll};

use perfx_common::process::{Notice, notice};
use perfx_results::error::Result;

use crate::trace::ids::ProcessKey;

#[derive(Clone, Copy, Debug)]
pub struct ProcessEvent {
    pub process: ProcessKey,
    pub at_ns: u64,
    pub kind: EventKind,
}

#[derive(Clone, Copy, Debug)]
pub enum EventKind {
    /// The process has a new child, which has not run yet.
    Forked,
    /// The process is a forked child that is running for the first time.
    Born { parent: ProcessKey },
    /// The process has executed another program.
    Executed,
    /// The hook engine's helper in the process asks or reports something.
    Request(HelperRequest),
}

#[derive(Clone, Copy, Debug)]
pub struct HelperRequest {
    /// One of the constants in [`perfx_common::hook::request`].
    pub question: u64,
    /// The reply must carry this number.
    pub serial: u64,
    /// The meaning of the arguments depends on `question`.
    pub arguments: [u64; 2],
}

impl ProcessEvent {
    /// Decodes a record of the kernel programs.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let Notice { process, at_ns, words, kind, .. } = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        let kind = match kind {
            notice::FORKED => EventKind::Forked,
            notice::BORN => EventKind::Born { parent: ProcessKey(words[0]) },
            notice::EXECUTED => EventKind::Executed,
            _ => return None,
        };
        Some(Self { process: ProcessKey(process), at_ns, kind })
    }
}

pub trait EventStream {
    /// Returns `Ready` once for each batch of new events.
    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<()>>;

    /// Returns the next event, without waiting for one.
    fn next(&mut self) -> Option<ProcessEvent>;
}
