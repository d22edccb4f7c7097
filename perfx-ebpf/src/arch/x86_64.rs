//! The registers and the calling convention of x86-64.
//!
//! The context of a uprobe or a perf event begins with the kernel's `pt_regs`. The same structure holds the
//! registers that are saved whenever a thread enters the kernel.

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::{PerfEventContext, ProbeContext};
use perfx_common::arch::Registers;
use perfx_common::python::ReadMemory;

use crate::memory::UserMemory;

// These are indices of words in `pt_regs`.
const R10: usize = 7;
const R9: usize = 8;
const R8: usize = 9;
const RAX: usize = 10;
const RCX: usize = 11;
const RDX: usize = 12;
const RSI: usize = 13;
const RDI: usize = 14;
const ORIG_RAX: usize = 15;
const RIP: usize = 16;
const RFLAGS: usize = 18;
const RSP: usize = 19;
/// The index of `addr` in a perf event's context, where it follows the registers and the sample period.
const WATCHED_ADDRESS: usize = 22;
/// The registers that hold a function's integer arguments.
const ARGUMENTS: [usize; 6] = [RDI, RSI, RDX, RCX, R8, R9];

// These are byte offsets in the `pt_regs` that is saved when a thread enters the kernel.
pub const SAVED_SYSCALL: u32 = offset(ORIG_RAX);
pub const SAVED_SYSCALL_ARGUMENTS: [u32; 5] =
    [offset(RDI), offset(RSI), offset(RDX), offset(R10), offset(R8)];
pub const SAVED_INSTRUCTION_POINTER: u32 = offset(RIP);
pub const SAVED_FLAGS: u32 = offset(RFLAGS);

const fn offset(register: usize) -> u32 {
    8 * register as u32
}

/// Reads a word of a program's context. `index` must be a constant once this is inlined.
#[inline(always)]
fn context_word(context: &impl EbpfContext, index: usize) -> u64 {
    // SAFETY: The verifier checks the offset. It allows only constant offsets, and a volatile read keeps
    // the compiler from merging several of them into a loop.
    unsafe { context.as_ptr().cast::<u64>().add(index).read_volatile() }
}

/// Returns an integer argument of the probed function, at its entry. The first has the index zero.
#[inline(always)]
pub fn argument<const INDEX: usize>(context: &ProbeContext) -> u64 {
    context_word(context, const { ARGUMENTS[INDEX] })
}

#[inline(always)]
pub fn return_value(context: &ProbeContext) -> u64 {
    context_word(context, RAX)
}

#[inline(always)]
pub fn stack_pointer(context: &ProbeContext) -> u64 {
    context_word(context, RSP)
}

#[inline(always)]
pub fn instruction_pointer(context: &PerfEventContext) -> u64 {
    context_word(context, RIP)
}

/// Returns the address of the watchpoint that was hit.
#[inline(always)]
pub fn watched_address(context: &PerfEventContext) -> u64 {
    context_word(context, WATCHED_ADDRESS)
}

/// Returns the return address of a function that is being entered with this stack pointer.
#[inline(always)]
pub fn return_address(stack_pointer: u64) -> Option<u64> {
    UserMemory.word(stack_pointer, 0)
}

/// Returns the stack pointer at the entry of a function, given the one just after it has returned.
#[inline(always)]
pub fn stack_pointer_at_entry(after_return: u64) -> u64 {
    after_return.wrapping_sub(8)
}

/// Returns a hash of the six callee-saved registers, which are the same at a function's entry and at its
/// exit.
#[inline(always)]
pub fn hash_callee_saved_registers(context: &ProbeContext) -> u64 {
    macro_rules! hash {
        ($($index:literal)*) => { 0 $(^ context_word(context, $index).rotate_left(10 * $index))* };
    }
    hash!(0 1 2 3 4 5)
}

#[inline(always)]
pub fn copy_registers(context: &PerfEventContext, registers: &mut Registers) {
    macro_rules! copy {
        ($($index:literal)*) => { $(registers[$index] = context_word(context, $index);)* };
    }
    copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14);
}
