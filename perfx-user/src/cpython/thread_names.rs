//! Reads the names that the `threading` module has for a process's threads.

use std::collections::HashMap;

use perfx_common::python::ReadMemory as _;

use super::objects::{Heap, Object};
use super::runtime::{READS_PER_LOOKUP, Runtime};
use super::stacks;

/// Lists the entries of `threading._active` in every interpreter.
fn active_threads(heap: &Heap, runtime: &Runtime) -> Vec<(Object, Object)> {
    let of_each = runtime.interpreters(heap).into_iter().filter_map(|interpreter| {
        let threading = heap.dict_item(interpreter.modules, "threading")?;
        heap.dict_entries(heap.own_attribute(threading, "_active")?)
    });
    of_each.flatten().collect()
}

/// Returns the name of each thread that has one, by its id in the process's own pid namespace.
pub fn by_id(runtime: &Runtime) -> HashMap<u32, String> {
    let heap = runtime.cached_heap(READS_PER_LOOKUP);
    let named = |(_, thread)| {
        let id = heap.integer(heap.own_attribute(thread, "_native_id")?)?;
        Some((id as u32, heap.own_string(thread, "_name")?))
    };
    active_threads(&heap, runtime).into_iter().filter_map(named).collect()
}

/// Returns the name of each thread that has one, by the address of its `PyThreadState`.
pub fn read(runtime: &Runtime) -> HashMap<u64, String> {
    let heap = runtime.cached_heap(READS_PER_LOOKUP);
    // The module keeps its threads by what `pthread_self` returns in them.
    let mut by_pthread = HashMap::new();
    for (key, thread) in active_threads(&heap, runtime) {
        if let Some(pthread) = heap.integer(key) {
            by_pthread.insert(pthread.cast_unsigned(), thread);
        }
    }
    let name_of = |state| {
        let thread = by_pthread.get(&heap.memory.word(state, runtime.layout.thread.pthread)?)?;
        Some((state, heap.own_string(*thread, "_name")?))
    };
    stacks::thread_states(&heap, runtime).filter_map(name_of).collect()
}
