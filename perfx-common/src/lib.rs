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

pub mod clock;
pub mod copying;
pub mod counters;
pub mod watch;

use bytemuck::{Pod, Zeroable};

/// The traced process, named the way its own pid namespace names it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Subject {
    pub namespace_device: u64,
    pub namespace_inode: u64,
    pub pid: u64,
}
