//! The maps that several programs share, and the functions that access them.

pub mod config;
pub mod losses;
pub mod notices;
pub mod processes;
pub mod ring;
pub mod threads;
