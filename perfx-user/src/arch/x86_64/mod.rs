//! What is specific to x86-64.

pub mod exits;
