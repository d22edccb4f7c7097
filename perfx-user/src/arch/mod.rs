//! Everything that depends on the processor's architecture.
//!
//! The rest of the crate uses only the names that are re-exported here, so another architecture needs
//! only a sibling of `x86_64` that defines the same names. This module uses no other part of the crate.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("perfx runs on x86-64 Linux only");

mod instruction;
mod x86_64;

pub use self::instruction::{Flow, Instruction};
pub use self::x86_64::NAME;
pub use self::x86_64::calibration::{bulk_copy, emulated_function, stepped_function};
pub use self::x86_64::counter::{COUNTER_CLOCK_SOURCE, cpu_counter, ordered_cpu_counter};
pub use self::x86_64::decode::{PLT_STUB_BYTES, decode, plt_stub_end};
pub use self::x86_64::elf::{ELF_MACHINE, R_GLOB_DAT, R_IRELATIVE, R_JUMP_SLOT};
pub use self::x86_64::registers::Registers;
pub use self::x86_64::syscalls::{BLOCKING_SYSCALLS, HELPER_SYSCALLS, SECCOMP_ARCH, SYS_URETPROBE};
pub use self::x86_64::{PAGE_BYTES, THREAD_POINTER_FIELD, startup_stub, trampoline};
