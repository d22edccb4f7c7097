//! The types that cross the kernel boundary, and the logic that runs in the kernel.
//!
//! The logic is here, and not in `perfx-ebpf`, so that it can be tested on the host. This crate is internal
//! to perfx: nothing in it is a stable interface.
//!
//! A *hit* is one firing of a probe. An engine's *rule* is the logic that decides whether a hit starts,
//! suspends, resumes or ends a call (see [`watch`], [`native`] and [`eval_frames`]). [`calls`] turns those
//! decisions into timed calls, with the help of each thread's [`clock`]. [`telemetry`] explains where the
//! time went. *User space* means the perfx process, and the *target* is the traced process.
//!
//! The kernel's verifier shapes this code in three ways:
//! - Some enums are plain numbers. The compiler may compute with the unset payload of a variant such as
//!   `None`, and the verifier rejects that.
//! - Every loop has a constant bound.
//! - Nothing may panic, so arithmetic wraps, and an index is taken modulo its array's length.
#![cfg_attr(not(test), no_std)]
#![doc(hidden)]
// Functions must be inlined, because a BPF function takes at most five arguments and cannot return a
// structure.
#![allow(clippy::inline_always)]

pub mod arch;
pub mod calls;
pub mod clock;
pub mod cookie;
pub mod eval_frames;
#[cfg(test)]
mod fake_memory;
pub mod hook;
pub mod native;
pub mod page_faults;
pub mod process;
pub mod python;
#[cfg(not(target_arch = "bpf"))]
pub mod ring;
pub mod telemetry;
pub mod watch;

/// Implements `Pod` for types of [`hook`]. They cannot derive it, because the helper compiles that module
/// with no dependencies.
macro_rules! impl_pod {
    ($($name:ty: $bytes:expr),*) => {$(
        const _: () = assert!(size_of::<$name>() == $bytes);
        // SAFETY: The type holds only integers, for which zero is valid.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: The type holds only integers, and its size shows that it has no padding.
        unsafe impl bytemuck::Pod for $name {}
    )*};
}
#[cfg(not(target_arch = "bpf"))]
impl_pod!(ring::Event: 16, hook::expressions::Path: 9 * (8 + 2 * 272), hook::expressions::Plan: 16 + 20 * 8, hook::expressions::ObjectOffsets: 4 * 36);
impl_pod!(hook::Lease: 24, hook::CodeRule: 32, hook::HelperSettings: 4 * 44 + 12 * hook::MAX_BLOCKS, hook::HelperState: 88 + 120);
