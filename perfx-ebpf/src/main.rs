//! perfx's kernel programs. They are thin adapters between the kernel and `perfx-common`, which has the
//! logic.
//!
//! [`programs`] has every entry point. An engine's program hands each hit to [`hit::handle`], which brings
//! the thread's [`clock`] and [`telemetry`] up to date and then runs the engine's rule. [`state`] has the
//! maps that several programs share. User space finds programs and maps by name, so their names are an
//! interface.
//!
//! The crate also compiles for the host, where it does nothing, so that workspace-wide commands such as
//! clippy cover it. `cargo xtask ebpf` builds the real object.
#![cfg_attr(target_arch = "bpf", no_std, no_main)]
// `core` has no atomic addition for this target, although the instruction exists.
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]
// Functions must be inlined, because a BPF function takes at most five arguments and cannot return a
// structure.
#![allow(clippy::inline_always)]
// The programs' signatures are dictated by aya's macros.
#![allow(clippy::needless_pass_by_value)]

mod arch;
mod bpf;
mod call_tables;
mod clock;
mod hit;
mod memory;
mod programs;
mod replay;
mod state;
mod task;
mod telemetry;

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // This never runs, because the verifier rejects any program that can reach an endless loop.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 4] = *b"GPL\0";

#[cfg(not(target_arch = "bpf"))]
fn main() {}
