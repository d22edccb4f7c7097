//! Results on disk: reading one from a file, and the directory in which perfx keeps its own.

mod directory;
mod file;
#[cfg(test)]
mod fuzz;
mod parse;

pub use self::directory::Store;
pub use self::file::{ComparableFile, ResultFile};
