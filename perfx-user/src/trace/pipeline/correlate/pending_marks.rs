//! Holds the marks of one call stack until the steps that they belong to have ended.

use perfx_common::telemetry::marks::MarkHeader;

use super::call_telemetry::CallTelemetry;
use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::symbolize::{BlockerId, ResolvedStack};

#[derive(PartialEq, Eq, Hash)]
pub struct CallStackKey {
    pub process: ProcessKey,
    pub thread: u32,
    /// The call stack's number, which tells apart the greenlets of one thread.
    pub number: u32,
}

impl CallStackKey {
    pub fn of(head: &MarkHeader) -> Self {
        Self { process: ProcessKey(head.process), thread: head.thread, number: head.call_stack }
    }
}

/// The marks of one step in progress.
#[derive(Default)]
pub struct Segment {
    pub start_ns: u64,
    pub telemetry: CallTelemetry,
}

/// What the kernel programs have named for a thread's pending wait.
#[derive(Default)]
pub struct Named {
    /// The time of the latest of those records.
    pub at_ns: u64,
    /// The socket's peer, or the file.
    pub descriptor: BlockerId,
    pub process: BlockerId,
    pub thread: BlockerId,
}

/// The marks of one call stack that belong to steps which have not ended yet.
#[derive(Default)]
pub struct PendingMarks {
    /// The segments, the earliest first.
    pub segments: Vec<Segment>,
    /// The stack of the next wait or driver call, which the kernel programs send in a record ahead of it.
    pub wait_stack: ResolvedStack,
    pub named: Named,
    /// The value of `Correlator::records` when this entry was last used, for eviction.
    pub last_used: u64,
}

impl PendingMarks {
    /// Returns the telemetry of the step that began at `start_ns`, which is now the innermost one. Later
    /// segments belong to steps whose end was never seen, and are merged into it.
    pub fn segment(&mut self, start_ns: u64) -> &mut CallTelemetry {
        let index = self.segments.partition_point(|segment| segment.start_ns < start_ns);
        if index == self.segments.len() {
            self.segments.push(Segment::default());
        }
        let abandoned = self.segments.split_off(index + 1);
        let segment = &mut self.segments[index];
        segment.start_ns = start_ns;
        for other in &abandoned {
            segment.telemetry.merge(&other.telemetry);
            segment.telemetry.may_have_switched_greenlets = true;
        }
        &mut segment.telemetry
    }
}
