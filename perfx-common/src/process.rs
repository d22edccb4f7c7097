//! The traced processes: how the kernel programs identify them, what they count for each, and what they
//! tell user space about them.

use bytemuck::{Pod, Zeroable};

use crate::telemetry::driver::DriverTotals;

pub const MAX_NAMESPACES: usize = 8;
pub const MAX_PROCESSES: u32 = 1024;

/// A pid namespace, identified in the way that `bpf_get_ns_current_pid_tgid` expects.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct PidNamespace {
    pub device: u64,
    pub inode: u64,
}

/// The settings that user space gives the kernel programs.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct KernelConfig {
    /// The pid namespaces of the traced processes. The first is perfx's own, and an inode of zero ends the
    /// list.
    pub namespaces: [PidNamespace; MAX_NAMESPACES],
    /// Non-zero if user space turns events into calls, as it does under the hook engine. The kernel programs
    /// then report no call themselves, and send what they see of each thread with its time.
    pub replays: u64,
    /// Non-zero if telemetry is on, so that calls are explained as well as timed.
    pub explains: u16,
    /// Non-zero if watchpoints slow bulk copies down on this CPU, so that samples must look for such
    /// copies.
    pub samples_copies: u16,
    /// The number of performance counters to read.
    pub counters: u32,
}

/// Returns the key that identifies a process in every table.
///
/// A kernel program can learn only the pid that a process has in its own namespace. So the key holds that
/// pid, and the namespace's index in [`KernelConfig::namespaces`].
#[inline(always)]
pub fn key(namespace_index: usize, own_pid: u32) -> u64 {
    (namespace_index as u64) << 32 | u64::from(own_pid)
}

/// The window numbers that have a special meaning.
///
/// A *window* is a period in which a process's probes are armed. For each process, user space writes the
/// number of the current window to a map entry called its *gate*.
pub mod window {
    /// The probes are disarmed, and hits are ignored.
    pub const CLOSED: u32 = 0;
    /// The window of a process that has no gate yet. Hits count in this window, so that a forked child that
    /// has inherited the helper is traced from its first call.
    pub const FIRST: u32 = 1;
}

/// The ways in which a hit enters a kernel program. They differ in cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    Watchpoint,
    /// A uprobe on an instruction that the kernel emulates.
    Emulated,
    /// A uprobe on an instruction that the kernel must single-step.
    Stepped,
}

/// The number of kinds of [`Trap`].
pub const TRAPS: usize = Trap::Stepped as usize + 1;

/// The running totals of one process. The overhead guard works out the cost of the probes from them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ProcessStats {
    /// The number of hits, for each kind of [`Trap`].
    pub hits: [u64; TRAPS],
    /// The time that the kernel programs spent on those hits, not counting the traps themselves.
    pub program_ns: u64,
    /// The time that the kernel programs spent on telemetry between the hits.
    pub telemetry_ns: u64,
    /// The CPU time of all threads, encoded as [`crate::telemetry::process_cpu`] describes.
    pub cpu: u64,
    /// The number of CPU samples that found the process running while its probes were armed.
    pub samples: u64,
    /// The number of those samples that found it in a bulk copy.
    pub copy_samples: u64,
    /// The number of times that one of the process's threads left a CPU.
    pub context_switches: u64,
    /// The number of times that a hit may have been missed. Each of them begins a new generation.
    pub missed_hits: u64,
    /// The number of traps that the hook engine's helper has taken.
    pub helper_traps: u64,
    /// The time that the kernel program spent on those.
    pub helper_program_ns: u64,
    /// When a thread in a traced call last began to wait for the GIL.
    pub gil_wanted_ns: u64,
    pub driver: DriverTotals,
    pub exit: ExitInfo,
}

/// What the kernel programs record as a process's threads exit. User space cannot read these figures itself
/// once the process has been reaped.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ExitInfo {
    /// The total CPU time of the threads that have exited.
    pub cpu_ns: u64,
    /// The exit status, in the format of `wait`.
    pub status: u32,
    /// Non-zero once an exit has been recorded. It stays zero on a kernel without type information (BTF).
    pub is_known: u32,
}

impl ProcessStats {
    /// Returns the process's generation, which changes with each new window and each hit that may have been
    /// missed. A call is timed only if it starts and ends in the same generation.
    #[inline(always)]
    pub fn generation(&self, window: u32) -> u32 {
        window.wrapping_add(self.missed_hits as u32)
    }
}

/// The reasons why a call can go unreported. Each has a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// User space did not drain the ring buffer in time.
    RingBufferFull,
    /// A map had no room for a call, a thread or a greenlet.
    TableFull,
    /// A call ended whose start was not seen.
    StartNotSeen,
    /// A call turned out to have ended without a hit.
    EndNotSeen,
    /// The target's memory was unreadable, or was in a state that no rule covers.
    UnexpectedState,
}

/// The number of kinds of [`Loss`].
pub const LOSS_CAUSES: usize = Loss::UnexpectedState as usize + 1;

/// The values of [`Notice::kind`].
pub mod notice {
    /// The process has forked. The child has not run yet, so its pid is not known.
    pub const FORKED: u32 = 0;
    /// The process is a forked child that runs for the first time. The first word is its parent's key.
    pub const BORN: u32 = 1;
    /// The process has called `exec`.
    pub const EXECUTED: u32 = 2;
}

/// An event in a process that user space must handle at once.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Notice {
    /// The key of the process.
    pub process: u64,
    pub at_ns: u64,
    /// The arguments, whose meaning depends on `kind`.
    pub words: [u64; 4],
    pub kind: u32,
    pub unused: u32,
}
