//! Finds the code that one selector names, among the objects that a process has loaded.
//!
//! [`function`] resolves an exact name, and [`catalog`] lists what a glob matches. `Block::find` finds the
//! code that holds a range of lines.

mod block;
pub mod catalog;
mod errors;
mod exact;
mod found;
mod lazy_exports;
mod notes;
mod walk;

pub use exact::function;
pub(super) use exact::modules_of_file;
pub use found::{FoundBy, LoadedCode, ResolvedFunction};
