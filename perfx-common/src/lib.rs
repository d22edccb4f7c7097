//! Every type that crosses the kernel boundary, and the logic that runs in the kernel.
//!
//! The logic lives here so that it can be tested on the host. This crate is internal to
//! perfx: nothing in it is a stable interface.
//!
//! Plain numbers stand in for some enums here. The compiler may compute with the unset
//! payload of a variant such as `None`, and the kernel's verifier rejects that.
#![cfg_attr(not(test), no_std)]
#![doc(hidden)]
// A BPF function takes at most five arguments and cannot return a structure.
#![allow(clippy::inline_always)]

pub mod calls;
pub mod clock;
pub mod copying;
pub mod frames;
pub mod hook;
pub mod native;
pub mod process;
pub mod python;
pub mod telemetry;
pub mod watch;

// The helper compiles `hook` alone, with no crates, so these cannot be derived.
macro_rules! plain {
    ($($name:ty: $bytes:expr),*) => {$(
        const _: () = assert!(size_of::<$name>() == $bytes);
        // SAFETY: it holds only integers, and its size shows that there is no padding.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl bytemuck::Pod for $name {}
    )*};
}
plain!(hook::Rule: 32, hook::Settings: 4 * 29 + 12 * hook::MAX_BLOCKS, hook::Report: 24 + 128);
