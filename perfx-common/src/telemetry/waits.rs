//! Tells why a thread blocks from the system call that it is in, with no probe on that call.

use bytemuck::{Pod, Zeroable};

use super::Cause;
use crate::python::Memory;

/// The bits of [`Wait::flags`].
pub mod flag {
    pub const PREEMPTED: u16 = 1;
    /// Its cgroup had used up its CPU quota.
    pub const THROTTLED: u16 = 2;
    /// Another thread ended the wait, and not a time-out or a signal.
    pub const HANDED_OVER: u16 = 4;
    /// That thread is of the same process, and runs no Python.
    pub const BY_WORKER: u16 = 8;
    /// It was in a GPU's driver, whose own mark has the time.
    pub const IN_DRIVER: u16 = 16;
    /// A descendant process ended the wait, or a thread did that had heard from one during it.
    pub const BY_CHILD: u16 = 32;
    /// The thread that handed over had slept since before the trace, so what woke it is not known.
    pub const BY_UNSEEN_THREAD: u16 = 64;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Wait {
    /// How long a sleep was meant to be; or the CPU time that the thread which handed over had
    /// used since it last did.
    pub expected_ns: u64,
    /// The CPU samples that found a descendant process meanwhile. Until the wait is booked, this
    /// holds the running total at its start.
    pub child_samples: u64,
    /// A [`Cause`].
    pub cause: u16,
    pub flags: u16,
    /// Non-zero if the thread was in a call when it left.
    pub is_in_call: u32,
}

/// x86-64's numbers.
pub mod call {
    /// The thread is in an exception or an interrupt.
    pub const NONE: u64 = u64::MAX;
    pub const POLL: u64 = 7;
    pub const SELECT: u64 = 23;
    pub const NANOSLEEP: u64 = 35;
    pub const EXIT: u64 = 60;
    pub const WAIT4: u64 = 61;
    pub const FUTEX: u64 = 202;
    pub const CLOCK_NANOSLEEP: u64 = 230;
    pub const EXIT_GROUP: u64 = 231;
    pub const WAITID: u64 = 247;
    pub const PSELECT: u64 = 270;
    pub const PPOLL: u64 = 271;
}

/// What the kernel knows of the thread that is blocking.
pub trait Blocked {
    fn call(&self) -> u64;
    fn argument(&self, index: usize) -> u64;
    fn is_in_gil(&self, address: u64) -> bool;
    /// The `st_mode` of an open file; zero if that is unknown.
    fn mode(&self, descriptor: u32) -> u32;
    fn is_in_iowait(&self) -> bool;
    fn is_uninterruptible(&self) -> bool;
}

/// The forms of read and write, sendfile and splice.
#[inline(always)]
fn transfers(call: u64) -> bool {
    matches!(call, 0 | 1 | 17..=20 | 40 | 275 | 295 | 296 | 327 | 328)
}

/// connect, and the forms of accept, send and recv.
#[inline(always)]
fn is_for_sockets(call: u64) -> bool {
    matches!(call, 42..=47 | 288 | 299 | 307)
}

/// The calls that open, look up, change or flush files.
#[inline(always)]
fn is_for_files(call: u64) -> bool {
    matches!(call, 2..=6 | 21 | 26 | 74..=78 | 82..=89 | 162 | 217 | 257..=269 | 277 | 285 | 306 | 316 | 326 | 332 | 437)
}

#[inline(always)]
pub fn cause(thread: &impl Blocked, memory: &impl Memory) -> Cause {
    let (first, second) = (thread.argument(0), thread.argument(1));
    let descriptor = match thread.call() {
        call::FUTEX if thread.is_in_gil(first) => return Cause::Gil,
        // With semop, fcntl, flock and the newer futex calls.
        call::FUTEX | 65 | 220 | 72 | 73 | 449 | 455 => return Cause::Lock,
        call::NANOSLEEP | call::CLOCK_NANOSLEEP => return Cause::Sleep,
        call::WAIT4 | call::WAITID => return Cause::Workers,
        call::SELECT | call::PSELECT if first as u32 == 0 => return Cause::Sleep,
        call::POLL | call::PPOLL if second as u32 == 0 => return Cause::Sleep,
        // Of several descriptors one must stand for all: select's highest, and poll's first.
        call::SELECT | call::PSELECT => (first as u32).wrapping_sub(1),
        call::POLL | call::PPOLL => memory.int(first, 0).unwrap_or(-1).cast_unsigned(),
        call if transfers(call) => first as u32,
        call if is_for_sockets(call) => return Cause::Network,
        // The forms of epoll_wait, io_getevents and io_uring_enter.
        232 | 281 | 441 | 208 | 426 => return Cause::OtherIo,
        // Opening a pipe can be interrupted.
        call if is_for_files(call) => {
            return if thread.is_uninterruptible() { Cause::Disk } else { Cause::OtherIo };
        }
        _ => return if thread.is_in_iowait() { Cause::Disk } else { Cause::Other },
    };
    match thread.mode(descriptor) >> 12 {
        0o14 => Cause::Network,
        // A file, a folder or a block device.
        0o10 | 0o04 | 0o06 => Cause::Disk,
        _ => Cause::OtherIo,
    }
}

/// For a [`Cause::Sleep`]: how long it was meant to last. Zero if that is unknown.
#[inline(always)]
pub fn asked_ns(thread: &impl Blocked, memory: &impl Memory, now_ns: u64) -> u64 {
    const MONOTONIC: u32 = 1;
    let (address, unit_ns, from_ns) = match thread.call() {
        call::POLL => return u64::from(thread.argument(2) as u32) * 1_000_000,
        call::NANOSLEEP => (thread.argument(0), 1, 0),
        call::SELECT => (thread.argument(4), 1_000, 0),
        call::PSELECT => (thread.argument(4), 1, 0),
        call::CLOCK_NANOSLEEP if thread.argument(1) & 1 != 0 => {
            (thread.argument(2), 1, if thread.argument(0) as u32 == MONOTONIC { now_ns } else { u64::MAX })
        }
        _ => (thread.argument(2), 1, 0),
    };
    let (seconds, rest) = (memory.word(address, 0).unwrap_or(0), memory.word(address, 8).unwrap_or(0));
    seconds.wrapping_mul(1_000_000_000).wrapping_add(rest.wrapping_mul(unit_ns)).saturating_sub(from_ns)
}

/// Whether a thread that wakes another from this system call is handing a lock over. A timer
/// wakes from whatever it has interrupted.
#[inline(always)]
pub fn can_hand_over(call: u64) -> bool {
    // With close, semop, fcntl, flock and futex_wake.
    matches!(call, call::FUTEX | call::EXIT | 3 | 65 | 220 | 72 | 73 | 454)
}

/// The same for a process that wakes one above it: whether it is using a pipe or a lock, or exiting.
#[inline(always)]
pub fn can_answer(call: u64) -> bool {
    transfers(call) || can_hand_over(call) || call == call::EXIT_GROUP
}

/// What a running thread is doing, by the `call` and the flags with which it last entered the kernel.
///
/// The processor sets the resume flag for a fault, and not for an interrupt or a probe's trap. It is
/// still set when a timer that had to wait for the fault's end comes in. A bulk copy sets it too.
#[inline(always)]
pub fn work(call: u64, processor_flags: u64, is_in_user_copy: impl FnOnce() -> bool) -> Cause {
    const RESUME: u64 = 1 << 16;
    match call {
        // mmap, mprotect, munmap, brk, mremap and madvise.
        9..=12 | 25 | 28 => Cause::Memory,
        call::NONE if processor_flags & RESUME != 0 && !is_in_user_copy() => Cause::Memory,
        _ if transfers(call) || is_for_sockets(call) || is_for_files(call) => Cause::IoWork,
        _ => Cause::Compute,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::fake::FakeMemory;

    /// Descriptors 3, 4 and 5 are a socket, a file and a pipe.
    struct Call(u64, [u64; 5]);

    impl Blocked for Call {
        fn call(&self) -> u64 {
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
            self.0 == call::NONE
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
            (call::FUTEX, 0x900, 0, Cause::Gil),
            (call::FUTEX, 0x800, 0, Cause::Lock),
            (0, 3, 0, Cause::Network),
            (0, 4, 0, Cause::Disk),
            (0, 5, 0, Cause::OtherIo),
            (call::POLL, 0x100, 1, Cause::Network),
            (call::SELECT, 6, 0, Cause::OtherIo),
            (call::SELECT, 0, 0, Cause::Sleep),
            (257, 0, 0, Cause::OtherIo),
            (call::NONE, 0, 0, Cause::Disk),
            (call::WAIT4, 0, 0, Cause::Workers),
            (16, 0, 0, Cause::Other),
        ] {
            assert_eq!(cause(&Call(number, [first, second, 0, 0, 0]), &memory), expected, "{number}");
        }
    }

    #[test]
    fn each_way_to_sleep_says_for_how_long() {
        let mut memory = FakeMemory::default();
        memory.set(&[(0x100, 2), (0x108, 500)]);
        let asked = |number, arguments| asked_ns(&Call(number, arguments), &memory, 2_000_000_100);
        assert_eq!(asked(call::SELECT, [0, 0, 0, 0, 0x100]), 2_000_500_000);
        assert_eq!(asked(call::CLOCK_NANOSLEEP, [1, 0, 0x100, 0, 0]), 2_000_000_500);
        assert_eq!(asked(call::CLOCK_NANOSLEEP, [1, 1, 0x100, 0, 0]), 400);
        assert_eq!(asked(call::CLOCK_NANOSLEEP, [0, 1, 0x100, 0, 0]), 0);
    }
}
