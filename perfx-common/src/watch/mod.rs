//! The watch engine's rules, which turn watchpoint hits into the starts and ends of calls.
//!
//! A frame takes a reference to its code object when its call starts, and drops it when the call ends. The
//! engine puts a hardware watchpoint on that reference count. Other code changes the count too, so at each
//! hit a rule reads the state of the thread that holds the GIL, and decides what the hit means. A state
//! that a rule does not expect becomes a counted loss, and never a duration.
//!
//! There are three rules:
//! - [`data_stack`] is for ordinary functions on 3.11 and later.
//! - [`heap_frames`] is for ordinary functions on 3.9 and 3.10.
//! - [`coroutines`] is for coroutines on 3.11 and later.
//!
//! Each of their `handle_` functions returns `None` if the target's memory was unreadable.
//! docs/internals/watch.md explains why the rules are exact.

mod caller;
pub mod coroutines;
pub mod data_stack;
pub mod exception;
#[cfg(test)]
mod fake_tracker;
pub mod heap_frames;
pub mod refcount;
mod site;
mod tracker;

pub use self::caller::traced_caller;
pub use self::refcount::RefcountHistories;
pub use self::site::{WatchSite, WindowStart, role};
pub use self::tracker::{FrameKey, HitState, WatchTracker, WatchedCall, phase};
