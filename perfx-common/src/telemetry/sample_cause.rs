//! Works out what a running thread was doing when a CPU sample interrupted it.

use super::cause::Cause;
use crate::arch::{self, syscall};

/// Returns the cause of a sample, from the system call number and the processor flags with which the thread
/// last entered the kernel. `is_in_user_copy` says whether the sampled instruction is a bulk copy in user
/// mode, which sets the same processor flag as a page fault.
#[inline(always)]
pub fn cause(number: u64, processor_flags: u64, is_in_user_copy: impl FnOnce() -> bool) -> Cause {
    if syscall::is_for_memory(number)
        || number == syscall::NONE && arch::may_be_in_page_fault(processor_flags) && !is_in_user_copy()
    {
        Cause::Memory
    } else if syscall::is_transfer(number) || syscall::is_for_sockets(number) || syscall::is_for_files(number)
    {
        Cause::IoWork
    } else {
        Cause::Compute
    }
}
