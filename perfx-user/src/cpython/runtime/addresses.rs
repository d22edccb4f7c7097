//! Tells the eBPF programs where an interpreter keeps its threads, its GIL and its garbage collector.

use perfx_common::python::ReadMemory as _;
use perfx_common::telemetry::InterpreterAddresses;
use perfx_common::telemetry::gc::GcState;

use super::{READS_PER_LOOKUP, Runtime};
use crate::cpython::layout::Layout;
use crate::process::Memory;

impl Runtime {
    /// Returns the addresses of the main interpreter, or `None` if it cannot be read.
    pub fn addresses(&self) -> Option<InterpreterAddresses> {
        let layout = &self.layout;
        let memory = Memory::new(self.pid, READS_PER_LOOKUP);
        let interpreter = self.main_interpreter()?.address;
        let gil = self.gil_address(&memory, interpreter)?;
        Some(InterpreterAddresses {
            threads: at(interpreter, layout.interpreter.threads),
            gil_start: gil,
            gil_end: at(gil, layout.gil.size),
            last_holder: at(gil, layout.gil.last_holder),
            gc: if layout.is_free_threaded {
                GcState::default()
            } else {
                collector_addresses(&memory, layout, interpreter)?
            },
            version: self.version.number(),
            ..layout.addresses()
        })
    }
}

fn collector_addresses(memory: &Memory, layout: &Layout, interpreter: u64) -> Option<GcState> {
    let fields = &layout.collector;
    let records = match fields.records {
        Some(offset) => memory.word(interpreter, offset)?,
        None => interpreter,
    };
    let mut collector = GcState {
        collecting: at(interpreter, fields.collecting),
        counts: [fields.young, fields.middle, fields.old].map(|offset| at(records, offset)),
        indices: [fields.young_index, fields.middle_index, fields.old_index]
            .map(|offset| at(records, offset)),
        record_size: fields.record_size.into(),
        ..GcState::default()
    };
    // The collections that have happened so far belong to no traced call, so they are marked as already
    // charged.
    collector.claimed = collector.read_counts(memory)?;
    Some(collector)
}

fn at(base: u64, offset: u32) -> u64 {
    base.wrapping_add(offset.into())
}
