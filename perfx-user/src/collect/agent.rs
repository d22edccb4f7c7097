//! The task that empties the ring buffer.

use std::sync::Arc;
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use perfx_common::calls::CallEvent;
use tokio::sync::{Notify, mpsc};
use tokio::time::MissedTickBehavior;

use super::Aggregates;
use crate::engine::registry::Registry;
use crate::engine::rig::News;
use crate::target::Pid;

const POLL: Duration = Duration::from_millis(10);
/// More than the ring holds. A ring that refills as fast as it drains must not starve the rest.
const MAX_BATCH: usize = 100_000;

/// Hears of things as they happen. It may block: that costs calls, but never the target.
pub trait Observer {
    fn call(&mut self, function: &str, call: &CallEvent, pid: Pid);
    fn news(&mut self, news: News);
    fn batch_done(&mut self, aggregates: &Aggregates, names: &[String]);
}

pub struct Agent<O> {
    ring: RingBuf<MapData>,
    registry: Registry,
    /// A copy, so that the registry is never locked while the observer blocks.
    names: Vec<String>,
    /// How many more calls count.
    wanted: u64,
    pub aggregates: Aggregates,
    pub observer: O,
}

impl<O: Observer> Agent<O> {
    pub fn new(ring: RingBuf<MapData>, registry: Registry, count: Option<u64>, observer: O) -> Self {
        Self {
            ring,
            registry,
            names: Vec::new(),
            wanted: count.unwrap_or(u64::MAX),
            aggregates: Aggregates::default(),
            observer,
        }
    }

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
            let (function, registry) = (usize::from(call.function), self.registry.lock());
            if function >= self.names.len() {
                self.names
                    .extend(registry.entries[self.names.len()..].iter().map(|entry| entry.name.clone()));
            }
            let pid = registry.pid_of(call.process);
            drop(registry);
            // Under the hook engine the number comes from the target.
            if let Some(name) = self.names.get(function).filter(|_| self.wanted > 0) {
                self.wanted -= 1;
                self.aggregates.add(&call, pid);
                self.observer.call(name, &call, pid);
            }
        }
        self.observer.batch_done(&self.aggregates, &self.names);
    }
}
