//! Says where a running program's threads, tasks and calls are now, without stopping it.
//!
//! [`Snapshot`] is the entry point. Each module uses only those that are listed before it:
//!
//! - `frame` has the types that describe a stack.
//! - `code` works out, once for each code object, what its frames have to do with templates and hand-offs.
//! - `activity` reads from `/proc` what a thread is doing.
//! - `futures` reads asyncio's futures and tasks.
//! - `cache` keeps what seldom changes, from one snapshot to the next.
//! - `snapshot` reads the threads' stacks.
//! - `awaits` follows the chain of awaits of one coroutine.
//! - `locate` finds where a call is, across the tasks and threads to which it has handed its work.
//! - `task_list` finds the asyncio tasks, and `tasks` reads one.

mod activity;
mod awaits;
mod cache;
mod code;
mod frame;
mod futures;
mod locate;
mod snapshot;
mod task_list;
mod tasks;
#[cfg(test)]
mod tests;

pub use self::cache::LiveCache;
pub use self::frame::{LiveFrame, LiveThread};
pub use self::locate::Position;
pub use self::snapshot::Snapshot;
pub use self::tasks::{LiveTask, TaskActivity, TaskReading};
