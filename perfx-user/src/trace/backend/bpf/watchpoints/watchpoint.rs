//! One hardware watchpoint on one thread.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::events::Breakpoint;
use perf_event::{Builder, Counter};
use perfx_common::arch::DEBUG_REGISTERS;
use perfx_results::error::Error;

use crate::process::Pid;
use crate::trace::privileges;

/// The accesses to memory that one debug register traps.
#[derive(Clone, Copy, Debug)]
pub struct Watchpoint {
    pub address: u64,
    bytes: u64,
    includes_reads: bool,
}

impl Watchpoint {
    /// Traps writes to the reference count of the object at `address`.
    pub fn refcount(address: u64) -> Self {
        Self { address, bytes: 4, includes_reads: false }
    }

    /// Traps reads and writes of a 32-bit field.
    pub fn field(base: u64, offset: u32) -> Self {
        Self { address: base.wrapping_add(offset.into()), bytes: 4, includes_reads: true }
    }

    /// Traps reads and writes of one instruction of Python's bytecode.
    pub fn instruction(address: u64) -> Self {
        Self { address, bytes: 2, includes_reads: true }
    }

    fn builder(self, thread: Pid) -> Builder<'static> {
        let breakpoint = if self.includes_reads { Breakpoint::read_write } else { Breakpoint::write };
        let mut builder = Builder::new(breakpoint(self.address, self.bytes));
        builder.observe_pid(thread.raw()).sample_period(1);
        builder
    }

    /// Opens a disabled watchpoint that runs `program`. New threads inherit it. Child processes do not,
    /// and an exec removes it.
    pub(super) fn open(self, thread: Pid, program: BorrowedFd) -> io::Result<Counter> {
        let mut event =
            self.builder(thread).inherit(true).inherit_thread(true).remove_on_exec(true).build()?;
        event.set_bpf(program.as_raw_fd())?;
        Ok(event)
    }
}

/// Counts a thread's free debug registers, by taking them for a moment with disabled watchpoints.
pub fn free_registers(thread: Pid) -> io::Result<usize> {
    const ANY_ADDRESS: u64 = 0x1000;
    let mut taken = Vec::new();
    while taken.len() < DEBUG_REGISTERS {
        match Watchpoint::refcount(ANY_ADDRESS).builder(thread).build() {
            Ok(event) => taken.push(event),
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(taken.len())
}

/// Turns a failure to open a watchpoint into an error with a fix.
///
/// The error gets no source, because that would replace the more exact fix for `EMFILE` below.
pub fn explain(error: &io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ENOSPC) => Error::refusal(
            "too few debug registers are free: a debugger or another perfx holds some",
            "stop the other tool, or trace fewer functions",
        ),
        Some(libc::EMFILE) => Error::refusal(
            "too many open files: each thread takes one, and one more for each watchpoint",
            "raise the limit with `ulimit -n`, or trace fewer functions",
        ),
        _ => privileges::denied(error, "set a watchpoint").unwrap_or_else(|| {
            Error::refusal(
                format!("cannot set a watchpoint: {error}"),
                "perfx needs Linux 5.15 or later, on a machine or hypervisor that offers debug registers",
            )
        }),
    }
}
