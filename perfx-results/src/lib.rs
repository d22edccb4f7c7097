//! perfx's results: what they hold, what can be concluded from them, and how they are shown.
//!
//! Nothing in this crate needs a kernel, a privilege or a running Python.

#![forbid(unsafe_code)]

pub mod analysis;
pub mod error;
pub mod model;
pub mod report;
pub mod text;
