//! The stream of records about calls, which the pipeline reads.

use std::sync::Arc;

use perfx_common::calls::{self, InFlightCall, flag};
use tokio::sync::Notify;

use crate::trace::ids::{FunctionId, ProcessKey};

/// A backend reports the context switches of some processes for as long as this lives.
pub type SchedulerEvents = Box<dyn Send + Sync>;

/// What a stream has left after a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    None,
    /// More records can be read at once.
    Ready,
    /// More records are due, but not just yet.
    Delayed,
}

/// What the kernel may have dropped, because a stream was not read in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dropped {
    #[default]
    Nothing,
    Marks,
    Anything,
}

/// A call of Python code whose start has been recorded, and whose end has not.
#[derive(Clone, Copy)]
pub struct CallInProgress {
    pub process: ProcessKey,
    pub function: FunctionId,
    /// The address of the call's frame.
    pub frame: u64,
    pub thread: u32,
    pub start_ns: u64,
}

impl CallInProgress {
    /// Returns `None` if the entry of a table of calls is not such a call, or lies inside another of its function.
    pub fn of(process: ProcessKey, token: u64, call: &InFlightCall) -> Option<Self> {
        if call.generation == calls::ENDED_GENERATION || call.flags & (flag::NATIVE | flag::RECURSIVE) != 0 {
            return None;
        }
        Some(Self {
            process,
            function: FunctionId(calls::function_of(token)),
            frame: calls::frame_of(token),
            thread: call.thread,
            start_ns: call.start.at_ns,
        })
    }
}

/// The pipeline reads this on a thread of its own.
pub trait RecordStream: Send {
    /// Passes each record that is waiting to `handle`, up to `limit` of them. It does not wait for more.
    fn read(&mut self, limit: usize, handle: &mut dyn FnMut(&[u8]));

    fn backlog(&self) -> Backlog {
        Backlog::None
    }

    /// Says what may have been dropped since this was last asked.
    fn dropped(&mut self) -> Dropped {
        Dropped::Nothing
    }

    fn open_calls(&self) -> Vec<CallInProgress> {
        Vec::new()
    }

    /// Returns what is notified when the stream should be read before the next poll is due.
    fn wakeup(&self) -> Option<Arc<Notify>> {
        None
    }
}
