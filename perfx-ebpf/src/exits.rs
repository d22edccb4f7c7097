//! Records how each traced process ends. Only its parent could learn that from the kernel afterwards.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use perfx_common::python::Memory;

use crate::kernel::{self, KernelMemory};
use crate::processes;
use crate::scheduler::KERNEL_LAYOUT;

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn record_exit(context: RawTracePointContext) -> i32 {
    record(context.arg(0));
    0
}

#[inline(always)]
fn record(task: u64) -> Option<()> {
    let layout = KERNEL_LAYOUT.get(0).filter(|layout| layout.exit_code != 0)?;
    let exit = &mut processes::usage(processes::identity()?.0)?.exit;
    kernel::add(&mut exit.cpu_ns, KernelMemory.word(task, layout.runtime)?);
    // A thread that ends by itself exits with zero, and all others with the status of their process.
    let status = KernelMemory.int(task, layout.exit_code)?.cast_unsigned();
    if status != 0 {
        exit.status = status;
    }
    exit.is_known = 1;
    Some(())
}
