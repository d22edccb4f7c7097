//! The x86-64 implementation of [`crate::arch`].

mod assemble;
pub mod calibration;
pub mod counter;
pub mod decode;
pub mod elf;
pub mod registers;
pub mod startup_stub;
pub mod syscalls;
pub mod trampoline;

/// The architecture's name, as messages give it.
pub const NAME: &str = "x86-64";
/// The size of the smallest page.
pub const PAGE_BYTES: u64 = 4096;
/// The path to the field of the kernel's `task_struct` that holds a thread's `pthread_t`.
pub const THREAD_POINTER_FIELD: &str = "thread.fsbase";
