//! The first stage: drains the ring buffer, on a thread of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use perfx_results::model::finding::Finding;

use tokio::sync::{Notify, mpsc};
use tokio::time::MissedTickBehavior;

use super::aggregate::Aggregates;
use super::collector::Collector;
use super::completed_call::CompletedCall;
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::{Backlog, RecordStream};
use crate::trace::diagnostics::Message;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The most records in one batch, which is more than the ring holds. Without a limit, a ring that
/// refills as fast as it drains would starve the reader's other work.
const MAX_BATCH_RECORDS: usize = 100_000;
/// A batch of this size means that marks may have been lost. The kernel programs drop marks while more than
/// 2 MiB is unread, and this figure is lower to allow for the records' headers.
const BACKLOG_BYTES: usize = 3 << 19;

/// The findings so far are worked out this often, but in at most one part in this many of the reader's time.
const FINDINGS_INTERVAL: Duration = Duration::from_millis(500);
const FINDINGS_DUTY_CYCLE: u32 = 100;

/// At the end, the reader waits for delayed records for this long at a time, and at most this many times.
const FINAL_DELAY: Duration = Duration::from_millis(1);
const MAX_FINAL_DELAYS: u32 = 3_000;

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
    /// Returns whether the observer wants the findings while the trace runs.
    fn shows_findings(&self) -> bool {
        false
    }
    /// Receives the findings so far, which replace the earlier ones.
    fn on_findings(&mut self, _findings: Vec<Finding>) {}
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
        let mut findings_due = Instant::now() + FINDINGS_INTERVAL;
        let wakeup = self.records.wakeup().unwrap_or_default();
        loop {
            tokio::select! {
                biased;
                message = messages.recv() => match message {
                    Some(message) => self.observer.on_message(message),
                    None => break,
                },
                () = std::future::ready(()), if self.records.backlog() == Backlog::Ready => {}
                () = wakeup.notified() => {}
                _ = polls.tick() => {}
            }
            self.read_batch();
            if self.collector.has_reached_count() {
                count_reached.notify_one();
            }
            self.collector.inspect(&*self.records);
            self.publish_findings_if_due(&mut findings_due);
        }
        self.read_the_rest();
        if self.collector.has_reached_count() {
            count_reached.notify_one();
        }
        tracing::debug!("the reader has drained the ring buffer for the last time");
        self
    }

    fn publish_findings_if_due(&mut self, due: &mut Instant) {
        let started = Instant::now();
        if started >= *due && self.observer.shows_findings() {
            self.observer.on_findings(self.collector.findings());
            *due = Instant::now() + FINDINGS_INTERVAL.max(started.elapsed() * FINDINGS_DUTY_CYCLE);
        }
    }

    fn read_the_rest(&mut self) {
        let mut delays = 0;
        while delays < MAX_FINAL_DELAYS {
            self.read_batch();
            match self.records.backlog() {
                Backlog::None => return,
                Backlog::Ready => {}
                Backlog::Delayed => {
                    delays += 1;
                    std::thread::sleep(FINAL_DELAY);
                }
            }
        }
    }

    fn read_batch(&mut self) {
        let mut read_bytes = 0;
        self.records.read(MAX_BATCH_RECORDS, &mut |bytes| {
            read_bytes += bytes.len();
            if read_bytes >= BACKLOG_BYTES {
                // Reading the clock for each record would be slow, so the time is set after the batch.
                self.collector.fell_behind_ns = u64::MAX;
            }
            if !self.collector.has_reached_count() {
                self.collector.handle_record(bytes, |function, call| self.observer.on_call(function, call));
            }
        });
        if read_bytes >= BACKLOG_BYTES {
            self.collector.fell_behind_ns = monotonic_ns();
        }
        self.observer.on_batch_end(&self.collector.aggregates);
    }
}

#[cfg(test)]
mod tests {
    use perfx_common::calls::CallEvent;
    use perfx_common::telemetry::marks::record;
    use perfx_results::model::explanation::Omission;

    use super::*;

    use crate::trace::backend::fake::FakeBackend;
    use crate::trace::backend::{Availability, Backend};
    use crate::trace::pipeline::CollectorOptions;
    use crate::trace::pipeline::metrics::MetricSet;
    use crate::trace::registry::{FunctionEntry, Registry};

