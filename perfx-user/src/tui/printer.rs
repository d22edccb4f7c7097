//! Prints lines from a thread of its own, so that a stderr which nobody reads stalls no export.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use perfx_results::error::{Context, Result};
use perfx_results::text::count;

use crate::sys::stderr;

const BACKLOG: usize = 4_096;

pub struct Printer {
    lines: SyncSender<String>,
    thread: JoinHandle<()>,
    dropped: u64,
}

impl Printer {
    pub fn start() -> Result<Self> {
        let (lines, waiting) = sync_channel::<String>(BACKLOG);
        let print = move || waiting.iter().for_each(|line| stderr::say(&line));
        let thread = std::thread::Builder::new().name("perfx-print".to_owned()).spawn(print);
        Ok(Self { lines, thread: thread.or_fail("start a thread")?, dropped: 0 })
    }

    pub fn say(&mut self, line: String) {
        self.dropped += u64::from(self.lines.try_send(line).is_err());
    }

    /// Waits for the backlog. Returns a warning for the result.
    pub fn finish(self) -> Option<String> {
        drop(self.lines);
        let _ = self.thread.join();
        (self.dropped > 0).then(|| {
            format!("stderr was read too slowly for {}; the counts are whole", count(self.dropped, "line"))
        })
    }
}
