//! Counts the tools, such as debuggers and profilers, that have set callbacks in the interpreter. While a
//! callback runs, `sys.monitoring` reports no events, so the `hook` engine misses the calls that the callback
//! makes.

use perfx_common::python::ReadMemory as _;

use super::Runtime;

/// There are six tool ids for `sys.monitoring`, and one each for `sys.setprofile` and `sys.settrace`.
const TOOLS: usize = 8;

impl Runtime {
    /// Returns how many tools have callbacks in the main interpreter, or `None` before 3.12. All audit hooks
    /// together count as one tool. A profile or trace function still counts after it has been removed.
    pub fn tools_with_callbacks(&self) -> Option<usize> {
        let layout = self.layout.callbacks.as_ref()?;
        let main = self.main_interpreter()?;
        let heap = self.heap(4);
        let events = layout.events as usize;
        let table: Vec<u64> =
            heap.memory.array(main.address.wrapping_add(layout.table.into()), TOOLS * events)?;
        let tools = table.chunks(events).filter(|row| row.iter().any(|&callback| callback != 0)).count();
        Some(tools + usize::from(heap.memory.word(main.address, layout.audit_hooks)? != 0))
    }
}
