//! Samples the CPU to learn how much of the subject's time goes to bulk copies.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use perfx_common::copying::is_bulk_copy;
use perfx_common::watch::Memory;

use crate::accounting;
use crate::kernel::{self, KernelMemory, UserMemory};

#[perf_event]
fn sample_copying(context: PerfEventContext) -> u32 {
    sample(kernel::instruction_pointer(&context));
    0
}

#[inline(always)]
fn sample(instruction: u64) -> Option<()> {
    accounting::subject_thread()?;
    let counters = accounting::counters()?;
    counters.samples += 1;
    let in_kernel = instruction >> 63 == 1;
    let code =
        if in_kernel { KernelMemory.number(instruction, 3) } else { UserMemory.number(instruction, 3) };
    let [first, second, third, ..] = code?.to_le_bytes();
    if is_bulk_copy([first, second, third]) {
        counters.copy_samples += 1;
        accounting::clock(kernel::current_task())?.count_copy_sample();
    }
    Some(())
}
