//! The storage that call accounting needs. BPF maps provide it in the kernel, and hash maps in user
//! space.

use super::completed::CallEvent;
use super::in_flight::InFlightCall;
use super::thread::{ParkedGreenlet, TracedThread};
use super::tree::PathTable;
use crate::process::Loss;

/// The calls of one process, and the channel to user space.
pub trait CallTables: PathTable {
    /// Runs `change` on the entry at `token`, whatever its generation. Returns `None` if there is no entry.
    fn with_call<R>(&self, token: u64, change: impl FnOnce(&mut InFlightCall) -> R) -> Option<R>;
    /// Adds a call. Returns false if the table is full.
    fn insert(&self, token: u64, call: &InFlightCall) -> bool;
    fn remove(&self, token: u64);
    /// Sends the event that `fill` writes.
    fn report(&self, fill: impl FnOnce(&mut CallEvent));
    /// Sends a mark for the end of a step, if telemetry is on.
    fn report_step(
        &self,
        thread: &mut TracedThread,
        token: u64,
        call: &InFlightCall,
        until_ns: u64,
        awaiting: bool,
    );
    fn count_loss(&self, cause: Loss);
}

/// The greenlets of one process that are in a traced call and are not running.
pub trait GreenletTable {
    /// Saves the state of a greenlet that its thread is leaving. Returns false if the table is full.
    fn park(&self, greenlet: u64, parked: &ParkedGreenlet) -> bool;

    /// Removes and returns the saved state of a greenlet.
    fn unpark(&self, greenlet: u64) -> Option<ParkedGreenlet>;
}
