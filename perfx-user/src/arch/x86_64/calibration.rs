//! The code that perfx runs in its own process, to measure what probes cost.

/// Does nothing. Under a uprobe, the kernel emulates its first instruction.
#[unsafe(naked)]
pub extern "C" fn emulated_function() {
    std::arch::naked_asm!("nop", "ret")
}

/// Does nothing. Under a uprobe, the kernel single-steps its first instruction.
#[unsafe(naked)]
pub extern "C" fn stepped_function() {
    std::arch::naked_asm!("ret")
}

/// Copies with `rep movsb`, an instruction that some CPUs run slowly while any watchpoint is armed. `memcpy`
/// cannot measure that slowdown, because it picks its instructions by CPU and by size.
pub fn bulk_copy(source: &[u8], destination: &mut [u8]) {
    // SAFETY: both slices are valid for the length that is copied, and they cannot overlap.
    unsafe {
        std::arch::asm!(
            "rep movsb",
            inout("rcx") source.len().min(destination.len()) => _,
            inout("rsi") source.as_ptr() => _,
            inout("rdi") destination.as_mut_ptr() => _,
            options(nostack, preserves_flags),
        );
    }
}
