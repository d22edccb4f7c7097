//! The task that empties the ring buffer.

use std::sync::Arc;
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use perfx_common::clock::CallEvent;
use tokio::sync::{Notify, mpsc};
use tokio::time::MissedTickBehavior;

use super::Aggregate;
use crate::engine::session::Notice;

const POLL: Duration = Duration::from_millis(20);
/// More than the ring holds. A ring that refills as fast as it drains must not starve the rest.
const MAX_BATCH: usize = 100_000;

/// Hears of things as they happen. It may block: that costs calls, but never the target.
pub trait Observer {
    fn call(&mut self, call: &CallEvent);
    fn notice(&mut self, notice: Notice);
    fn batch_done(&mut self, aggregates: &[Aggregate]);
}

pub struct Agent<O> {
    ring: RingBuf<MapData>,
    /// How many more calls count.
    wanted: u64,
    pub aggregates: Vec<Aggregate>,
    pub observer: O,
}

impl<O: Observer> Agent<O> {
    pub fn new(ring: RingBuf<MapData>, functions: usize, count: Option<u64>, observer: O) -> Self {
        let aggregates = std::iter::repeat_with(Aggregate::default).take(functions).collect();
        Self { ring, wanted: count.unwrap_or(u64::MAX), aggregates, observer }
    }

    /// Runs until `notices` closes, which says that the probes are gone. The observer may
    /// block, so this needs a runtime of its own.
    pub async fn run(mut self, mut notices: mpsc::UnboundedReceiver<Notice>, enough: Arc<Notify>) -> Self {
        let mut polls = tokio::time::interval(POLL);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_last = false;
        while !is_last {
            tokio::select! {
                biased;
                notice = notices.recv() => match notice {
                    Some(notice) => self.observer.notice(notice),
                    None => is_last = true,
                },
                _ = polls.tick() => {}
            }
            self.drain();
            if self.wanted == 0 {
                enough.notify_one();
            }
        }
        self
    }

    fn drain(&mut self) {
        for _ in 0..MAX_BATCH {
            let Some(Ok(call)) =
                self.ring.next().map(|bytes| bytemuck::try_pod_read_unaligned::<CallEvent>(&bytes))
            else {
                break;
            };
            if self.wanted > 0
                && let Some(aggregate) = self.aggregates.get_mut(usize::from(call.function))
            {
                self.wanted -= 1;
                aggregate.add(&call);
                self.observer.call(&call);
            }
        }
        self.observer.batch_done(&self.aggregates);
    }
}
