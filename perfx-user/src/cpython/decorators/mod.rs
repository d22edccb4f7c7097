//! Finds the function that a user means, behind the decorators that have taken its name.
//!
//! A decorator's wrapper is the wrong thing to trace, because its code is shared by every function that the
//! decorator wraps. Both files here add methods to `Heap`.

mod search;
mod unwrap;

pub use search::{Candidate, SearchLimits};
pub use unwrap::{Binding, Unwrapped};
