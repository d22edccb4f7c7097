//! Finds the callbacks that other tools have set. While one runs, `sys.monitoring` reports nothing.

use perfx_common::python::Memory as _;

use super::Runtime;

/// Six for `sys.monitoring`, and one each for `sys.setprofile` and `sys.settrace`.
const TOOLS: usize = 8;

impl Runtime {
    /// How many tools have callbacks in the main interpreter, with all audit hooks as one. A profile
    /// or trace function counts even after it is removed. `None` before 3.12.
    pub fn tools_with_callbacks(&self) -> Option<usize> {
        let (layout, main, heap) = (self.layout.callbacks.as_ref()?, self.main_interpreter()?, self.heap(4));
        let events = layout.events as usize;
        let table: Vec<u64> =
            heap.memory.array(main.address.wrapping_add(layout.table.into()), TOOLS * events)?;
        let tools = table.chunks(events).filter(|row| row.iter().any(|&callback| callback != 0)).count();
        Some(tools + usize::from(heap.memory.word(main.address, layout.audit_hooks)? != 0))
    }
}
