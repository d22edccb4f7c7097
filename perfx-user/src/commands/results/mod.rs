//! The commands that work on existing results, and measure nothing.

mod compare;
mod merge;
mod report;

pub use self::compare::compare;
pub use self::merge::merge;
pub use self::report::{report, stored_name};
