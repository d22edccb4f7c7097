//! Reads results from files, and manages the store, which is the directory in which perfx keeps its results.

mod directory;
mod file;
#[cfg(test)]
mod fuzz;
mod parse;

pub use self::directory::Store;
pub use self::file::{ComparableFile, ResultFile};
