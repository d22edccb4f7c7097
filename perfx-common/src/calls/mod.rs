//! Call accounting: turns an engine's events into timed calls, in the same way for every engine.
//!
//! An engine only says that a call was entered, suspended, resumed or left. [`CallTracker`] works out the
//! rest: the call's wall time, how that splits into CPU, runqueue, blocked and suspended time, and the
//! call's place in the call tree. It sends one [`CallEvent`] for each call that completes.
//!
//! These terms are used throughout:
//! - A *token* identifies a call in flight within its process. See [`token()`].
//! - A *step* is a stretch in which a call runs without being suspended. An ordinary call has one step, and
//!   a generator or coroutine has several.
//! - A *generation* is a period in which no hit of a process was missed. State from an earlier generation
//!   is ignored, so a call is never timed across a gap or a missed hit. See
//!   [`crate::process::ProcessStats::generation`].

mod completed;
pub mod flag;
mod in_flight;
mod spare;
mod tables;
#[cfg(test)]
mod tests;
mod thread;
mod token;
mod tracker;
pub mod tree;

pub use self::completed::{CallEvent, Outcome};
pub use self::in_flight::{ENDED_GENERATION, InFlightCall};
pub use self::tables::{CallTables, GreenletTable};
pub use self::thread::{CallStack, ParkedGreenlet, TracedThread};
pub use self::token::{frame_of, function_of, token};
pub use self::tracker::CallTracker;
