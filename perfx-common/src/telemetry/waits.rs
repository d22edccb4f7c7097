//! Works out why a thread blocks, from the system call that it is in.
//!
//! No system call has a probe. When the thread leaves its CPU, the call's number and arguments are still in
//! the registers that the kernel saved on entry.

use bytemuck::{Pod, Zeroable};

use super::cause::Cause;
use crate::arch::syscall;
use crate::python::ReadMemory;

/// The types of file, in the top four bits of `st_mode`.
const DIRECTORY: u32 = 0o04;
const BLOCK_DEVICE: u32 = 0o06;
const REGULAR_FILE: u32 = 0o10;
const SOCKET: u32 = 0o14;

/// The bits of [`WaitInfo::flags`].
pub mod flag {
    pub const PREEMPTED: u16 = 1;
    /// The thread's cgroup had used up its CPU quota.
    pub const THROTTLED: u16 = 2;
    /// This wait for a lock ended because another thread released the lock (a *hand-over*), and not because
    /// of a timeout or a signal.
    pub const HANDED_OVER: u16 = 4;
    /// The thread that handed the lock over is in the same process and runs no Python, like a worker of a
    /// native library.
    pub const BY_WORKER: u16 = 8;
    /// The thread was in a GPU driver. The driver call's own mark accounts for the time.
    pub const IN_DRIVER: u16 = 16;
    /// A descendant process ended the wait, either directly or through a thread that it woke during the
    /// wait.
    pub const BY_CHILD: u16 = 32;
    /// The thread that handed the lock over had been asleep since before the trace. So it is not known
    /// whether a descendant process woke that thread.
    pub const BY_UNSEEN_THREAD: u16 = 64;
}

/// Why a thread left its CPU, and what ended the wait.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct WaitInfo {
    /// For a sleep, how long it was meant to last. For a lock, how much CPU time the releasing thread had
    /// used since its previous hand-over.
    pub expected_ns: u64,
    /// The number of CPU samples that found a descendant process during the wait. Until the wait has ended,
    /// this holds the running total at its start.
    pub child_samples: u64,
    /// The number of a [`Cause`].
    pub cause: u16,
    pub flags: u16,
    /// Non-zero if the thread was in a traced call when it left the CPU.
    pub is_in_call: u32,
}

/// A process that has ended a wait.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Waker {
    /// The process's key, or zero if its pid namespace is not a traced one.
    pub process: u64,
    pub command: [u64; 2],
}

/// What the kernel knows about a thread that is about to block.
pub trait BlockedThread {
    /// Returns the number of the system call that the thread is in, or [`syscall::NONE`].
    fn syscall(&self) -> u64;
    fn argument(&self, index: usize) -> u64;
    /// Returns whether `address` lies in the GIL's structure.
    fn is_in_gil(&self, address: u64) -> bool;
    /// Returns the `st_mode` of an open file, or zero if it is unknown.
    fn mode(&self, descriptor: u32) -> u32;
    fn is_in_iowait(&self) -> bool;
    fn is_uninterruptible(&self) -> bool;
}

/// Returns the reason why `thread` blocks.
#[inline(always)]
pub fn cause(thread: &impl BlockedThread, memory: &impl ReadMemory) -> Cause {
    let first = thread.argument(0);
    let second = thread.argument(1);
    let descriptor = match thread.syscall() {
        syscall::FUTEX if thread.is_in_gil(first) => return Cause::Gil,
        syscall::FUTEX
        | syscall::SEMOP
        | syscall::SEMTIMEDOP
        | syscall::FCNTL
        | syscall::FLOCK
        | syscall::FUTEX_WAITV
        | syscall::FUTEX_WAIT => return Cause::Lock,
        syscall::NANOSLEEP | syscall::CLOCK_NANOSLEEP => return Cause::Sleep,
        syscall::WAIT4 | syscall::WAITID => return Cause::Workers,
        // A `select` or `poll` of no descriptors is a way to sleep.
        syscall::SELECT | syscall::PSELECT if first as u32 == 0 => return Cause::Sleep,
        syscall::POLL | syscall::PPOLL if second as u32 == 0 => return Cause::Sleep,
        // Otherwise one descriptor decides for all: the highest for `select`, and the first for `poll`.
        syscall::SELECT | syscall::PSELECT => (first as u32).wrapping_sub(1),
        syscall::POLL | syscall::PPOLL => memory.int(first, 0).unwrap_or(-1).cast_unsigned(),
        number if syscall::is_transfer(number) => first as u32,
        number if syscall::is_for_sockets(number) => return Cause::Network,
        syscall::EPOLL_WAIT
        | syscall::EPOLL_PWAIT
        | syscall::EPOLL_PWAIT2
        | syscall::IO_GETEVENTS
        | syscall::IO_URING_ENTER => return Cause::OtherIo,
        // A wait for a disk is uninterruptible, while a wait to open a named pipe is not.
        number if syscall::is_for_files(number) => {
            return if thread.is_uninterruptible() { Cause::Disk } else { Cause::OtherIo };
        }
        _ => return if thread.is_in_iowait() { Cause::Disk } else { Cause::Other },
    };
    match thread.mode(descriptor) >> 12 {
        SOCKET => Cause::Network,
        REGULAR_FILE | DIRECTORY | BLOCK_DEVICE => Cause::Disk,
        _ => Cause::OtherIo,
    }
}

