//! Sends the mark for the end of a generator's or a coroutine's step.

use perfx_common::calls::{self, InFlightCall, TracedThread, flag};
use perfx_common::telemetry::marks::{StepMark, record};

use super::marks;
use crate::memory::UserMemory;
use crate::state::processes;

/// Marks that `call` is suspended at `until_ns`. If it is `awaiting`, the mark says at which instruction.
#[inline(always)]
pub fn mark_end(thread: &mut TracedThread, token: u64, call: &InFlightCall, until_ns: u64, awaiting: bool) {
    let interpreter = processes::interpreter(thread.process);
    marks::send(thread, until_ns, |thread, mark: &mut StepMark| {
        mark.header = marks::header(thread, record::STEP, until_ns);
        mark.header.since_ns = call.since_ns;
        mark.call_start_ns = call.start.at_ns;
        mark.outer_since_ns = call.outer_since_ns;
        mark.until_ns = until_ns;
        mark.function = calls::function_of(token).into();
        if let Some(interpreter) = interpreter
            && awaiting
            && call.flags & flag::NATIVE == 0
        {
            mark.header.version = interpreter.version;
            interpreter.read_frame(&UserMemory, calls::frame_of(token), 0, &mut [0; 16], &mut mark.awaiting);
        }
    });
}
