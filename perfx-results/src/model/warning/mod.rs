//! Warnings: what a reader must know before trusting a result, and what to do about it.

mod codes;
mod list;
mod text;

pub use codes::Warning;
pub use list::WarningList;
