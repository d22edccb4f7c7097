//! Reads executables and libraries, from their files or from the memory of a process.

pub mod exits;
#[cfg(test)]
mod fuzz;
pub mod library;
pub mod symbols;
