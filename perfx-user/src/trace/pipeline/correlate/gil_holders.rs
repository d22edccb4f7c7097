//! Remembers the latest CPU samples of the threads that held a GIL while a traced call waited for it.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::symbolize::BlockerId;

const MAX_SAMPLES: usize = 4_096;

pub struct HolderSample {
    pub process: ProcessKey,
    pub thread: u32,
    pub at_ns: u64,
    pub holder: BlockerId,
}

#[derive(Default)]
pub struct GilHolders(VecDeque<HolderSample>);

impl GilHolders {
    pub fn add(&mut self, sample: HolderSample) {
        if self.0.len() >= MAX_SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back(sample);
    }

    /// Returns the holder at the last sample during a wait of `thread`.
    pub fn during(&self, process: ProcessKey, thread: u32, wait: RangeInclusive<u64>) -> BlockerId {
        let end = self.0.partition_point(|sample| sample.at_ns <= *wait.end());
        let mut inside = self.0.range(..end).rev().take_while(|sample| sample.at_ns >= *wait.start());
        let found = inside.find(|sample| sample.process == process && sample.thread != thread);
        found.map(|sample| sample.holder).unwrap_or_default()
    }
}
