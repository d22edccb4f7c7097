//! Finds the interpreter, its layout and the code behind a selector, by reading memory.
//!
//! The target is untrusted and keeps running: every read can fail, and every loop is bounded.

mod attributes;
pub mod catalog;
mod code;
mod dict;
mod heap;
pub mod layout;
mod memory;
mod process;
pub mod resolve;
mod runtime;
mod selector;
pub mod stacks;
mod symbols;
mod version;
mod wrappers;

pub use code::{Code, Kind};
pub use memory::Memory;
pub use process::{Pid, Process};
pub use resolve::Function;
pub use runtime::Runtime;
pub use selector::Selector;
