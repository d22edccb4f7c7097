//! Safe forms of the kernel helpers and map accesses that the programs use.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, bpf_pidns_info};
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::maps::PerfEventArray;
use aya_ebpf::programs::{PerfEventContext, ProbeContext};
use perfx_common::process::Namespace;
use perfx_common::python::Memory;
use perfx_common::telemetry::marks::Count;
use perfx_common::watch::Registers;

/// Adds to a count that other CPUs add to as well.
#[inline(always)]
pub fn add(count: &mut u64, amount: u64) {
    #[cfg(target_arch = "bpf")]
    // SAFETY: a reference is valid and aligned.
    unsafe {
        use core::intrinsics::{AtomicOrdering, atomic_xadd};
        atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(count, amount);
    }
    #[cfg(not(target_arch = "bpf"))]
    {
        *count += amount;
    }
}

/// Borrows a value that a map lookup found.
#[inline(always)]
pub fn entry<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps a map value alive while a program runs. Each value has one
    // writer at a time (its CPU, its thread, or the holder of the GIL), or is changed by `add`.
    found.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no arguments.
    unsafe { helper::bpf_ktime_get_ns() }
}

/// The address of the running task. As a key, it needs no knowledge of the kernel's layout.
#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper has no arguments.
    unsafe { helper::bpf_get_current_task() }
}

/// The running process's and thread's ids, if `namespace` is its own.
#[inline(always)]
pub fn ids_in(namespace: &Namespace) -> Option<(u32, u32)> {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let size = size_of::<bpf_pidns_info>() as u32;
    // SAFETY: `ids` is writable for `size` bytes.
    let status =
        unsafe { helper::bpf_get_ns_current_pid_tgid(namespace.device, namespace.inode, &raw mut ids, size) };
    (status == 0).then_some((ids.tgid, ids.pid))
}

#[inline(always)]
pub fn cookie(context: &ProbeContext) -> u64 {
    // SAFETY: the context is the program's own.
    unsafe { helper::bpf_get_attach_cookie(context.as_ptr()) }
}

/// The running process, as the first pid namespace numbers it.
#[inline(always)]
pub fn current_group() -> u32 {
    // SAFETY: the helper has no arguments.
    (unsafe { helper::bpf_get_current_pid_tgid() } >> 32) as u32
}

#[inline(always)]
pub fn saved_registers() -> u64 {
    // SAFETY: the one helper gives what the other takes.
    unsafe { helper::bpf_task_pt_regs(helper::bpf_get_current_task_btf()) }.cast_unsigned()
}

#[inline(always)]
pub fn read_counter(map: &PerfEventArray<()>, count: &mut Count) {
    let (map, size) = (core::ptr::from_ref(map).cast_mut().cast(), size_of::<Count>() as u32);
    // SAFETY: a map's address stands for it, and `count` has the layout that the helper writes.
    unsafe { helper::bpf_perf_event_read_value(map, BPF_F_CURRENT_CPU, (&raw mut *count).cast(), size) };
}

/// Reads a value that may have changed behind the compiler's back. The verifier forgets how it
/// came about, too, and so need not follow each way there any further.
#[inline(always)]
pub fn reread<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid and aligned.
    unsafe { core::ptr::from_ref(value).read_volatile() }
}

macro_rules! memory {
    ($name:ident, $read:ident) => {
        pub struct $name;

        impl Memory for $name {
            #[inline(always)]
            fn number(&self, address: u64, bytes: u32) -> Option<u64> {
                let mut value = [0];
                self.copy(address, &mut value, bytes).then_some(value[0])
            }

            #[inline(always)]
            fn copy<const WORDS: usize>(&self, address: u64, words: &mut [u64; WORDS], bytes: u32) -> bool {
                let bytes = bytes.min(8 * WORDS as u32);
                // SAFETY: no more is written than `words` holds; the helper survives a bad source.
                unsafe { helper::$read(words.as_mut_ptr().cast(), bytes, address as *const _) == 0 }
            }
        }
    };
}
memory!(UserMemory, bpf_probe_read_user);
memory!(KernelMemory, bpf_probe_read_kernel);

/// Places in x86-64's `pt_regs`, with which the context of a uprobe or a perf event begins.
pub mod register {
    pub const R9: usize = 8;
    pub const R8: usize = 9;
    pub const RAX: usize = 10;
    pub const RCX: usize = 11;
    pub const RDX: usize = 12;
    pub const RSI: usize = 13;
    pub const RDI: usize = 14;
    pub const RIP: usize = 16;
    pub const RSP: usize = 19;
    /// After the registers and the sample period.
    pub const WATCHED_ADDRESS: usize = 22;
}

#[inline(always)]
pub fn context_word<const INDEX: usize>(context: &impl EbpfContext) -> u64 {
    // SAFETY: the verifier checks the offset. It allows only constant ones, which a
    // volatile read keeps from being merged into a loop.
    unsafe { context.as_ptr().cast::<u64>().add(INDEX).read_volatile() }
}

/// A hash of the six registers that are the same at a function's entry and at its exit.
#[inline(always)]
pub fn mix_preserved_registers(context: &ProbeContext) -> u64 {
    macro_rules! mix {
        ($($index:literal)*) => { 0 $(^ context_word::<$index>(context).rotate_left(10 * $index))* };
    }
    mix!(0 1 2 3 4 5)
}

#[inline(always)]
pub fn copy_registers(context: &PerfEventContext, registers: &mut Registers) {
    macro_rules! copy {
        ($($index:literal)*) => { $(registers[$index] = context_word::<$index>(context);)* };
    }
    copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14);
}
