//! Estimates the CPU time of a process's descendants from CPU samples. The descendants need not be traced,
//! or run Python.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use perfx_common::process::MAX_PROCESSES;

use crate::bpf::{self, entry};
use crate::task::Task;

/// For each process, the number of CPU samples that have found one of its descendants, plus one so that
/// zero can mean "not counted". A process gets an entry once a traced call has blocked in it. The key is
/// the process's id in the initial pid namespace.
#[map]
static CHILD_SAMPLES: LruHashMap<u32, u64> = LruHashMap::with_max_entries(4 * MAX_PROCESSES, 0);

/// Counts a sample of the running task for each of its ancestors that has an entry.
#[inline(always)]
pub fn count_sample(task: &Task) {
    for tgid in task.ancestors() {
        if let Some(samples) = entry(CHILD_SAMPLES.get_ptr_mut(tgid)) {
            bpf::add(samples, 1);
        }
    }
}

/// Returns the running total for a process, and starts counting for it if need be. The total is never zero.
#[inline(always)]
pub fn samples(tgid: u32) -> u64 {
    if let Some(samples) = entry(CHILD_SAMPLES.get_ptr_mut(tgid)) {
        return *samples;
    }
    let _ = CHILD_SAMPLES.insert(tgid, 1, BPF_NOEXIST.into());
    1
}
