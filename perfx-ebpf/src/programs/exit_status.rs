//! Records the exit status and the CPU time of each traced process as it exits. Once a process has exited,
//! the kernel gives those figures only to its parent.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use perfx_common::python::ReadMemory;

use crate::bpf;
use crate::memory::KernelMemory;
use crate::state::processes;
use crate::task::kernel_layout;

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn record_exit(context: RawTracePointContext) -> i32 {
    record(context.arg(0));
    0
}

#[inline(always)]
fn record(task: u64) -> Option<()> {
    let layout = kernel_layout().filter(|layout| layout.exit_code != 0)?;
    let exit = &mut processes::stats(processes::identity()?.0)?.exit;
    bpf::add(&mut exit.cpu_ns, KernelMemory.word(task, layout.runtime)?);
    // A thread that ends on its own exits with zero. Every other thread exits with the status of its
    // process. So a zero must not overwrite the status.
    let status = KernelMemory.int(task, layout.exit_code)?.cast_unsigned();
    if status != 0 {
        exit.status = status;
    }
    exit.is_known = 1;
    Some(())
}
