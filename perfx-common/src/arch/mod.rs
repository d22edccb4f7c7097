//! Everything in this crate that depends on the CPU architecture.
//!
//! Each architecture has one file, with the same public names. Only x86-64 is supported so far. When
//! another is added, `target_arch` will not be enough to choose the file, because its value is `bpf` when
//! this crate is compiled for the kernel. That build names the CPU in `bpf_target_arch`.

mod x86_64;

pub use self::x86_64::*;
