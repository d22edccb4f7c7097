//! Checks which modules a process has imported and what some of their globals hold, so that perfx can tell
//! which libraries the process uses.

use super::runtime::{READS_PER_LOOKUP, Runtime};

pub fn is_imported(runtime: &Runtime, module: &str) -> bool {
    is_any_imported(runtime, &[module])
}

/// Returns whether any interpreter of the process has imported any of the `modules`.
pub fn is_any_imported(runtime: &Runtime, modules: &[&str]) -> bool {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let interpreters = runtime.interpreters(&heap);
    let mut tables = interpreters.iter().filter_map(|interpreter| heap.dict_entries(interpreter.modules));
    tables.any(|imported| heap.find_keys(&imported, modules).next().is_some())
}

/// Returns those of the `modules` that any interpreter of the process has imported. It reads each
/// `sys.modules` once.
pub fn imported_among<'a>(runtime: &Runtime, modules: &[&'a str]) -> Vec<&'a str> {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let mut imported = Vec::new();
    for interpreter in runtime.interpreters(&heap) {
        let entries = heap.dict_entries(interpreter.modules).unwrap_or_default();
        imported.extend(entries.iter().filter_map(|&(key, _)| heap.match_key(key, modules)));
    }
    imported
}

/// Returns whether the imported module of this name has a `__getattr__`, which can export further names.
pub fn is_lazy(runtime: &Runtime, module: &str) -> bool {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let module = runtime.main_interpreter().and_then(|main| heap.dict_item(main.modules, module));
    module.is_some_and(|module| heap.lazy_getter(module).is_some())
}

/// Returns whether a module's dictionary called `name` holds anything. Returns `None` if there is no such
/// dictionary.
pub fn has_entries(runtime: &Runtime, module: &str, name: &str) -> Option<bool> {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let module = heap.dict_item(runtime.main_interpreter()?.modules, module)?;
    Some(!heap.dict_entries(heap.own_attribute(module, name)?)?.is_empty())
}

/// Returns whether anything has been added to the set called `name` in any of these modules.
pub fn has_used_set(runtime: &Runtime, modules: &[&str], name: &str) -> bool {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let imported =
        runtime.main_interpreter().and_then(|main| heap.dict_entries(main.modules)).unwrap_or_default();
    let mut sets = heap.find_keys(&imported, modules).filter_map(|module| heap.own_attribute(module, name));
    sets.any(|set| heap.is_used_set(set))
}
