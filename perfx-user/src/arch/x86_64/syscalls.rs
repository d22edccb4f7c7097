//! The system calls that perfx must recognise in another process.

/// `AUDIT_ARCH_X86_64`, which a seccomp filter sees as the architecture of a call.
pub const SECCOMP_ARCH: u32 = 0xc000_003e;
/// The system call that a return probe makes, from Linux 6.11.
pub const SYS_URETPROBE: u32 = 335;

/// The system calls in which a thread waits for I/O, a timer, a child or a signal. Such a thread holds none
/// of libc's locks, so the hook engine can safely send it to the trampoline.
#[rustfmt::skip]
pub const BLOCKING_SYSCALLS: [i64; 22] = [
    libc::SYS_read, libc::SYS_readv, libc::SYS_recvfrom, libc::SYS_recvmsg, libc::SYS_accept, libc::SYS_accept4,
    libc::SYS_write, libc::SYS_sendto, libc::SYS_poll, libc::SYS_ppoll, libc::SYS_select, libc::SYS_pselect6,
    libc::SYS_epoll_wait, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2, libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep, libc::SYS_wait4, libc::SYS_waitid, libc::SYS_pause, libc::SYS_rt_sigtimedwait,
    libc::SYS_restart_syscall,
];

macro_rules! with_names {
    ($($constant:ident)*) => { [$((libc::$constant, stringify!($constant).split_at("SYS_".len()).1)),*] };
}

/// The number and the name of each system call that the hook engine causes a target to make. The calls start
/// a thread, load a library or read a script, or are made by the helper itself.
pub const HELPER_SYSCALLS: [(i64, &str); 25] = with_names!(
    SYS_clone SYS_clone3 SYS_exit SYS_futex SYS_set_robust_list SYS_rseq SYS_rt_sigprocmask SYS_rt_sigaction
    SYS_mmap SYS_munmap SYS_mprotect SYS_madvise SYS_brk SYS_openat SYS_read SYS_pread64 SYS_fstat
    SYS_newfstatat SYS_lseek SYS_close SYS_getpid SYS_gettid SYS_clock_nanosleep SYS_sched_getaffinity SYS_prlimit64
);
