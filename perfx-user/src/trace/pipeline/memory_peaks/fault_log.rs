//! Keeps the latest sampled faults of all processes, in the order of their times.

use std::collections::VecDeque;

use perfx_common::page_faults::Growth;

use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::records::parse_stack;
use crate::trace::pipeline::symbolize::{Interpreter, SiteId, Symbolizer, ViewId};

/// This many faults take 1 MB, and stand for about 70 GB of growth.
const MAX_FAULTS: usize = 16_384;
const IMPORT_FILE_PREFIX: &str = "<frozen importlib.";

/// A sampled fault at which its process had grown.
pub struct Fault {
    pub at_ns: u64,
    pub process: ProcessKey,
    pub thread: u32,
    pub call_stack: u32,
    pub growth: Growth,
    /// The line that is to blame. There is none under an import or a compiler, which grow a process only once.
    pub site: SiteId,
    pub view: Option<ViewId>,
}

impl Fault {
    /// Returns `None` if the record is too short.
    pub fn parse(bytes: &[u8], symbolizer: &mut Symbolizer) -> Option<Self> {
        let (sample, frames) = parse_stack(bytes)?;
        let head = sample.header;
        let interpreter = Interpreter::of(&head);
        let stack = symbolizer.resolve(interpreter, frames);
        let mut codes = frames.iter().filter_map(|frame| symbolizer.code(interpreter, frame));
        let is_importing = codes.any(|code| code.place.file.starts_with(IMPORT_FILE_PREFIX));
        Some(Self {
            at_ns: head.at_ns,
            process: ProcessKey(head.process),
            thread: head.thread,
            call_stack: head.call_stack,
            growth: Growth::from_subject(sample.subject),
            site: if is_importing || stack.compiler.is_some() { SiteId::default() } else { stack.site },
            view: stack.view,
        })
    }
}

#[derive(Default)]
pub struct FaultLog(VecDeque<Fault>);

impl FaultLog {
    /// Adds a fault. The replay hands them over thread by thread, so it may belong before others.
    pub fn add(&mut self, fault: Fault) {
        if self.0.len() >= MAX_FAULTS {
            self.0.pop_front();
        }
        self.0.insert(self.0.partition_point(|known| known.at_ns <= fault.at_ns), fault);
    }

    /// Returns the faults of all of a process's threads between two times.
    pub fn between(&self, process: ProcessKey, start_ns: u64, end_ns: u64) -> Vec<&Fault> {
        let later = self.0.range(self.0.partition_point(|fault| fault.at_ns < start_ns)..);
        later.take_while(|fault| fault.at_ns <= end_ns).filter(|fault| fault.process == process).collect()
    }
}
