//! What is shown and written while a trace runs.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::collect::agent::Observer;
use crate::collect::{Aggregate, Aggregates, Ended};
use crate::engine::rig::News;
use crate::error::Result;
use crate::model::LoggedCall;
use crate::output::PendingFile;
use crate::report::console;
use crate::text::{self, count, nanoseconds};

const REFRESH: Duration = Duration::from_millis(200);

pub struct Live {
    /// A launched command has the terminal to itself.
    shows_progress: bool,
    log: Option<BufWriter<PendingFile>>,
    log_error: Option<io::Error>,
    /// When tracing began and when the progress line was last drawn, on a terminal.
    progress: Option<(Instant, Instant)>,
}

impl Live {
    pub fn new(shows_progress: bool, log: Option<PendingFile>) -> Self {
        let log = log.map(|file| BufWriter::with_capacity(64 << 10, file));
        Self { shows_progress, log, log_error: None, progress: None }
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
    fn call(&mut self, function: &str, ended: &Ended) {
        if ended.is_slow {
            let call = ended.describe();
            let mostly = console::mostly(&call).map(|mostly| format!("  {mostly}")).unwrap_or_default();
            text::say(&format!("slow: {function}  {}{mostly}", console::call(&call)));
        }
        if let (Some(log), None) = (&mut self.log, &self.log_error) {
            let written = serde_json::to_writer(&mut *log, &LoggedCall { function, call: ended.describe() });
            self.log_error = written.map_err(io::Error::from).and_then(|()| log.write_all(b"\n")).err();
        }
    }

    fn news(&mut self, news: News) {
        let (News::Armed(line) | News::Line(line)) = &news;
        text::say(line);
        if matches!(news, News::Armed(_)) && self.shows_progress {
            self.progress = io::stderr().is_terminal().then(|| (Instant::now(), Instant::now()));
        }
    }

    fn batch_done(&mut self, aggregates: &Aggregates, names: &[String]) {
        let Some((started, drawn)) = self.progress.as_mut().filter(|(_, drawn)| drawn.elapsed() >= REFRESH)
        else {
            return;
        };
        *drawn = Instant::now();
        let total = |of: fn(&Aggregate) -> u64| aggregates.functions.iter().map(of).sum();
        let (calls, errors) =
            (count(total(|one| one.all.calls), "call"), count(total(|one| one.all.errors), "error"));
        let mut called = aggregates.functions.iter().zip(names);
        let latency = called.find_map(|(one, name)| {
            Some((name, one.all.wall.percentile(0.5)?, one.all.wall.percentile(0.99)?))
        });
        let latency = latency.map_or_else(String::new, |(name, median, p99)| {
            let whose = if names.len() > 1 { format!("{name}: ") } else { String::new() };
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
