//! Remembers which threads run an event loop, and when each loop last slept.

use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::fast_map::FastMap;

/// The table starts again when it has this many threads.
const MAX_LOOPS: usize = 16_384;

#[derive(Default)]
pub struct EventLoops(FastMap<(ProcessKey, u32), u64>);

impl EventLoops {
    /// Notes that a thread runs an event loop, which slept until `woke_ns`. That is zero if it has not slept.
    pub fn add(&mut self, process: ProcessKey, thread: u32, woke_ns: u64) {
        if self.0.len() >= MAX_LOOPS {
            self.0.clear();
        }
        let latest_ns = self.0.entry((process, thread)).or_default();
        *latest_ns = woke_ns.max(*latest_ns);
    }

    /// Returns `None` if the thread is not known to run an event loop.
    pub fn woke_ns(&self, process: ProcessKey, thread: u32) -> Option<u64> {
        self.0.get(&(process, thread)).copied()
    }
}
