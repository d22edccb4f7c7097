//! The first stage: drains the ring buffer, on a thread of its own.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::MissedTickBehavior;

use super::aggregate::Aggregates;
use super::collector::Collector;
use super::completed_call::CompletedCall;
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::RecordStream;
use crate::trace::diagnostics::Message;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The most records in one batch, which is more than the ring holds. Without a limit, a ring that
/// refills as fast as it drains would starve the reader's other work.
const MAX_BATCH_RECORDS: usize = 100_000;
/// A batch of this size means that marks may have been lost. The kernel drops marks while more than
/// 2 MiB is unread, and this figure is lower to allow for the records' headers.
const BACKLOG_BYTES: usize = 3 << 19;

/// Receives calls and messages while the trace runs, on the reader's thread.
///
/// An observer may block. Calls can then be lost, but the target is never held up.
pub trait Observer {
    /// Receives each call as it ends, with the name of its function.
    fn on_call(&mut self, function: &str, call: &CompletedCall);
    /// Receives each message that the session has for the user.
    fn on_message(&mut self, message: Message);
    /// Runs after each batch of records, even an empty one.
    fn on_batch_end(&mut self, aggregates: &Aggregates);
}

/// Moves records from the ring buffer to the collector, and completed calls on to the observer.
pub struct RingReader<O> {
    pub records: Box<dyn RecordStream>,
    pub collector: Collector,
    pub observer: O,
}

impl<O: Observer> RingReader<O> {
    /// Reads until `messages` closes, which means that the probes are gone. Notifies
    /// `count_reached` once `--count` calls have been collected.
    ///
    /// The observer may block, so this future needs a runtime of its own.
    pub async fn run(
        mut self,
        mut messages: mpsc::UnboundedReceiver<Message>,
        count_reached: Arc<Notify>,
    ) -> Self {
        let mut polls = tokio::time::interval(POLL_INTERVAL);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_last_batch = false;
        while !is_last_batch {
            tokio::select! {
                biased;
                message = messages.recv() => match message {
                    Some(message) => self.observer.on_message(message),
                    None => is_last_batch = true,
                },
                _ = polls.tick() => {}
            }
            self.read_batch();
            if self.collector.has_reached_count() {
                count_reached.notify_one();
            }
        }
        tracing::debug!("the reader has drained the ring buffer for the last time");
        self
    }

    fn read_batch(&mut self) {
        let mut read_bytes = 0;
        self.records.read(MAX_BATCH_RECORDS, &mut |bytes| {
            read_bytes += bytes.len();
            if read_bytes >= BACKLOG_BYTES {
                self.collector.fell_behind_ns = monotonic_ns();
            }
            if !self.collector.has_reached_count() {
                self.collector.handle_record(bytes, |function, call| self.observer.on_call(function, call));
            }
        });
        self.observer.on_batch_end(&self.collector.aggregates);
    }
}