/// Returns the one descriptor that a blocked thread waits for, if its system call shows that.
#[inline(always)]
pub fn sole_descriptor(thread: &impl BlockedThread, memory: &impl ReadMemory) -> Option<u32> {
    let first = thread.argument(0);
    match thread.syscall() {
        syscall::POLL | syscall::PPOLL if thread.argument(1) as u32 == 1 => {
            Some(memory.int(first, 0)?.cast_unsigned())
        }
        number
            if syscall::is_transfer(number)
                || syscall::is_for_sockets(number)
                || syscall::is_flush(number) =>
        {
            Some(first as u32)
        }
        _ => None,
    }
}

/// Returns how long a thread that is blocked for [`Cause::Sleep`] asked to sleep, or zero if that is
/// unknown.
#[inline(always)]
pub fn requested_sleep_ns(thread: &impl BlockedThread, memory: &impl ReadMemory, now_ns: u64) -> u64 {
    const MONOTONIC: u32 = 1;
    let (address, unit_ns, from_ns) = match thread.syscall() {
        syscall::POLL => return u64::from(thread.argument(2) as u32) * 1_000_000,
        syscall::NANOSLEEP => (thread.argument(0), 1, 0),
        syscall::SELECT => (thread.argument(4), 1_000, 0),
        syscall::PSELECT => (thread.argument(4), 1, 0),
        // With `TIMER_ABSTIME` the argument is a deadline, which can be converted only on the monotonic
        // clock.
        syscall::CLOCK_NANOSLEEP if thread.argument(1) & 1 != 0 => {
            (thread.argument(2), 1, if thread.argument(0) as u32 == MONOTONIC { now_ns } else { u64::MAX })
        }
        _ => (thread.argument(2), 1, 0),
    };
    let seconds = memory.word(address, 0).unwrap_or(0);
    let rest = memory.word(address, 8).unwrap_or(0);
    seconds.wrapping_mul(1_000_000_000).wrapping_add(rest.wrapping_mul(unit_ns)).saturating_sub(from_ns)
}

/// Returns whether a thread that wakes another from inside this system call may be handing a lock over.
///
/// The check is needed because a timer's wake-up runs in whichever task the timer happens to interrupt, so
/// an unrelated task can look like the waker.
#[inline(always)]
pub fn can_hand_over(number: u64) -> bool {
    matches!(
        number,
        syscall::FUTEX
            | syscall::EXIT
            | syscall::CLOSE
            | syscall::SEMOP
            | syscall::SEMTIMEDOP
            | syscall::FCNTL
            | syscall::FLOCK
            | syscall::FUTEX_WAKE
    )
}

/// Returns whether this system call is one by which a process can end its ancestor's wait: by using a pipe,
/// by releasing a lock, or by exiting.
#[inline(always)]
pub fn can_wake_ancestor(number: u64) -> bool {
    syscall::is_transfer(number) || can_hand_over(number) || number == syscall::EXIT_GROUP
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake_memory::FakeMemory;

    /// A thread in a system call with these arguments. Its descriptors 3, 4 and 5 are a socket, a file and
    /// a pipe.
    struct FakeThread(u64, [u64; 5]);

    impl BlockedThread for FakeThread {
        fn syscall(&self) -> u64 {
            self.0
        }
        fn argument(&self, index: usize) -> u64 {
            self.1[index]
        }
        fn is_in_gil(&self, address: u64) -> bool {
            address == 0x900
        }
        fn mode(&self, descriptor: u32) -> u32 {
            [0, 0, 0, 0o140_777, 0o100_644, 0o010_600][descriptor as usize]
        }
        fn is_in_iowait(&self) -> bool {
            self.0 == syscall::NONE
        }
        fn is_uninterruptible(&self) -> bool {
            false
        }
    }

    #[test]
    fn the_call_and_its_descriptor_give_the_cause() {
        let mut memory = FakeMemory::default();
        memory.set(&[(0x100, 3)]);
        for (number, first, second, expected) in [
            (syscall::FUTEX, 0x900, 0, Cause::Gil),
            (syscall::FUTEX, 0x800, 0, Cause::Lock),
            (0, 3, 0, Cause::Network),
            (0, 4, 0, Cause::Disk),
            (0, 5, 0, Cause::OtherIo),
            (syscall::POLL, 0x100, 1, Cause::Network),
            (syscall::SELECT, 6, 0, Cause::OtherIo),
            (syscall::SELECT, 0, 0, Cause::Sleep),
            (257, 0, 0, Cause::OtherIo),
            (syscall::NONE, 0, 0, Cause::Disk),
            (syscall::WAIT4, 0, 0, Cause::Workers),
            (16, 0, 0, Cause::Other),
        ] {
            assert_eq!(cause(&FakeThread(number, [first, second, 0, 0, 0]), &memory), expected, "{number}");
        }
    }

    #[test]
    fn each_way_to_sleep_says_for_how_long() {
        let mut memory = FakeMemory::default();
        memory.set(&[(0x100, 2), (0x108, 500)]);
        let asked =
            |number, arguments| requested_sleep_ns(&FakeThread(number, arguments), &memory, 2_000_000_100);
        assert_eq!(asked(syscall::SELECT, [0, 0, 0, 0, 0x100]), 2_000_500_000);
        assert_eq!(asked(syscall::CLOCK_NANOSLEEP, [1, 0, 0x100, 0, 0]), 2_000_000_500);
        assert_eq!(asked(syscall::CLOCK_NANOSLEEP, [1, 1, 0x100, 0, 0]), 400);
        assert_eq!(asked(syscall::CLOCK_NANOSLEEP, [0, 1, 0x100, 0, 0]), 0);
    }
}
