//! Compares two results function by function, and warns of differences in how they were measured.

mod environment;
mod item;
mod pair;
mod results;
mod single_time;

pub use self::environment::environment_differences;
pub use self::results::{RoundTrips, Verdicts, compare, no_round_trips};
pub use self::single_time::{Operand, compare_by_threshold};
