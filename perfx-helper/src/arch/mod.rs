//! Everything in this crate that depends on the CPU architecture. Each architecture has one file, with the
//! same public names.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;
