//! The helper's assembly code, for Linux on x86-64.

use core::arch::{asm, naked_asm};

pub const PAGE_BYTES: usize = 4096;

/// The numbers of the system calls that the helper makes.
pub mod syscall {
    pub const CLOSE: usize = 3;
    pub const MMAP: usize = 9;
    pub const MADVISE: usize = 28;
    pub const FUTEX: usize = 202;
    pub const CLOCK_GETTIME: usize = 228;
    pub const OPENAT: usize = 257;
    pub const MEMFD_CREATE: usize = 319;
}

/// The probe point: an empty function that the helper calls in order to fire a uprobe. The kernel program
/// reads the argument from its register.
///
/// The uprobe sits on a one-byte `nop`, because the kernel emulates that, which is much cheaper than
/// single-stepping.
#[unsafe(naked)]
#[unsafe(export_name = "perfx_probe")]
pub extern "C" fn probe(collections: u64) {
    naked_asm!("nop", "ret")
}

/// Returns whether a uprobe is on the probe point. The kernel then has replaced the `nop` with a breakpoint.
#[inline]
pub unsafe fn is_probe_attached() -> bool {
    const INT3: u8 = 0xcc;
    (probe as *const u8).read_volatile() == INT3
}

/// Makes a system call. A negative result is an error code.
pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> isize {
    let result;
    asm!(
        "syscall", inlateout("rax") number => result, in("rdi") arguments[0], in("rsi") arguments[1],
        in("rdx") arguments[2], in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
        lateout("rcx") _, lateout("r11") _, options(nostack)
    );
    result
}

/// Has the CPU take ownership of a cache line ahead of a write. Any address is allowed.
#[inline]
pub fn prefetch_for_write(address: usize) {
    // SAFETY: A prefetch never faults, and a CPU that lacks this instruction ignores it.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly)) };
}

/// Reads the CPU's time stamp counter.
#[inline]
pub unsafe fn cpu_counter() -> u64 {
    core::arch::x86_64::_rdtsc()
}

#[inline]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: The instruction only copies a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Returns the address of the C library's descriptor of this thread, which equals `pthread_self()`.
pub unsafe fn thread_pointer() -> usize {
    let pointer;
    asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly));
    pointer
}
