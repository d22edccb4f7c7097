//! The helper's assembly code, for Linux on x86-64.

use core::arch::{asm, naked_asm};

pub const PAGE_BYTES: usize = 4096;

/// The probe point: an empty function that the helper calls in order to fire a uprobe. The kernel program
/// reads the six arguments from their registers.
///
/// The uprobe sits on a one-byte `nop`, because the kernel emulates that, which is much cheaper than
/// single-stepping.
#[unsafe(naked)]
#[unsafe(export_name = "perfx_probe")]
pub extern "C" fn probe(action: u64, session: u64, first: u64, second: u64, third: u64, fourth: u64) {
    naked_asm!("nop", "ret")
}

/// Returns whether a uprobe is on the probe point. The kernel then has replaced the `nop` with a breakpoint.
#[inline]
pub unsafe fn is_probe_attached() -> bool {
    const INT3: u8 = 0xcc;
    (probe as *const u8).read_volatile() == INT3
}

/// Waits on a private futex that holds zero, until it is woken or the `timespec` in `timeout` has passed.
pub unsafe fn futex_wait(futex: *const u32, timeout: &[u64; 2]) {
    const SYS_FUTEX: u64 = 202;
    const FUTEX_WAIT_PRIVATE: u64 = 128;
    asm!(
        "syscall",
        inlateout("rax") SYS_FUTEX => _,
        in("rdi") futex,
        in("rsi") FUTEX_WAIT_PRIVATE,
        in("rdx") 0_u64,
        in("r10") timeout,
        lateout("rcx") _,
        lateout("r11") _,
        options(nostack)
    );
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
