//! perfx's kernel programs: thin adapters between the kernel and `perfx-common`.
//!
//! The crate also compiles for the host, where it does nothing, so that workspace-wide
//! commands such as clippy cover it.
#![cfg_attr(target_arch = "bpf", no_std, no_main)]
// `core` has no atomic addition for this target, though the instruction exists.
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]
// A BPF function takes at most five arguments and cannot return a structure.
#![allow(clippy::inline_always)]
// aya's macros fix the programs' signatures.
#![allow(clippy::needless_pass_by_value)]

mod accounting;
mod exits;
mod frames;
mod hook;
mod kernel;
mod native;
mod processes;
mod pytest;
mod scheduler;
mod telemetry;
mod watch;

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // Never runs: the verifier rejects any program that can reach this loop.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 4] = *b"GPL\0";

#[cfg(not(target_arch = "bpf"))]
fn main() {}
