//! The registers of a thread that ptrace has stopped.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// A function may use this many bytes below the stack pointer without reserving them.
const RED_ZONE_BYTES: u64 = 128;
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;

/// The kernel's internal results `ERESTARTSYS`, `ERESTARTNOINTR` and `ERESTARTNOHAND`. A system call that
/// holds one of them in `rax` was interrupted, and is to be made again.
const RESTART: [i64; 3] = [-512, -513, -514];
/// The kernel's internal result `ERESTART_RESTARTBLOCK`. An interrupted system call that holds it, such as a
/// sleep, is to continue through `restart_syscall`, which waits only for the time that is left.
const RESTART_WITH_TIME_LEFT: i64 = -516;
const INTERRUPTED: i64 = -(libc::EINTR as i64);

pub struct Registers(pub libc::user_regs_struct);

impl Registers {
    pub fn instruction_pointer(&self) -> u64 {
        self.0.rip
    }

    /// Returns the number of the system call in which the thread stopped, or `None` if it was running
    /// its own code.
    pub fn syscall(&self) -> Option<i64> {
        Some(self.0.orig_rax.cast_signed()).filter(|&number| number >= 0)
    }

    pub fn second_syscall_argument(&self) -> u64 {
        self.0.rsi
    }

    /// Returns whether the stop interrupted the system call, which had not yet completed.
    pub fn was_syscall_interrupted(&self) -> bool {
        let result = self.0.rax.cast_signed();
        RESTART.contains(&result) || result == RESTART_WITH_TIME_LEFT || result == INTERRUPTED
    }

    /// Sets the registers up to make an interrupted system call again, as the kernel would have done before
    /// it resumed the thread. A call that has failed with `EINTR` is not repeated, and returns that error.
    pub fn rewind_syscall(&mut self) {
        self.0.rax = match self.0.rax.cast_signed() {
            INTERRUPTED => return,
            RESTART_WITH_TIME_LEFT => libc::SYS_restart_syscall as u64,
            _ => self.0.orig_rax,
        };
        self.0.rip = self.0.rip.wrapping_sub(SYSCALL_INSTRUCTION_BYTES);
    }

    /// Sets the registers up to call the [`super::trampoline`] at `address`. The return address is written to
    /// the thread's stack, below the red zone. `memory` is the process's open `/proc/PID/mem`.
    pub fn call_trampoline(&mut self, address: u64, memory: &File) -> io::Result<()> {
        self.0.rsp = self.0.rsp.wrapping_sub(RED_ZONE_BYTES + 8);
        memory.write_all_at(&self.0.rip.to_le_bytes(), self.0.rsp)?;
        self.0.rip = address;
        // This tells the kernel that the thread is in no system call, so that it restarts none.
        self.0.orig_rax = u64::MAX;
        Ok(())
    }
}
