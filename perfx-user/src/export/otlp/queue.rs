//! Queues spans without ever blocking, and posts them in batches from a thread of its own.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use perfx_results::error::{Context, Result};
use perfx_results::model::Warning;

use super::endpoint::{Endpoint, PostError};
use super::protocol::Span;
use crate::sys::locking::lock;

const MAX_QUEUED_SPANS: usize = 4_096;
const BATCH_SIZE: usize = 512;
/// How long a span may wait for its batch to fill.
const MAX_BATCH_DELAY: Duration = Duration::from_millis(500);
/// The delay before each retry of one batch.
const RETRY_DELAYS: [Duration; 4] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(10)];
/// The longest delay that a collector can ask for with `Retry-After`.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// How long the end of a trace waits for the collector.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// What has become of the spans so far. Prometheus exports these counts too.
#[derive(Debug, Default)]
pub struct SpanCounts {
    sent: AtomicU64,
    dropped: AtomicU64,
}

impl SpanCounts {
    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }
}

#[derive(Default)]
struct QueueState {
    spans: VecDeque<Span>,
    /// The reason for the latest failed request.
    last_error: Option<String>,
    /// Whether the trace is over.
    is_closing: bool,
    /// Whether the thread has emptied the queue and ended.
    is_done: bool,
}

#[derive(Default)]
struct SharedQueue {
    state: Mutex<QueueState>,
    changed: Condvar,
    counts: Arc<SpanCounts>,
}

impl SharedQueue {
    fn wait_until(
        &self,
        timeout: Duration,
        condition: impl Fn(&QueueState) -> bool,
    ) -> MutexGuard<'_, QueueState> {
        let waited = self.changed.wait_timeout_while(lock(&self.state), timeout, |state| !condition(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Runs on the exporter's thread, and posts batches until the queue is closed and empty.
    fn send_batches(&self, endpoint: &Endpoint) {
        loop {
            let mut state =
                self.wait_until(MAX_BATCH_DELAY, |state| state.is_closing || state.spans.len() >= BATCH_SIZE);
            let size = state.spans.len().min(BATCH_SIZE);
            if size == 0 && state.is_closing {
                state.is_done = true;
                return self.changed.notify_all();
            }
            let batch: Vec<Span> = state.spans.drain(..size).collect();
            drop(state);
            if size > 0 {
                let dropped = self.send(endpoint, &endpoint.encode(batch)).min(size as u64);
                self.counts.sent.fetch_add(size as u64 - dropped, Relaxed);
                self.counts.dropped.fetch_add(dropped, Relaxed);
            }
        }
    }

    /// Posts one batch, with retries. Returns how many spans were dropped, or `u64::MAX` if all were.
    fn send(&self, endpoint: &Endpoint, body: &[u8]) -> u64 {
        let mut retries = 0;
        loop {
            let PostError { reason, retry_after } = match endpoint.post(body) {
                Ok(0) => return 0,
                Ok(rejected) => {
                    lock(&self.state).last_error = Some("it rejected some".to_owned());
                    return rejected;
                }
                Err(error) => error,
            };
            lock(&self.state).last_error = Some(reason);

            // Once the trace is over, a batch gets only its first retry.
            let is_out_of_time = |state: &QueueState| state.is_closing && retries > 0;
            let (Some(asked_delay), Some(&own_delay)) = (retry_after, RETRY_DELAYS.get(retries)) else {
                return u64::MAX;
            };
            if is_out_of_time(&lock(&self.state)) {
                return u64::MAX;
            }
            drop(self.wait_until(asked_delay.clamp(own_delay, MAX_RETRY_DELAY), is_out_of_time));
            retries += 1;
        }
    }
}

pub struct SpanQueue {
    shared: Arc<SharedQueue>,
    /// The collector's origin, for messages.
    collector: String,
    offered: u64,
}

impl SpanQueue {
    pub fn start(endpoint: Endpoint) -> Result<Self> {
        let queue = Self { shared: Arc::default(), collector: endpoint.origin.clone(), offered: 0 };
        let shared = Arc::clone(&queue.shared);
        std::thread::Builder::new().spawn(move || shared.send_batches(&endpoint)).or_fail("send spans")?;
        Ok(queue)
    }

    pub fn counts(&self) -> Arc<SpanCounts> {
        Arc::clone(&self.shared.counts)
    }

    /// Queues the span that the closure `span` makes. If the queue is full, the closure is not called, and
    /// the span is counted as dropped.
    pub fn offer(&mut self, span: impl FnOnce() -> Span) {
        self.offered += 1;
        let mut state = lock(&self.shared.state);
        if state.spans.len() >= MAX_QUEUED_SPANS {
            self.shared.counts.dropped.fetch_add(1, Relaxed);
            return;
        }
        state.spans.push_back(span());
        if state.spans.len() == BATCH_SIZE {
            self.shared.changed.notify_all();
        }
    }

    /// Returns a warning if any request has failed or any span has been dropped.
    pub fn warning(&self) -> Option<String> {
        let last_error = lock(&self.shared.state).last_error.clone();
        let why = match last_error {
            Some(reason) => reason,
            None if self.shared.counts.dropped() > 0 => "they come faster than it takes them".to_owned(),
            None => return None,
        };
        Some(format!("spans are not reaching the collector at {}: {why}. Tracing goes on", self.collector))
    }

    /// Waits briefly for the remaining spans to be sent. Returns a warning if any span has not reached
    /// the collector.
    pub fn shut_down(self) -> Option<Warning> {
        lock(&self.shared.state).is_closing = true;
        self.shared.changed.notify_all();
        let last_error = self.shared.wait_until(SHUTDOWN_TIMEOUT, |state| state.is_done).last_error.take();
        let dropped = self.offered - self.shared.counts.sent();
        if dropped == 0 {
            return None;
        }
        Some(Warning::SpansDropped {
            dropped,
            offered: self.offered,
            collector: self.collector,
            error: last_error,
        })
    }
}
