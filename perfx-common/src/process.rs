//! The traced processes: how the kernel programs know them, and what they count for each.

use bytemuck::{Pod, Zeroable};

pub const MAX_NAMESPACES: usize = 8;
pub const MAX_PROCESSES: u32 = 1024;

/// A pid namespace, as `bpf_get_ns_current_pid_tgid` wants it named.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Namespace {
    pub device: u64,
    pub inode: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Scope {
    /// Where traced processes live. The first is perfx's own; an inode of zero ends the list.
    pub namespaces: [Namespace; MAX_NAMESPACES],
    /// A helper that an earlier perfx left behind has another.
    pub session: u64,
    /// Unless zero, the only process whose helper is listened to.
    pub only_process: u64,
    /// Non-zero if calls are explained, and not only timed.
    pub explains: u16,
    /// Non-zero if watchpoints slow bulk copies down.
    pub samples_copies: u16,
    /// How many counters are read.
    pub counters: u32,
}

/// Names a process in every table. A kernel program can learn only the pid by which a
/// process knows itself, so that is what the key holds.
#[inline(always)]
pub fn key(namespace_index: usize, own_pid: u32) -> u64 {
    (namespace_index as u64) << 32 | u64::from(own_pid)
}

/// The values of a process's gate: closed, or else the number of the open window.
pub mod window {
    pub const CLOSED: u32 = 0;
    /// That of a process with no gate yet, so that a forked helper counts from its first call.
    pub const FIRST: u32 = 1;
}

/// The ways to enter a kernel program, which differ in cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    Watchpoint,
    /// A uprobe on an instruction that the kernel emulates.
    Emulated,
    /// A uprobe on one that it must single-step.
    Stepped,
}

pub const TRAPS: usize = Trap::Stepped as usize + 1;

/// What the probes have done in one process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Usage {
    pub hits: [u64; TRAPS],
    /// Time spent judging those hits, without the traps themselves.
    pub program_ns: u64,
    /// Time spent on telemetry between the hits.
    pub telemetry_ns: u64,
    /// See [`crate::telemetry::cpu`].
    pub cpu: u64,
    /// CPU samples that found the process running, with its gate open.
    pub samples: u64,
    /// Those of them that found it in a bulk copy.
    pub copy_samples: u64,
    /// How often one of its threads left a CPU.
    pub context_switches: u64,
    /// Grows whenever a hit may have been missed.
    pub breaks: u64,
    pub driver: crate::telemetry::driver::Totals,
    pub exit: Exit,
}

/// What a process's threads have left behind at their exits, since nothing can be read once it is reaped.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Exit {
    /// The CPU time of those threads.
    pub cpu_ns: u64,
    /// As `wait` gives it.
    pub status: u32,
    /// Zero where the kernel has no type information.
    pub is_known: u32,
}

impl Usage {
    /// A call is trusted only while this stays the same, so no duration spans a missed hit.
    #[inline(always)]
    pub fn generation(&self, window: u32) -> u32 {
        window.wrapping_add(self.breaks as u32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    RingBufferFull,
    TableFull,
    StartNotSeen,
    EndNotSeen,
    UnexpectedState,
}

pub const LOSS_CAUSES: usize = Loss::UnexpectedState as usize + 1;

/// The values of [`Notice::kind`].
pub mod notice {
    /// The process has a new child, which has not run yet.
    pub const FORKED: u32 = 0;
    /// The process is new, and the first word is its parent.
    pub const BORN: u32 = 1;
    pub const EXECUTED: u32 = 2;
    /// From its helper: the words are a [`crate::hook::question`], a serial number and two more.
    pub const QUESTION: u32 = 3;
}

/// Something about a process that perfx must hear at once.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Notice {
    pub process: u64,
    pub at_ns: u64,
    pub words: [u64; 4],
    pub kind: u32,
    pub unused: u32,
}
