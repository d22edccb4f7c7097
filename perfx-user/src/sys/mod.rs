//! Safe wrappers around what perfx needs of the operating system.

pub mod clock;
pub mod locking;
pub mod signals;
pub mod stderr;
