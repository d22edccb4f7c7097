//! Parses the three kinds of selector, which say what to trace. Nothing here reads a target's memory.

mod block;
mod function;
mod native;

pub use block::Block;
pub use function::Selector;
pub use native::NativeSelector;
