//! Safe forms of the kernel helpers and map accesses that the programs use.

use aya_ebpf::bindings::bpf_pidns_info;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::programs::PerfEventContext;
use perfx_common::Subject;
use perfx_common::watch::Memory;
use perfx_common::watch::heap_frames::Registers;

/// Borrows a value that a map lookup found.
#[inline(always)]
pub fn entry<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps a map value alive while a program runs. Each value has one
    // writer at a time: its CPU, its thread, or the holder of the target's GIL.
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

/// The running thread's id, if it belongs to `subject`.
#[inline(always)]
pub fn thread_of(subject: &Subject) -> Option<u32> {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let size = size_of::<bpf_pidns_info>() as u32;
    // SAFETY: `ids` is writable for `size` bytes.
    let status = unsafe {
        helper::bpf_get_ns_current_pid_tgid(
            subject.namespace_device,
            subject.namespace_inode,
            &raw mut ids,
            size,
        )
    };
    (status == 0 && u64::from(ids.tgid) == subject.pid).then_some(ids.pid)
}

pub struct UserMemory;

impl Memory for UserMemory {
    #[inline(always)]
    fn number(&self, address: u64, bytes: u32) -> Option<u64> {
        let mut value = 0_u64;
        // SAFETY: at most eight bytes are written to `value`; the helper survives a bad source.
        let status = unsafe {
            helper::bpf_probe_read_user((&raw mut value).cast(), bytes.min(8), address as *const _)
        };
        (status == 0).then_some(value)
    }
}

pub struct KernelMemory;

impl Memory for KernelMemory {
    #[inline(always)]
    fn number(&self, address: u64, bytes: u32) -> Option<u64> {
        let mut value = 0_u64;
        // SAFETY: at most eight bytes are written to `value`; the helper survives a bad source.
        let status = unsafe {
            helper::bpf_probe_read_kernel((&raw mut value).cast(), bytes.min(8), address as *const _)
        };
        (status == 0).then_some(value)
    }
}

/// Word `INDEX` of x86-64's `bpf_perf_event_data`: `pt_regs`, the period, the address.
#[inline(always)]
fn context_word<const INDEX: usize>(context: &PerfEventContext) -> u64 {
    // SAFETY: the verifier checks the offset. It allows only constant ones, which a
    // volatile read keeps from being merged into a loop.
    unsafe { context.ctx.cast::<u64>().add(INDEX).read_volatile() }
}

#[inline(always)]
pub fn instruction_pointer(context: &PerfEventContext) -> u64 {
    context_word::<16>(context)
}

#[inline(always)]
pub fn watched_address(context: &PerfEventContext) -> u64 {
    context_word::<22>(context)
}

#[inline(always)]
pub fn copy_registers(context: &PerfEventContext, registers: &mut Registers) {
    macro_rules! copy {
        ($($index:literal)*) => { $(registers[$index] = context_word::<$index>(context);)* };
    }
    copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14);
}
