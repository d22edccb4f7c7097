//! What explains a call: why its thread waited, in which line, and what it used.
//!
//! The kernel keeps none of this for a call. It sends [`marks`] for a thread that is in one, and
//! perfx joins them to the calls. docs/how-to/explaining.md has the method.

pub mod collector;
pub mod cpu;
pub mod driver;
pub mod marks;
pub mod stack;
pub mod waits;

use bytemuck::{Pod, Zeroable};

use self::marks::{READINGS, TAKEN_READINGS};
use crate::python::Offsets;

/// Where a moment of a call went. Each moment has exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Other,
    Compute,
    Gc,
    /// Page faults, and mapping or unmapping memory.
    Memory,
    /// Running in the kernel, for a system call on a file or a socket.
    IoWork,
    Runqueue,
    Throttled,
    Gil,
    Lock,
    Workers,
    Network,
    Disk,
    /// Pipes, terminals and `epoll`.
    OtherIo,
    Sleep,
    /// An `await`, a `yield` or another greenlet.
    Suspended,
    /// These four are inside a GPU's driver, on the CPU or off it.
    GpuWait,
    GpuCopy,
    GpuLaunch,
    GpuAllocation,
    /// Running, or blocked, under a framework's compiler.
    Compile,
    CompileWait,
}

impl Cause {
    pub const ALL: [Self; 21] = [
        Self::Other,
        Self::Compute,
        Self::Gc,
        Self::Memory,
        Self::IoWork,
        Self::Runqueue,
        Self::Throttled,
        Self::Gil,
        Self::Lock,
        Self::Workers,
        Self::Network,
        Self::Disk,
        Self::OtherIo,
        Self::Sleep,
        Self::Suspended,
        Self::GpuWait,
        Self::GpuCopy,
        Self::GpuLaunch,
        Self::GpuAllocation,
        Self::Compile,
        Self::CompileWait,
    ];

    /// The parts of CPU time, which only samples can divide.
    pub const SAMPLED: [Self; 5] = [Self::Compute, Self::Gc, Self::Memory, Self::IoWork, Self::Compile];

    pub fn numbered(number: u16) -> Self {
        Self::ALL.get(usize::from(number)).copied().unwrap_or(Self::Other)
    }

    pub fn is_sampled(self) -> bool {
        Self::SAMPLED.contains(&self)
    }
}

/// Where one process's main interpreter keeps what telemetry reads.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Landmarks {
    /// Holds the newest thread state.
    pub threads: u64,
    pub gil_start: u64,
    pub gil_end: u64,
    /// Holds the thread state that has the GIL, or had it last.
    pub last_holder: u64,
    pub collector: collector::Collector,
    pub thread_next: u32,
    pub thread_pthread: u32,
    pub code_file: u32,
    pub code_line_table: u32,
    /// Of a string too.
    pub object_length: u32,
    pub string_data: u32,
    pub bytes_data: u32,
    pub unused: u32,
    /// As much of a frame as holds the fields that the walker reads.
    pub frame_bytes: u32,
    /// perfx's number for the interpreter's version.
    pub version: u32,
    pub offsets: Offsets,
}

/// What telemetry keeps for a thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Notes {
    /// The running totals at its last hit.
    pub taken: [u64; TAKEN_READINGS],
    /// The other readings, which perfx's programs have counted since then.
    pub counted: [u64; READINGS - TAKEN_READINGS],
    pub cpu: cpu::Share,
    pub python: stack::ThreadState,
    /// Its time off the CPU that is not booked yet.
    pub wait: waits::Wait,
    pub driver: driver::Visit,
    pub last_mark_ns: u64,
    /// Its CPU time when it last handed over to a thread in a call.
    pub handed_over_ns: u64,
    /// When it was first seen to leave a CPU, or zero.
    pub first_left_ns: u64,
    /// When a descendant process last woke it.
    pub woken_by_child_ns: u64,
    /// The instruction at its last watchpoint hit. A sample there has waited for the trap to end,
    /// and the called frame is not linked yet.
    pub trapped_at: u64,
    /// The kernel's record of its address space, which only an exec replaces. Zero until it is read.
    pub memory: u64,
    /// Its process, as the first pid namespace numbers it.
    pub group: u32,
    /// Non-zero while a hit is judged. A mark made then could fall on either side of the hit.
    pub is_in_hit: u16,
    /// [`crate::calls::flag::SEES_COLLECTIONS`], or zero.
    pub call_flags: u16,
}

/// Byte offsets in the kernel's own structures. Zero: this kernel lacks the field.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct KernelLayout {
    /// In `task_struct`, as are the fields up to `in_iowait`.
    pub state: u32,
    pub flags: u32,
    pub run_delay: u32,
    pub last_arrival: u32,
    pub runtime: u32,
    /// The minor faults, which the major ones follow.
    pub faults: u32,
    /// Seven words: see [`marks::reading`].
    pub io: u32,
    pub memory: u32,
    pub files: u32,
    pub pthread: u32,
    pub parent: u32,
    pub group: u32,
    pub runqueue: u32,
    /// A bit offset.
    pub in_iowait: u32,
    /// In the runqueue.
    pub throttle_count: u32,
    /// In `mm_struct`: the first count of resident pages, and the distance to the next.
    pub resident: u32,
    pub resident_stride: u32,
    /// The chain from `files` to a descriptor's type.
    pub file_table: u32,
    pub table_size: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub inode_mode: u32,
    /// In `task_struct`: the status that the task exits with.
    pub exit_code: u32,
}
