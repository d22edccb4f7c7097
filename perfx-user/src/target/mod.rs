//! Finds the interpreter, its layout and the code behind a selector, by reading memory.
//!
//! The target is untrusted and keeps running: every read can fail, and every loop is bounded.

mod attributes;
pub mod block;
mod callbacks;
pub mod catalog;
mod cgroup;
mod code;
mod dict;
pub mod exits;
#[cfg(test)]
mod fuzz;
mod heap;
mod landmarks;
pub mod layout;
mod lazy;
pub mod library;
mod lines;
mod memory;
mod modules;
mod process;
mod references;
pub mod resolve;
mod runtime;
pub mod selection;
mod selector;
pub mod stacks;
pub mod symbols;
mod version;
pub mod vitals;
mod walk;
mod wrappers;

pub use cgroup::Group;
pub use code::{Code, Kind};
pub use heap::{Heap, Object};
pub use lines::Source;
pub use memory::Memory;
pub use modules::Module;
pub use process::{Mapping, Pid, Process};
pub use resolve::{Basis, Function, LoadedCode};
pub use runtime::{READS_PER_LOOKUP, Runtime};
pub use selector::{NativeSelector, Selector};
pub use version::Version;
