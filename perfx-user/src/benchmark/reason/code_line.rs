//! Turns the frames of a worker into functions and lines.

use std::collections::HashMap;
use std::sync::Arc;

use perfx_common::telemetry::stack::StackFrame;

use crate::cpython::live::LiveFrame;
use crate::cpython::{Object, READS_PER_LOOKUP, Runtime, SourceMap};

const MAX_SOURCE_MAP_BYTES: usize = 16 << 20;
/// The worker's own code has this file name.
const WORKER_FILE: &str = "<perfx>";
/// Python 3.12 and 3.13 push frames with these file names for their own use.
const INTERPRETER_FILES: [&str; 2] = ["<shim>", "__init__"];

#[derive(Clone)]
pub struct CodeLine {
    pub code: Arc<SourceMap>,
    pub line: u32,
}

impl CodeLine {
    pub fn is_workers(&self) -> bool {
        self.code.file == WORKER_FILE
    }

    pub fn is_hidden(&self) -> bool {
        self.is_workers() || INTERPRETER_FILES.contains(&self.code.file.as_str())
    }

    pub fn is_timed_loop(&self) -> bool {
        self.is_workers() && self.code.name == "loop"
    }

    pub fn is_in_any(&self, files: &[&str]) -> bool {
        files.iter().any(|file| self.code.file.ends_with(file))
    }

    pub fn is_in_event_loop(&self) -> bool {
        self.is_in_any(&["/asyncio/base_events.py", "/asyncio/events.py"])
    }
}

/// Names the frames of one process, and reads each code object once.
#[derive(Default)]
pub struct SourceMaps {
    by_code: HashMap<(u64, u32), Arc<SourceMap>>,
    bytes: usize,
}

impl SourceMaps {
    pub fn line_of(&mut self, runtime: &Runtime, frame: &StackFrame) -> Option<CodeLine> {
        let key = (frame.code, frame.identity);
        if !self.by_code.contains_key(&key) {
            let code = runtime.heap(READS_PER_LOOKUP).source(Object(frame.code))?;
            self.bytes += code.size();
            if self.bytes > MAX_SOURCE_MAP_BYTES {
                *self = Self::default();
            }
            self.by_code.insert(key, Arc::new(code));
        }
        let code = Arc::clone(&self.by_code[&key]);
        Some(CodeLine { line: code.line(frame.instruction).unwrap_or(code.first_line), code })
    }

    /// Takes frames with the innermost first, and returns them with the outermost first.
    pub fn of_stack<'f>(
        &mut self,
        runtime: &Runtime,
        frames: impl DoubleEndedIterator<Item = &'f StackFrame>,
    ) -> Option<Vec<CodeLine>> {
        frames.rev().map(|frame| self.line_of(runtime, frame)).collect()
    }

    pub fn of_live_stack(&mut self, runtime: &Runtime, frames: &[LiveFrame]) -> Option<Vec<CodeLine>> {
        self.of_stack(runtime, frames.iter().map(|live| &live.frame))
    }
}
