//! Sums up the calls that a program has measured with the Python API, and makes a trace of them.

mod profile;
mod stats;
#[cfg(test)]
mod tests;
mod totals;
mod tree;

pub use self::profile::{Costs, Profile, Recording};
pub use self::totals::Totals;
pub use self::tree::Position;
