//! Writes the diagnostic log that `-v` and `-vv` turn on.
//!
//! The session's loop and the overhead guard are among the threads that log, and if they blocked on stderr
//! the probes would stay armed. So logging an event only puts a line in a bounded queue, and a separate
//! thread writes the lines. When the queue is full, new lines are dropped and counted.
//!
//! `tracing-appender` is not used for this, because it prints to stdout when its flush times out,
//! and stdout may be carrying a JSON result.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::time::Uptime;
use tracing_subscriber::layer::SubscriberExt;

use crate::output::stderr;
use crate::sys::signals::SignalSet;

const MAX_QUEUED_LINES: usize = 4_096;
/// How long perfx waits at its exit for stderr to take the queued lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// The names of all of perfx's crates start with this. Events of other crates are not shown.
const OWN_CRATES: &str = "perfx";

/// Turns the log on, if `verbosity` (the number of `-v` flags) is above zero.
///
/// With the log off there is no subscriber and no thread, so an event costs one comparison.
pub fn start(verbosity: u8) -> Option<Arc<LogQueue>> {
    let level = match verbosity {
        0 => return None,
        1 => Level::DEBUG,
        _ => Level::TRACE,
    };
    // `say` escapes control characters, so a name from a target cannot forge a line or steer the terminal.
    let queue = match LogQueue::start(stderr::say) {
        Ok(queue) => queue,
        Err(error) => {
            stderr::warn(&format!("cannot start the log: {error}"));
            return None;
        }
    };
    tracing::subscriber::set_global_default(subscriber(level, queue.clone())).ok()?;
    Some(queue)
}

fn subscriber(level: Level, queue: Arc<LogQueue>) -> impl Subscriber {
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_timer(Uptime::default())
        .with_writer(queue)
        .log_internal_errors(false)
        .finish()
        .with(Targets::new().with_target(OWN_CRATES, level))
}

/// The sending end of the queue of log lines.
pub struct LogQueue {
    lines: SyncSender<String>,
    counts: Arc<LineCounts>,
}

#[derive(Default)]
struct LineCounts {
    /// The lines that are in the queue or are being written.
    pending: AtomicUsize,
    /// The lines that found the queue full, and that the log has not yet reported.
    dropped: AtomicUsize,
}

impl LogQueue {
    /// Starts the thread that passes each line to `write_line`, which may block.
    fn start(mut write_line: impl FnMut(&str) + Send + 'static) -> io::Result<Arc<Self>> {
        let (lines, received) = mpsc::sync_channel::<String>(MAX_QUEUED_LINES);
        let counts = Arc::new(LineCounts::default());
        let queue = Self { lines, counts: counts.clone() };
        let write_all_lines = move || {
            for line in received {
                write_line(&line);
                let dropped = counts.dropped.swap(0, Ordering::Relaxed);
                if dropped > 0 {
                    write_line(&format!("perfx: warning: stderr is too slow; log lines dropped: {dropped}"));
                }
                counts.pending.fetch_sub(1, Ordering::Release);
            }
        };

        // The thread inherits a mask that blocks every signal. Otherwise it could receive a signal that
        // the main thread has blocked in order to pass it on to a launched command.
        let previous_mask = SignalSet::all().block();
        let spawned = std::thread::Builder::new().name("perfx-log".to_owned()).spawn(write_all_lines);
        previous_mask.block_only();
        spawned?;
        Ok(Arc::new(queue))
    }

    /// Waits until the queued lines have been written, or for [`FLUSH_TIMEOUT`] if nothing reads stderr.
    pub fn flush(&self) {
        let start = Instant::now();
        while self.counts.pending.load(Ordering::Acquire) > 0 && start.elapsed() < FLUSH_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// The subscriber writes each event with a single call, so one write is one line. It never blocks.
impl Write for &LogQueue {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event)).into_owned();
        self.counts.pending.fetch_add(1, Ordering::Relaxed);
        if self.lines.try_send(line).is_err() {
            self.counts.dropped.fetch_add(1, Ordering::Relaxed);
            self.counts.pending.fetch_sub(1, Ordering::Relaxed);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_events_of_the_chosen_level_are_written() {
        let (sender, written) = mpsc::channel();
        let queue = LogQueue::start(move |line| sender.send(line.to_owned()).unwrap()).unwrap();
        tracing::subscriber::with_default(subscriber(Level::DEBUG, queue.clone()), || {
            tracing::trace!("too much detail");
            tracing::error!(target: "h2::codec", "from another crate");
            tracing::debug!(pid = 7, "attached");
        });
        queue.flush();
        let written: Vec<String> = written.try_iter().collect();
        assert_eq!(written.len(), 1, "{written:?}");
        assert!(written[0].ends_with("DEBUG perfx::logging::tests: attached pid=7"), "{written:?}");
    }

    #[test]
    fn a_stalled_reader_blocks_neither_an_event_nor_the_flush_and_the_loss_is_counted() {
        // Each line blocks the writing thread until the test receives it.
        let (sender, written) = mpsc::sync_channel(0);
        let queue = LogQueue::start(move |line| sender.send(line.to_owned()).unwrap()).unwrap();
        let sent = MAX_QUEUED_LINES + 100;
        for _ in 0..sent {
            (&*queue).write_all(b"event\n").unwrap();
        }
        queue.flush();
        drop(queue);

        let (events, notices): (Vec<String>, Vec<String>) = written.iter().partition(|line| line == "event");
        assert!(events.len() <= MAX_QUEUED_LINES + 1);
        assert_eq!(notices.len(), 1);
        assert!(notices[0].ends_with(&format!("dropped: {}", sent - events.len())), "{notices:?}");
    }
}
