//! Reads Python objects out of a target's memory.
//!
//! [`Heap`] is the entry point. Each file here adds the methods for one kind of object to it.

mod attributes;
mod code;
mod dict;
mod frame;
mod generator;
mod heap;
mod lines;

pub use attributes::Attribute;
pub use code::{Code, CodeKind};
pub use generator::{GeneratorState, OWNED_BY_GENERATOR};
pub use heap::{Heap, Object};
pub use lines::SourceMap;
