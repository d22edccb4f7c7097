//! Brings a thread's clock up to date after it has been off the CPU.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use perfx_common::calls::TracedThread;
use perfx_common::clock::SchedInfo;
use perfx_common::python::ReadMemory;

use crate::bpf::{self, entry};
use crate::memory::KernelMemory;
use crate::replay;
use crate::state::config;
use crate::task::kernel_layout;
use crate::telemetry::switches;

/// The monotonic clock minus the scheduler's clock. See
/// [`perfx_common::clock::ThreadClock::account_off_cpu`].
#[map]
static CLOCK_SKEW: Array<u64> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn read_sched_info(task: u64) -> SchedInfo {
    let Some(layout) = kernel_layout().filter(|layout| layout.run_delay != 0) else {
        return SchedInfo::default();
    };
    // These reads cannot fail, because the task is running or has just left its CPU.
    SchedInfo {
        is_known: true,
        is_runnable: KernelMemory.int(task, layout.state).unwrap_or(1) == 0,
        run_delay_ns: KernelMemory.word(task, layout.run_delay).unwrap_or(0),
        last_arrival_ns: KernelMemory.word(task, layout.last_arrival).unwrap_or(0),
    }
}

/// Adds the running thread's pending interval off the CPU to its clock, and tells telemetry about it.
#[inline(always)]
pub fn account_off_cpu(thread: &mut TracedThread, now_ns: u64, sched: SchedInfo) {
    if thread.clock.has_pending_off_cpu()
        && let Some(skew_ns) = entry(CLOCK_SKEW.get_ptr_mut(0))
    {
        let interval = thread.clock.account_off_cpu(now_ns, sched, skew_ns);
        if config::is_telemetry_on() {
            switches::on_return_to_cpu(thread, interval, now_ns);
        }
        if config::replays() {
            replay::send_on_cpu(thread, interval, now_ns);
        }
    }
}

/// Brings the running thread's clock up to date, so that it can be read.
#[inline(always)]
pub fn catch_up(thread: &mut TracedThread, now_ns: u64) {
    if thread.clock.has_pending_off_cpu() {
        account_off_cpu(thread, now_ns, read_sched_info(bpf::current_task()));
    }
}
