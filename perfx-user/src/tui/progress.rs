//! One line of progress on stderr, for where that is a terminal but the live view cannot have it.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use perfx_results::text::{self, count, nanoseconds};

use super::board::completeness;
use super::terminal;
use crate::sys::stderr;
use crate::trace::pipeline::aggregate::{Aggregates, FunctionStats};
use crate::trace::registry::Registry;
use crate::trace::session::processes::Bulletin;

const REFRESH: Duration = Duration::from_millis(200);

/// Dropping it erases the line.
pub struct Progress {
    started: Instant,
    drawn: Instant,
    bulletin: Bulletin,
}

impl Progress {
    pub fn start(bulletin: Bulletin) -> Option<Self> {
        (io::stderr().is_terminal() && !stderr::is_terminal_dumb()).then(|| Self {
            started: Instant::now(),
            drawn: Instant::now(),
            bulletin,
        })
    }

    pub fn update(&mut self, aggregates: &Aggregates, registry: &Registry) {
        if self.drawn.elapsed() < REFRESH {
            return;
        }
        self.drawn = Instant::now();
        let total = |of: fn(&FunctionStats) -> u64| aggregates.functions.iter().map(of).sum();
        let status = self.bulletin.latest();
        let of_each = status.exposures.keys().map(|&function| completeness(&status, function));
        let seen = of_each.max().unwrap_or_default();
        let calls = seen.total(count(total(|one| one.all.calls), "call"));
        let errors = seen.total(count(total(|one| one.all.errors), "error"));
        let latency = aggregates.functions.iter().enumerate().find_map(|(number, one)| {
            let (median, p99) = (one.all.wall.percentile(0.5)?, one.all.wall.percentile(0.99)?);
            let entries = &registry.lock().entries;
            let whose = if entries.len() > 1 { format!("{}: ", entries[number].name) } else { String::new() };
            let seen = completeness(&status, number as u16);
            let [median, p99] = [median, p99].map(|time_ns| seen.percentile(nanoseconds(time_ns)));
            Some(format!("  {whose}median {median}, p99 {p99}"))
        });
        draw(&format!(
            "{} s  {calls}, {errors}{}",
            self.started.elapsed().as_secs(),
            latency.unwrap_or_default()
        ));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        draw("");
    }
}

fn draw(line: &str) {
    // In the background it would erase the shell's prompt.
    if rustix::termios::tcgetpgrp(io::stderr()).is_ok_and(|group| group != rustix::process::getpgrp()) {
        return;
    }
    // A line that wrapped could not be erased.
    let line: String = text::printable(line).chars().take(usize::from(terminal::size().0) - 1).collect();
    let _ = stderr::write(format!("\r\x1b[K{line}").as_bytes());
}
