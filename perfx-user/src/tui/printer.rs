//! Prints lines to stderr from a separate thread. It is used with `--prometheus` and `--otlp`, whose exports
//! must go on even if stderr blocks because nobody reads it.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use perfx_results::error::{Context, Result};
use perfx_results::model::Warning;

use crate::output::stderr;

const MAX_QUEUED_LINES: usize = 4_096;

pub struct BackgroundPrinter {
    lines: SyncSender<String>,
    thread: JoinHandle<()>,
    dropped: u64,
}

impl BackgroundPrinter {
    pub fn start() -> Result<Self> {
        let (lines, queued) = sync_channel::<String>(MAX_QUEUED_LINES);
        let print = move || queued.iter().for_each(|line| stderr::say(&line));
        let thread = std::thread::Builder::new().name("perfx-print".to_owned()).spawn(print);
        Ok(Self { lines, thread: thread.or_fail("start a thread")?, dropped: 0 })
    }

    /// Queues a line, or counts it as dropped if the queue is full.
    pub fn print(&mut self, line: String) {
        self.dropped += u64::from(self.lines.try_send(line).is_err());
    }

    /// Waits until the queued lines are printed. Returns a warning for the result if any line was
    /// dropped.
    pub fn finish(self) -> Option<Warning> {
        drop(self.lines);
        let _ = self.thread.join();
        (self.dropped > 0).then_some(Warning::StderrLinesDropped { lines: self.dropped })
    }
}
