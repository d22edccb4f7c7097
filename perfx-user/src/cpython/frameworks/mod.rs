//! What perfx knows about frameworks and servers. Each fact is a row in one of these tables, and no other
//! module names a framework.

mod entry_points;
mod views;

pub use self::entry_points::{ENTRY_POINTS, EntryPoint, Failure, Protocol};
pub use self::views::{Dispatch, dispatch_role};
