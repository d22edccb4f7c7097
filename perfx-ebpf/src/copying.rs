//! Samples the CPU to learn how much of a traced process's time goes to bulk copies.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use perfx_common::copying::is_bulk_copy;
use perfx_common::python::Memory;

use crate::kernel::{self, KernelMemory, UserMemory, register};
use crate::processes;

#[perf_event]
fn sample_copying(context: PerfEventContext) -> u32 {
    sample(kernel::context_word::<{ register::RIP }>(&context));
    0
}

#[inline(always)]
fn sample(instruction: u64) -> Option<()> {
    let (process, _) = processes::identity()?;
    let usage = processes::usage(process)?;
    processes::open_window(process)?;
    kernel::add(&mut usage.samples, 1);
    let in_kernel = instruction >> 63 == 1;
    let code =
        if in_kernel { KernelMemory.number(instruction, 3) } else { UserMemory.number(instruction, 3) };
    let [first, second, third, ..] = code?.to_le_bytes();
    if is_bulk_copy([first, second, third]) {
        kernel::add(&mut usage.copy_samples, 1);
        processes::thread(kernel::current_task())?.clock.count_copy_sample();
    }
    Some(())
}
