//! The maps of traced processes. Each is keyed by [`perfx_common::process::key`].

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use perfx_common::process::{self, MAX_PROCESSES, ProcessStats, window};
use perfx_common::telemetry::InterpreterAddresses;

use super::config;
use crate::bpf::{self, entry};

/// The totals of each process. A process is traced if it has an entry here.
#[map]
static PROCESSES: HashMap<u64, ProcessStats> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// The current [`window`] of each process. Only user space writes this map.
#[map]
static GATES: HashMap<u64, u32> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// The interpreter of each process that runs Python.
#[map]
static INTERPRETER_ADDRESSES: HashMap<u64, InterpreterAddresses> =
    HashMap::with_max_entries(MAX_PROCESSES, 0);

/// The address of the [`perfx_common::hook::ThreadTable`] in each process that has the hook engine's helper.
#[map]
static HELPER_THREADS: HashMap<u64, u64> = HashMap::with_max_entries(MAX_PROCESSES, 0);

/// Returns the key of the running process and the id of the running thread, whether they are traced or not.
/// Returns `None` if their pid namespace is not one that user space has listed.
#[inline(always)]
pub fn identity() -> Option<(u64, u32)> {
    let namespaces = config::get()?.namespaces.iter().take_while(|namespace| namespace.inode != 0);
    namespaces.enumerate().find_map(|(index, namespace)| {
        bpf::ids_in(namespace).map(|(pid, thread)| (process::key(index, pid), thread))
    })
}

/// Starts tracing a process. This does nothing if user space has found the process first.
#[inline(always)]
pub fn add(process: u64) {
    let _ = PROCESSES.insert(process, ProcessStats::default(), BPF_NOEXIST.into());
}

/// Returns the totals of a process, or `None` if it is not traced.
#[inline(always)]
pub fn stats(process: u64) -> Option<&'static mut ProcessStats> {
    entry(PROCESSES.get_ptr_mut(process))
}

/// Adds the time since `since_ns` to what telemetry has cost the process.
#[inline(always)]
pub fn count_telemetry_time(stats: &mut ProcessStats, since_ns: u64) {
    bpf::add(&mut stats.telemetry_ns, bpf::now_ns() - since_ns);
}

/// Returns the number of the process's window, or `None` if its probes are disarmed.
#[inline(always)]
pub fn open_window(process: u64) -> Option<u32> {
    let window = entry(GATES.get_ptr_mut(process)).map_or(window::FIRST, |window| *window);
    if window == window::CLOSED { None } else { Some(window) }
}

#[inline(always)]
pub fn interpreter(process: u64) -> Option<&'static mut InterpreterAddresses> {
    entry(INTERPRETER_ADDRESSES.get_ptr_mut(process))
}

#[inline(always)]
pub fn helper_threads(process: u64) -> Option<u64> {
    entry(HELPER_THREADS.get_ptr_mut(process)).map(|address| *address)
}

/// Gives a forked child its parent's interpreter and helper, which lie at the same addresses.
#[inline(always)]
pub fn inherit_interpreter(child: u64, parent: u64) {
    if let Some(inherited) = interpreter(parent) {
        let _ = INTERPRETER_ADDRESSES.insert(child, inherited, BPF_NOEXIST.into());
    }
    if let Some(inherited) = helper_threads(parent) {
        let _ = HELPER_THREADS.insert(child, inherited, BPF_NOEXIST.into());
    }
}

#[inline(always)]
pub fn remove_interpreter(process: u64) {
    let _ = INTERPRETER_ADDRESSES.remove(process);
    let _ = HELPER_THREADS.remove(process);
}
