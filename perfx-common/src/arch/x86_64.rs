//! The registers, addresses, instructions and system call numbers of Linux on x86-64.

/// The number of debug registers, and so of watchpoints, that each thread has.
pub const DEBUG_REGISTERS: usize = 4;
pub const PAGE_BYTES: u64 = 4096;
/// The end of the addresses that a process gets, unless it asks for higher ones.
pub const USER_ADDRESS_END: u64 = 1 << 47;
/// The number of bytes of an instruction that [`is_bulk_copy`] needs.
pub const BULK_COPY_BYTES: u32 = 3;

/// The values of the general-purpose registers, except the stack pointer.
pub type Registers = [u64; 15];

#[inline(always)]
pub fn is_kernel_address(address: u64) -> bool {
    address >> 63 == 1
}

/// Returns whether `code`, the first bytes of an instruction in little-endian order, is `rep movs` or `rep
/// stos`. On some CPUs an armed watchpoint slows these instructions down.
#[inline(always)]
pub fn is_bulk_copy(code: u64) -> bool {
    const REP: u8 = 0xf3;
    const OPERAND_SIZE: u8 = 0x66;
    let is_move_or_store = |opcode| matches!(opcode, 0xa4 | 0xa5 | 0xaa | 0xab);
    let [first, second, third, ..] = code.to_le_bytes();
    match [first, second, third] {
        [REP, 0x40..=0x4f | OPERAND_SIZE, opcode] | [OPERAND_SIZE, REP, opcode] | [REP, opcode, _] => {
            is_move_or_store(opcode)
        }
        _ => false,
    }
}

/// Returns whether the processor flags that the kernel saved on entry suggest a page fault.
///
/// The processor sets the resume flag for a fault, but not for an interrupt or a probe's trap. The flag is
/// also set if a timer interrupt was held back until the fault had been handled. An interrupted bulk copy
/// sets the flag too, so the caller must rule out such a copy.
#[inline(always)]
pub fn may_be_in_page_fault(processor_flags: u64) -> bool {
    const RESUME: u64 = 1 << 16;
    processor_flags & RESUME != 0
}

/// The numbers of system calls, and the groups of them that telemetry tells apart.
pub mod syscall {
    /// The thread entered the kernel by an exception or an interrupt, and not by a system call.
    pub const NONE: u64 = u64::MAX;
    pub const CLOSE: u64 = 3;
    pub const POLL: u64 = 7;
    pub const SELECT: u64 = 23;
    pub const NANOSLEEP: u64 = 35;
    pub const EXIT: u64 = 60;
    pub const WAIT4: u64 = 61;
    pub const SEMOP: u64 = 65;
    pub const FCNTL: u64 = 72;
    pub const FLOCK: u64 = 73;
    pub const FUTEX: u64 = 202;
    pub const IO_GETEVENTS: u64 = 208;
    pub const SEMTIMEDOP: u64 = 220;
    pub const CLOCK_NANOSLEEP: u64 = 230;
    pub const EXIT_GROUP: u64 = 231;
    pub const EPOLL_WAIT: u64 = 232;
    pub const WAITID: u64 = 247;
    pub const PSELECT: u64 = 270;
    pub const PPOLL: u64 = 271;
    pub const EPOLL_PWAIT: u64 = 281;
    pub const IO_URING_ENTER: u64 = 426;
    pub const EPOLL_PWAIT2: u64 = 441;
    pub const FUTEX_WAITV: u64 = 449;
    pub const FUTEX_WAKE: u64 = 454;
    pub const FUTEX_WAIT: u64 = 455;

    #[inline(always)]
    pub fn is_epoll_wait(number: u64) -> bool {
        matches!(number, EPOLL_WAIT | EPOLL_PWAIT | EPOLL_PWAIT2)
    }

    /// Returns whether the call is `sendfile`, `splice`, or a form of `read` or `write`.
    #[inline(always)]
    pub fn is_transfer(number: u64) -> bool {
        matches!(number, 0 | 1 | 17..=20 | 40 | 275 | 295 | 296 | 327 | 328)
    }

    /// Returns whether the call is `connect`, or a form of `accept`, `send` or `recv`.
    #[inline(always)]
    pub fn is_for_sockets(number: u64) -> bool {
        matches!(number, 42..=47 | 288 | 299 | 307)
    }

    /// Returns whether the call is `fsync`, `fdatasync`, `ftruncate`, `sync_file_range` or `fallocate`.
    #[inline(always)]
    pub fn is_flush(number: u64) -> bool {
        matches!(number, 74 | 75 | 77 | 277 | 285)
    }

    /// Returns whether the call opens, looks up, changes or flushes files.
    #[inline(always)]
    pub fn is_for_files(number: u64) -> bool {
        matches!(number, 2..=6 | 21 | 26 | 74..=78 | 82..=89 | 162 | 217 | 257..=269 | 277 | 285 | 306 | 316 | 326 | 332 | 437)
    }

    /// Returns whether the call is `mmap`, `mprotect`, `munmap`, `brk`, `mremap` or `madvise`.
    #[inline(always)]
    pub fn is_for_memory(number: u64) -> bool {
        matches!(number, 9..=12 | 25 | 28)
    }
}

#[cfg(test)]
mod tests {
    fn is_bulk_copy([first, second, third]: [u8; 3]) -> bool {
        super::is_bulk_copy(u32::from_le_bytes([first, second, third, 0]).into())
    }

    #[test]
    fn only_repeated_moves_and_stores_count() {
        let movsb = [0xf3, 0xa4, 0xc3];
        let stosq = [0xf3, 0x48, 0xab];
        let movsw = [0x66, 0xf3, 0xa5];
        assert!([movsb, stosq, movsw].into_iter().all(is_bulk_copy));

        let endbr64 = [0xf3, 0x0f, 0x1e];
        let pause = [0xf3, 0x90, 0xa4];
        let cmpsb = [0xf3, 0xa6, 0];
        assert!(![endbr64, pause, cmpsb, [0xa4; 3]].into_iter().any(is_bulk_copy));
    }
}
