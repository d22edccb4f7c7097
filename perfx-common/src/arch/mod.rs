//! Everything in this crate that depends on the CPU architecture.
//!
//! Each architecture has one file, with the same public names. Only x86-64 is supported so far. A second
//! one cannot be chosen by `target_arch` alone, which is `bpf` in the kernel programs: there the build sets
//! `bpf_target_arch`.

mod x86_64;

pub use self::x86_64::*;
