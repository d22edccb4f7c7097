//! Writes results and messages.
//!
//! A result file is written whole or not at all, never over an input, and with the rights of the user
//! who invoked sudo.

mod destination;
mod dir_entry;
mod pending_file;
pub mod stderr;

pub use self::destination::{Destination, is_terminal};
pub use self::pending_file::{PendingFile, is_dash, paths_in};