    /// Keeps each call's wall time, and the reason why the call is not explained.
    #[derive(Default)]
    struct CallLog(Vec<(u64, Option<Omission>)>);

    impl Observer for CallLog {
        fn on_call(&mut self, function: &str, call: &CompletedCall) {
            assert_eq!(function, "shop.checkout");
            self.0.push((call.event.wall_ns, call.omission));
        }

        fn on_message(&mut self, _: Message) {}

        fn on_batch_end(&mut self, _: &Aggregates) {}
    }

    /// Returns a collector for a trace of one function, whose id is 0.
    fn collector(count: Option<u64>) -> Collector {
        let registry = Registry::default();
        registry.lock().functions.add(FunctionEntry::example(), None);
        let availability = Availability {
            explanations: Ok(()),
            file_bytes: Ok(()),
            socket_bytes: Ok(()),
            throttling: Ok(()),
            resident_resolution: 0,
            counters: Vec::new(),
        };
        Collector::new(
            registry,
            MetricSet::new(availability),
            CollectorOptions { count, ..CollectorOptions::default() },
        )
    }

    fn call(wall_ns: u64) -> CallEvent {
        CallEvent { record: record::CALL, start_ns: 1, since_ns: 1, wall_ns, ..CallEvent::default() }
    }

    /// Runs a reader after the probes are gone. Returns the calls, and whether it reported reaching `count`.
    fn read_to_end(backend: &FakeBackend, count: Option<u64>) -> (Vec<(u64, Option<Omission>)>, bool) {
        let records = backend.take_records().unwrap();
        let reader = RingReader { records, collector: collector(count), observer: CallLog::default() };
        let (_, messages) = mpsc::unbounded_channel();
        let count_reached = Arc::new(Notify::new());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let reader = runtime.block_on(reader.run(messages, Arc::clone(&count_reached)));
        let was_notified = std::pin::pin!(count_reached.notified()).enable();
        (reader.observer.0, was_notified)
    }

    #[test]
    fn calls_that_are_unread_when_the_probes_go_are_collected() {
        let backend = FakeBackend::default();
        backend.send_record(bytemuck::bytes_of(&call(10)));
        backend.send_record(bytemuck::bytes_of(&call(20)));
        assert_eq!(read_to_end(&backend, None), (vec![(10, None), (20, None)], false));
    }

    #[test]
    fn no_call_is_collected_past_the_count() {
        let backend = FakeBackend::default();
        for wall_ns in [10, 20, 30] {
            backend.send_record(bytemuck::bytes_of(&call(wall_ns)));
        }
        assert_eq!(read_to_end(&backend, Some(2)), (vec![(10, None), (20, None)], true));
    }

    #[test]
    fn a_short_record_and_a_call_of_an_unknown_function_are_skipped_and_do_not_count() {
        let backend = FakeBackend::default();
        backend.send_record(&bytemuck::bytes_of(&call(10))[..size_of::<CallEvent>() - 1]);
        backend.send_record(bytemuck::bytes_of(&CallEvent { function: 1, ..call(20) }));
        backend.send_record(bytemuck::bytes_of(&call(30)));
        assert_eq!(read_to_end(&backend, Some(1)), (vec![(30, None)], true));
    }

    #[test]
    fn a_lost_mark_is_blamed_on_the_reader_only_if_the_reader_had_a_backlog() {
        let backend = FakeBackend::default();
        let with_a_lost_mark = CallEvent { marks: 1, ..call(10) };
        backend.send_record(bytemuck::bytes_of(&with_a_lost_mark));
        assert_eq!(read_to_end(&backend, None).0, [(10, Some(Omission::Unknown))]);

        for _ in 0..BACKLOG_BYTES / size_of::<CallEvent>() {
            backend.send_record(bytemuck::bytes_of(&call(20)));
        }
        backend.send_record(bytemuck::bytes_of(&with_a_lost_mark));
        assert_eq!(read_to_end(&backend, None).0.last(), Some(&(10, Some(Omission::FellBehind))));
    }
}
