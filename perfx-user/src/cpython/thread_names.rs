//! Reads the names that the `threading` module has for a process's threads.

use std::collections::HashMap;

use perfx_common::python::ReadMemory as _;

use super::runtime::{READS_PER_LOOKUP, Runtime};
use super::stacks;

/// Returns the name of each thread that has one, by the address of its `PyThreadState`.
pub fn read(runtime: &Runtime) -> HashMap<u64, String> {
    let heap = runtime.cached_heap(READS_PER_LOOKUP);
    let active_threads = runtime.interpreters(&heap).into_iter().filter_map(|interpreter| {
        let threading = heap.dict_item(interpreter.modules, "threading")?;
        heap.dict_entries(heap.own_attribute(threading, "_active")?)
    });
    // The module keeps its threads by what `pthread_self` returns in them.
    let mut by_pthread = HashMap::new();
    for (key, thread) in active_threads.flatten() {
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
