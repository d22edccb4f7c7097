//! Finds the original function when a decorator has bound the function's name to a wrapper.
//!
//! A decorator's wrapper is the wrong thing to trace, because its code is shared by every function that the
//! decorator wraps. `search` and `unwrap` both add methods to `Heap`.

mod search;
mod unwrap;

pub use search::{Candidate, SearchLimits};
pub use unwrap::{Binding, Unwrapped};
