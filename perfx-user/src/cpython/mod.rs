//! Finds the interpreter, its layout and the code behind a selector, by reading memory.
//!
//! The target is untrusted and keeps running: every read can fail, and every loop is bounded.

mod addresses;
mod attributes;
pub mod block;
mod callbacks;
pub mod catalog;
mod code;
mod dict;
#[cfg(test)]
mod fuzz;
mod heap;
pub mod layout;
mod lazy;
mod lines;
mod modules;
mod references;
pub mod resolve;
mod runtime;
pub mod selection;
mod selector;
pub mod stacks;
mod version;
mod walk;
mod wrappers;

pub use code::{Code, Kind};
pub use heap::{Heap, Object};
pub use lines::Source;
pub use modules::Module;
pub use resolve::{Basis, Function, LoadedCode};
pub use runtime::{READS_PER_LOOKUP, Runtime};
pub use selector::{NativeSelector, Selector};
pub use version::Version;
