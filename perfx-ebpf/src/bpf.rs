//! Safe wrappers for the kernel's BPF helper functions, and for access to map values.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, bpf_pidns_info};
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::maps::PerfEventArray;
use aya_ebpf::programs::ProbeContext;
use perfx_common::process::PidNamespace;
use perfx_common::telemetry::marks::CounterValue;

/// Adds atomically to a count that other CPUs add to as well.
#[inline(always)]
pub fn add(count: &mut u64, amount: u64) {
    #[cfg(target_arch = "bpf")]
    // SAFETY: A reference is always valid and aligned.
    unsafe {
        use core::intrinsics::{AtomicOrdering, atomic_xadd};
        atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(count, amount);
    }
    #[cfg(not(target_arch = "bpf"))]
    {
        *count += amount;
    }
}

/// Turns the result of a map lookup into a reference.
#[inline(always)]
pub fn entry<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: The kernel keeps a map value alive while a program runs. Each value either has one writer at
    // a time (its CPU, its thread, or the holder of the GIL), or is changed only by `add`.
    found.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: The function takes no arguments.
    unsafe { helper::bpf_ktime_get_ns() }
}

/// Returns the address of the running task. The address can serve as a map key without any knowledge of the
/// kernel's layout.
#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: The function takes no arguments.
    unsafe { helper::bpf_get_current_task() }
}

/// Returns the ids of the running process and thread, if `namespace` is their own pid namespace.
#[inline(always)]
pub fn ids_in(namespace: &PidNamespace) -> Option<(u32, u32)> {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let size = size_of::<bpf_pidns_info>() as u32;
    // SAFETY: `ids` is writable for `size` bytes.
    let status =
        unsafe { helper::bpf_get_ns_current_pid_tgid(namespace.device, namespace.inode, &raw mut ids, size) };
    (status == 0).then_some((ids.tgid, ids.pid))
}

/// Returns the number that user space gave this uprobe. See [`perfx_common::cookie`].
#[inline(always)]
pub fn cookie(context: &ProbeContext) -> u64 {
    // SAFETY: The context is the one that the kernel passed to this program.
    unsafe { helper::bpf_get_attach_cookie(context.as_ptr()) }
}

/// Returns the id of the running process in the initial pid namespace.
#[inline(always)]
pub fn current_tgid() -> u32 {
    // SAFETY: The function takes no arguments.
    (unsafe { helper::bpf_get_current_pid_tgid() } >> 32) as u32
}

/// Returns the address of the registers that the running thread had when it last entered the kernel.
#[inline(always)]
pub fn saved_registers() -> u64 {
    // SAFETY: The inner function returns the kind of pointer that the outer one takes.
    unsafe { helper::bpf_task_pt_regs(helper::bpf_get_current_task_btf()) }.cast_unsigned()
}

/// Reads the current CPU's counter in `map`. A failed read leaves zeros in `count`.
#[inline(always)]
pub fn read_counter(map: &PerfEventArray<()>, count: &mut CounterValue) {
    let map = core::ptr::from_ref(map).cast_mut().cast();
    let size = size_of::<CounterValue>() as u32;
    // SAFETY: The loader turns a map's address into the map, and `count` has the layout that the function
    // writes.
    unsafe { helper::bpf_perf_event_read_value(map, BPF_F_CURRENT_CPU, (&raw mut *count).cast(), size) };
}

/// Reads a value from memory again, even if the compiler thinks that it knows the value.
///
/// This is needed where another program may have changed the value. The read also makes the verifier forget
/// how the value was computed, so that the verifier can merge the paths that lead here.
#[inline(always)]
pub fn reread<T: Copy>(value: &T) -> T {
    // SAFETY: A reference is always valid and aligned.
    unsafe { core::ptr::from_ref(value).read_volatile() }
}
