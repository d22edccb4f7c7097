//! The state that telemetry keeps for each thread.

use bytemuck::{Pod, Zeroable};

use super::driver::DriverCall;
use super::marks::{POLLED_RESOURCES, RESOURCES};
use super::process_cpu::CpuContribution;
use super::stack::ThreadStateCache;
use super::waits::{WaitInfo, Waker};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadTelemetry {
    /// The running totals of the polled resources, as they were at the thread's last hit.
    pub polled: [u64; POLLED_RESOURCES],
    /// The use of the other resources since that hit, which the kernel programs count themselves.
    pub counted: [u64; RESOURCES - POLLED_RESOURCES],
    pub cpu: CpuContribution,
    pub thread_state: ThreadStateCache,
    /// What is known about the thread's pending interval off the CPU.
    pub wait: WaitInfo,
    pub driver: DriverCall,
    pub last_mark_ns: u64,
    /// The thread's CPU time when it last handed a lock over to a thread in a traced call.
    pub handed_over_ns: u64,
    /// When the thread was first seen to leave a CPU, or zero.
    pub first_left_ns: u64,
    /// When a descendant process last woke the thread.
    pub woken_by_child_ns: u64,
    /// That descendant.
    pub child: Waker,
    /// The number of the socket on which the thread has last waited with a walk of its stack, until it receives there.
    pub waited_socket: u64,
    /// The instruction pointer at the thread's last watchpoint hit. A sample at that address was delayed by
    /// the trap. The called frame is not linked yet at that point, so a walk of the stack would blame the
    /// caller, and no frames are sent.
    pub trapped_at: u64,
    /// The address of the thread's `mm_struct`, or zero until it has been read. Only `exec` replaces it.
    pub mm: u64,
    /// The latest [`crate::hook::ThreadActivity`] that was read from the process's helper.
    pub helper_outermost: u64,
    pub helper_trap_ticks: u64,
    /// The id of the thread's process in the initial pid namespace.
    pub tgid: u32,
    /// Non-zero while a hit is being handled. A mark made then could belong to the time before the hit or
    /// after it.
    pub is_in_hit: u16,
    /// The flags to add to each call that ends: [`crate::calls::flag::SEES_COLLECTIONS`], or zero.
    pub call_flags: u16,
}
