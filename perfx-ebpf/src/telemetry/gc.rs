//! Charges garbage collections to the running thread.

use perfx_common::calls::TracedThread;
use perfx_common::telemetry::InterpreterAddresses;
use perfx_common::telemetry::marks::{POLLED_RESOURCES, resource};

use crate::memory::UserMemory;
use crate::task::Task;

/// Charges the running thread with any new collections that are its own.
#[inline(always)]
pub fn claim_collections(thread: &mut TracedThread, task: &Task, interpreter: &mut InterpreterAddresses) {
    let own = &mut thread.telemetry.counted[resource::COLLECTIONS - POLLED_RESOURCES..];
    interpreter.claim_collections(&UserMemory, || task.pthread(), own);
}

/// Claims the running thread's new collections, and then records and returns whether the thread is in the
/// middle of a collection.
#[inline(always)]
pub fn update(thread: &mut TracedThread, task: &Task, interpreter: &mut InterpreterAddresses) -> bool {
    claim_collections(thread, task, interpreter);
    interpreter.is_collecting(&UserMemory, task.pthread())
}
