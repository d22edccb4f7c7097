//! Tells the kernel programs where an interpreter keeps its threads, its GIL and its collector.

use perfx_common::python::Memory as _;
use perfx_common::telemetry::Landmarks;
use perfx_common::telemetry::collector::Collector;

use super::layout::Layout;
use super::{READS_PER_LOOKUP, Runtime};
use crate::process::Memory;

impl Layout {
    /// The part that is the same in every process.
    pub fn landmarks(&self) -> Landmarks {
        let frame = &self.frame;
        Landmarks {
            thread_next: self.thread.next,
            thread_pthread: self.thread.pthread,
            code_file: self.code.file,
            code_line_table: self.code.line_table,
            object_length: self.object.length,
            string_data: self.string.ascii_data,
            bytes_data: self.object.bytes_data,
            frame_bytes: (frame.previous.max(frame.code).max(frame.instruction) + 1).next_multiple_of(8),
            offsets: self.offsets(),
            ..Landmarks::default()
        }
    }
}

impl Runtime {
    pub fn landmarks(&self) -> Option<Landmarks> {
        let (layout, memory) = (&self.layout, Memory::new(self.pid, READS_PER_LOOKUP));
        let interpreter = self.main_interpreter()?.address;
        let gil = match layout.interpreter.gil {
            Some(offset) => memory.word(interpreter, offset)?,
            None => at(self.address, layout.gil.in_runtime?),
        };
        Some(Landmarks {
            threads: at(interpreter, layout.interpreter.threads),
            gil_start: gil,
            gil_end: at(gil, layout.gil.size),
            last_holder: at(gil, layout.gil.last_holder),
            collector: if layout.is_free_threaded {
                Collector::default()
            } else {
                collector(&memory, layout, interpreter)?
            },
            version: self.version.number(),
            ..layout.landmarks()
        })
    }
}

fn collector(memory: &Memory, layout: &Layout, interpreter: u64) -> Option<Collector> {
    let fields = &layout.collector;
    let records = fields.records.map_or(Some(interpreter), |offset| memory.word(interpreter, offset))?;
    let mut collector = Collector {
        collecting: at(interpreter, fields.collecting),
        counts: [fields.young, fields.middle, fields.old].map(|offset| at(records, offset)),
        indices: [fields.young_index, fields.middle_index, fields.old_index]
            .map(|offset| at(records, offset)),
        record_size: fields.record_size.into(),
        ..Collector::default()
    };
    collector.claimed = collector.read_counts(memory)?;
    Some(collector)
}

fn at(base: u64, offset: u32) -> u64 {
    base.wrapping_add(offset.into())
}
