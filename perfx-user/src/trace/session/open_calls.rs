//! Classifies the calls that are still in flight when a window closes: each is really open, has ended without
//! a hit, or was never a call.

use std::collections::HashSet;

use perfx_common::calls::{self, InFlightCall, flag};
use perfx_common::python::ReadMemory as _;

use crate::process::{Memory, Pid};
use crate::trace::engines::{Engine, OpenCallState};
use crate::trace::ids::FunctionId;

/// A call that had not ended when perfx stopped watching.
#[derive(Clone, Copy, Debug)]
pub struct OpenCall {
    pub function: FunctionId,
    pub pid: Pid,
    /// The address of the call's frame.
    pub frame: u64,
    pub thread: Option<u32>,
    pub age_ns: u64,
    /// Whether the call's start was not seen, so that `age_ns` is only a lower bound.
    pub is_lower_bound: bool,
}

/// The calls of one process whose starts the kernel programs had seen, and whose ends they had not.
#[derive(Default)]
pub struct UnfinishedCalls {
    pub open: Vec<OpenCall>,
    /// How many of the calls turned out to have ended without a hit.
    pub ended_unseen: u64,
    /// The tokens of all the calls, whatever has become of them.
    pub tokens: HashSet<u64>,
}

impl UnfinishedCalls {
    /// Finds out what had become of each call by `closed_ns`. Each call comes with its token.
    pub fn classify(
        in_flight: impl Iterator<Item = (u64, InFlightCall)>,
        pid: Pid,
        engine: Option<&dyn Engine>,
        closed_ns: u64,
    ) -> Self {
        let mut unfinished = Self::default();
        let memory = Memory::new(pid, u64::MAX);
        for (token, call) in in_flight {
            unfinished.tokens.insert(token);
            let frame = calls::frame_of(token);
            let state = if call.flags & flag::NATIVE != 0 {
                // A native call that is still open has its return address on the stack.
                let is_unwound = memory.word(frame, 0).is_some_and(|found| found != call.tag);
                if is_unwound { OpenCallState::EndedUnseen } else { OpenCallState::Open }
            } else {
                engine.map_or(OpenCallState::Open, |engine| engine.open_call_state(frame, &call))
            };
            match state {
                OpenCallState::Open => unfinished.open.push(OpenCall {
                    function: FunctionId(calls::function_of(token)),
                    pid,
                    frame,
                    thread: Some(call.thread),
                    age_ns: closed_ns.saturating_sub(call.start.at_ns),
                    is_lower_bound: false,
                }),
                OpenCallState::EndedUnseen => unfinished.ended_unseen += 1,
                OpenCallState::NoCall => {}
            }
        }
        unfinished
    }
}
