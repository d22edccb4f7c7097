//! Takes spans without ever waiting, and posts them in batches from a thread of its own.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use perfx_results::error::{Context, Result};
use perfx_results::text::count;

use super::endpoint::{Endpoint, Failure};
use super::protocol::Span;
use crate::sys::locking::lock;

const ROOM: usize = 4_096;
const BATCH: usize = 512;
/// How long a span may wait for others.
const LINGER: Duration = Duration::from_millis(500);
/// The waits before each further try of one batch.
const BACKOFF: [Duration; 4] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(10)];
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How long the end of a trace waits for the collector.
const LAST_CHANCE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Counts {
    sent: AtomicU64,
    dropped: AtomicU64,
}

impl Counts {
    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }
}

#[derive(Default)]
struct State {
    spans: VecDeque<Span>,
    /// Why the latest failure happened.
    trouble: Option<String>,
    is_closing: bool,
    is_done: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    counts: Arc<Counts>,
}

impl Shared {
    fn wait_until(&self, longest: Duration, is_over: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(lock(&self.state), longest, |state| !is_over(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn send_all(&self, endpoint: &Endpoint) {
        loop {
            let mut state = self.wait_until(LINGER, |state| state.is_closing || state.spans.len() >= BATCH);
            let size = state.spans.len().min(BATCH);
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

    /// Returns how many spans were not taken, or more.
    fn send(&self, endpoint: &Endpoint, body: &[u8]) -> u64 {
        let mut backoff = BACKOFF.into_iter();
        loop {
            let (Failure { why, retry_after }, dropped) = match endpoint.post(body) {
                Ok(0) => return 0,
                Ok(rejected) => (Failure { why: "it rejected some".to_owned(), retry_after: None }, rejected),
                Err(failure) => (failure, u64::MAX),
            };
            let mut state = lock(&self.state);
            state.trouble = Some(why);
            // Once the trace is over, a batch gets one more try.
            let is_first = backoff.len() == BACKOFF.len();
            let pause = retry_after.zip(backoff.next()).filter(|_| is_first || !state.is_closing);
            drop(state);
            let Some((asked, own)) = pause else { return dropped };
            drop(self.wait_until(asked.clamp(own, LONGEST_WAIT), |state| state.is_closing && !is_first));
        }
    }
}

pub struct Queue {
    shared: Arc<Shared>,
    collector: String,
    offered: u64,
}

impl Queue {
    pub fn start(endpoint: Endpoint) -> Result<Self> {
        let queue = Self { shared: Arc::default(), collector: endpoint.name.clone(), offered: 0 };
        let shared = Arc::clone(&queue.shared);
        std::thread::Builder::new().spawn(move || shared.send_all(&endpoint)).or_fail("send spans")?;
        Ok(queue)
    }

    pub fn counts(&self) -> Arc<Counts> {
        Arc::clone(&self.shared.counts)
    }

    /// The span is not even made if there is no room for it.
    pub fn offer(&mut self, span: impl FnOnce() -> Span) {
        self.offered += 1;
        let mut state = lock(&self.shared.state);
        if state.spans.len() >= ROOM {
            self.shared.counts.dropped.fetch_add(1, Relaxed);
            return;
        }
        state.spans.push_back(span());
        if state.spans.len() == BATCH {
            self.shared.changed.notify_all();
        }
    }

    /// What has gone wrong so far.
    pub fn trouble(&self) -> Option<String> {
        let overflow =
            (self.shared.counts.dropped() > 0).then(|| "they come faster than it takes them".to_owned());
        let why = lock(&self.shared.state).trouble.clone().or(overflow)?;
        Some(format!("spans are not reaching the collector at {}: {why}. Tracing goes on", self.collector))
    }

    /// Gives the collector a last chance. Returns a warning if any span has not reached it.
    pub fn finish(self) -> Option<String> {
        lock(&self.shared.state).is_closing = true;
        self.shared.changed.notify_all();
        let trouble = self.shared.wait_until(LAST_CHANCE, |state| state.is_done).trouble.take();
        let dropped = Some(self.offered - self.shared.counts.sent()).filter(|&dropped| dropped > 0)?;
        let (why, fix) = match trouble {
            Some(why) => (why, "Check that it takes OTLP over HTTP there, as is usual on port 4318"),
            None => ("it did not take them in time".to_owned(), "Check it, or raise --slower-than"),
        };
        Some(format!(
            "perfx dropped {dropped} of {} for the collector at {}: {why}. {fix}",
            count(self.offered, "span"),
            self.collector
        ))
    }
}
