//! The causes among which a call's wall time is divided.

/// What a call was doing at some moment. Each moment has exactly one cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// The thread was blocked for a reason that no other cause covers.
    Other,
    /// The thread was on a CPU, doing work that no other cause covers.
    Compute,
    /// The thread was collecting garbage.
    Gc,
    /// The thread was handling a page fault, or mapping or unmapping memory.
    Memory,
    /// The thread was running in the kernel, in a system call on a file or a socket.
    IoWork,
    /// The thread was ready to run and had no CPU.
    Runqueue,
    /// The thread was ready to run, but its cgroup had used up its CPU quota.
    Throttled,
    Gil,
    Lock,
    /// The thread was waiting for worker threads or processes.
    Workers,
    Network,
    Disk,
    /// The thread was blocked on a pipe or a terminal, or in `epoll`.
    OtherIo,
    Sleep,
    /// The call was at an `await` or a `yield`, or another greenlet was running.
    Suspended,
    /// The thread was waiting for a GPU. This cause and the next three cover all time inside a GPU driver,
    /// on the CPU or off it.
    GpuWait,
    GpuCopy,
    GpuLaunch,
    GpuAllocation,
    /// The thread was running a framework's compiler.
    Compile,
    /// The thread was blocked inside a framework's compiler.
    CompileWait,
    /// What the call awaited may have been ready, and its event loop was running other callbacks.
    EventLoop,
}

impl Cause {
    /// Every cause, in the order of its number.
    pub const ALL: [Self; 22] = [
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
        Self::EventLoop,
    ];

    /// The causes that make up CPU time. Only samples can tell them apart.
    pub const SAMPLED: [Self; 5] = [Self::Compute, Self::Gc, Self::Memory, Self::IoWork, Self::Compile];

    /// Returns the cause that a mark names by `number`, or [`Self::Other`] if there is no such cause.
    pub fn numbered(number: u16) -> Self {
        Self::ALL.get(usize::from(number)).copied().unwrap_or(Self::Other)
    }

    /// Returns whether the call was not on its thread at all.
    pub fn is_suspension(self) -> bool {
        matches!(self, Self::Suspended | Self::EventLoop)
    }

    pub fn is_sampled(self) -> bool {
        Self::SAMPLED.contains(&self)
    }
}
