//! The CPU's own counter of time, which is cheaper to read than any of the kernel's clocks.

/// The kernel has this clock source only if the counter is steady, and agrees among the CPUs.
pub const COUNTER_CLOCK_SOURCE: &str = "tsc";

/// Reads the counter as the helper does, with no regard for the instructions around this call.
pub fn cpu_counter() -> u64 {
    // SAFETY: every x86-64 CPU has this instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Reads the counter, after all the instructions before this call and before all those after it.
pub fn ordered_cpu_counter() -> u64 {
    use std::arch::x86_64::{_mm_lfence, _rdtsc};
    // SAFETY: every x86-64 CPU has these instructions, and they touch no memory.
    unsafe {
        _mm_lfence();
        let ticks = _rdtsc();
        _mm_lfence();
        ticks
    }
}
