//! Estimates the CPU time of a process's descendants, which need not be traced or run Python.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use perfx_common::process::MAX_PROCESSES;

use super::task::Task;
use crate::kernel::{self, entry};

/// For each process in which a call has blocked: one more than the number of CPU samples that have
/// found a descendant of it. The key is its id in the first pid namespace.
#[map]
static CHILD_SAMPLES: LruHashMap<u32, u64> = LruHashMap::with_max_entries(4 * MAX_PROCESSES, 0);

/// Counts a sample of the running task for each process above it.
#[inline(always)]
pub fn count_sample(task: &Task) {
    for group in task.ancestors() {
        if let Some(samples) = entry(CHILD_SAMPLES.get_ptr_mut(group)) {
            kernel::add(samples, 1);
        }
    }
}

/// A running total, which is never zero.
#[inline(always)]
pub fn samples(group: u32) -> u64 {
    if let Some(samples) = entry(CHILD_SAMPLES.get_ptr_mut(group)) {
        return *samples;
    }
    let _ = CHILD_SAMPLES.insert(group, 1, BPF_NOEXIST.into());
    1
}
