//! What is shown and written while a trace runs.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::{Duration, Instant};

use perfx_common::clock::CallEvent;

use super::console;
use crate::collect::agent::Observer;
use crate::collect::{Aggregate, Calendar};
use crate::engine::session::Notice;
use crate::error::Result;
use crate::model::LoggedCall;
use crate::output::PendingFile;
use crate::text::{self, count, nanoseconds};

const REFRESH: Duration = Duration::from_millis(200);

pub struct Live {
    names: Vec<String>,
    /// Said once the probes are armed.
    announcement: String,
    calendar: Calendar,
    slower_than: Option<Duration>,
    log: Option<BufWriter<PendingFile>>,
    log_error: Option<io::Error>,
    /// When tracing began and when the progress line was last drawn, on a terminal.
    progress: Option<(Instant, Instant)>,
}

impl Live {
    pub fn new(
        names: Vec<String>,
        announcement: String,
        calendar: Calendar,
        slower_than: Option<Duration>,
        log: Option<PendingFile>,
    ) -> Self {
        let log = log.map(|file| BufWriter::with_capacity(64 << 10, file));
        Self { names, announcement, calendar, slower_than, log, log_error: None, progress: None }
    }

    /// Clears the progress line, and puts the `--calls` file in its place.
    pub fn finish(self) -> Result<()> {
        if self.progress.is_some() {
            draw_progress("");
        }
        let Some(mut log) = self.log else { return Ok(()) };
        let written = self.log_error.map_or_else(|| log.flush(), Err);
        log.into_parts().0.commit(written)
    }
}

impl Observer for Live {
    fn call(&mut self, event: &CallEvent) {
        let function = &self.names[usize::from(event.function)];
        if self.slower_than.is_some_and(|limit| Duration::from_nanos(event.wall_ns) > limit) {
            text::say(&format!("slow: {function}  {}", console::call(&self.calendar.describe(event))));
        }
        if let (Some(log), None) = (&mut self.log, &self.log_error) {
            let written = serde_json::to_writer(
                &mut *log,
                &LoggedCall { function, call: self.calendar.describe(event) },
            );
            self.log_error = written.map_err(io::Error::from).and_then(|()| log.write_all(b"\n")).err();
        }
    }

    fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Armed => {
                text::say(&self.announcement);
                self.progress = io::stderr().is_terminal().then(|| (Instant::now(), Instant::now()));
            }
            Notice::OverBudget => text::say(
                "perfx: the probes cost more than --max-overhead allows, so they are armed only part of the time",
            ),
        }
    }

    fn batch_done(&mut self, aggregates: &[Aggregate]) {
        let Some((started, drawn)) = self.progress.as_mut().filter(|(_, drawn)| drawn.elapsed() >= REFRESH)
        else {
            return;
        };
        *drawn = Instant::now();
        let total = |of: fn(&Aggregate) -> u64| aggregates.iter().map(of).sum();
        let (calls, errors) =
            (count(total(|all| all.calls), "call"), count(total(|all| all.errors), "error"));
        let latency = aggregates
            .first()
            .and_then(|first| Some((first.wall_percentile(0.5)?, first.wall_percentile(0.99)?)));
        let latency = latency.map_or_else(String::new, |(median, p99)| {
            let whose = if aggregates.len() > 1 { format!("{}: ", self.names[0]) } else { String::new() };
            format!("  {whose}median {}, p99 {}", nanoseconds(median), nanoseconds(p99))
        });
        draw_progress(&format!("{} s  {calls}, {errors}{latency}", started.elapsed().as_secs()));
    }
}

fn draw_progress(line: &str) {
    let columns = rustix::termios::tcgetwinsize(io::stderr())
        .ok()
        .map(|size| size.ws_col)
        .filter(|&columns| columns > 0);
    // A line that wrapped could not be erased.
    let line: String = text::printable(line).chars().take(usize::from(columns.unwrap_or(80)) - 1).collect();
    let _ = io::stderr().write_all(format!("\r\x1b[K{line}").as_bytes());
}
