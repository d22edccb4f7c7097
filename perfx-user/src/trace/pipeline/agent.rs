//! The task that empties the ring buffer.

use std::sync::Arc;
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use tokio::sync::{Notify, mpsc};
use tokio::time::MissedTickBehavior;

use super::{Aggregates, Collector, Ended};
use crate::sys::clock::monotonic_ns;
use crate::trace::rig::News;

const POLL: Duration = Duration::from_millis(10);
/// More than the ring holds. A ring that refills as fast as it drains must not starve the rest.
const MAX_BATCH: usize = 100_000;
/// The kernel drops marks while over 2 MiB is unread. This allows for the records' headers.
const BACKLOG_BYTES: usize = 3 << 19;

/// Hears of things as they happen. It may block: that costs calls, but never the target.
pub trait Observer {
    fn call(&mut self, function: &str, call: &Ended);
    fn news(&mut self, news: News);
    fn batch_done(&mut self, aggregates: &Aggregates);
}

pub struct Agent<O> {
    pub ring: RingBuf<MapData>,
    pub collector: Collector,
    pub observer: O,
}

impl<O: Observer> Agent<O> {
    /// Runs until `news` closes, which says that the probes are gone. The observer may
    /// block, so this needs a runtime of its own.
    pub async fn run(mut self, mut news: mpsc::UnboundedReceiver<News>, enough: Arc<Notify>) -> Self {
        let mut polls = tokio::time::interval(POLL);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_last = false;
        while !is_last {
            tokio::select! {
                biased;
                item = news.recv() => match item {
                    Some(item) => self.observer.news(item),
                    None => is_last = true,
                },
                _ = polls.tick() => {}
            }
            self.drain();
            if self.collector.wanted == 0 {
                enough.notify_one();
            }
        }
        self
    }

    fn drain(&mut self) {
        let mut read_bytes = 0;
        for _ in 0..MAX_BATCH {
            let Some(bytes) = self.ring.next() else { break };
            read_bytes += bytes.len();
            if read_bytes >= BACKLOG_BYTES {
                self.collector.fell_behind_ns = monotonic_ns();
            }
            if self.collector.wanted > 0 {
                self.collector.hear(&bytes, |function, call| self.observer.call(function, call));
            }
        }
        self.observer.batch_done(&self.collector.aggregates);
    }
}
