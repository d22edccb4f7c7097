//! The expressions that the hook engine's helper evaluates, and the code that evaluates them.
//!
//! The [`Reader`] only reads memory. It calls nothing in Python and takes no reference, so no code of the
//! program can run. It is here, and not in `perfx-helper`, so that it can be fuzzed on the host.

mod attributes;
mod containers;
mod dicts;
mod reader;
mod report;
mod tables;

pub use self::reader::{Failure, Memory, Reader, Text, Value};
pub use self::report::{ValueHeader, reason, value_kind};
pub use self::tables::*;
