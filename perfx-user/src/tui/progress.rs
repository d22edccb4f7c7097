//! Shows one line of progress on stderr, when that is a terminal but the full-screen view cannot open.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use perfx_results::text::{self, count, nanoseconds};

use super::completeness::completeness;
use super::errors::errors;
use super::terminal;
use crate::output::stderr;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::aggregate::Aggregates;
use crate::trace::registry::Registry;
use crate::trace::session::{SharedStatus, Status};

const REFRESH_INTERVAL: Duration = Duration::from_millis(200);

/// The line of progress. Dropping it erases the line.
pub struct ProgressLine {
    started: Instant,
    last_drawn: Instant,
    status: SharedStatus,
}

impl ProgressLine {
    /// Returns `None` unless stderr is a terminal that can erase a line.
    pub fn start(status: SharedStatus) -> Option<Self> {
        if !io::stderr().is_terminal() || stderr::is_terminal_dumb() {
            return None;
        }
        Some(Self { started: Instant::now(), last_drawn: Instant::now(), status })
    }

    pub fn update(&mut self, aggregates: &Aggregates, registry: &Registry) {
        if self.last_drawn.elapsed() < REFRESH_INTERVAL {
            return;
        }
        self.last_drawn = Instant::now();
        let status = self.status.latest();
        // The totals are lower bounds if those of any function are.
        let least_complete = status
            .exposures
            .keys()
            .map(|&function| completeness(&status, function))
            .max()
            .unwrap_or_default();
        let calls = aggregates.functions.iter().map(|function| function.all.calls).sum();
        let errors = match aggregates.functions.iter().map(errors).sum() {
            Some(errors) => format!(", {}", least_complete.total(count(errors, "error"))),
            None => String::new(),
        };
        draw(&format!(
            "{} s  {}{errors}{}",
            self.started.elapsed().as_secs(),
            least_complete.total(count(calls, "call")),
            describe_latency(aggregates, registry, &status).unwrap_or_default()
        ));
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        draw("");
    }
}

/// Describes the latency of the first function that has had calls.
fn describe_latency(aggregates: &Aggregates, registry: &Registry, status: &Status) -> Option<String> {
    let id = aggregates.functions.iter().position(|function| function.all.calls > 0)?;
    let completeness = completeness(status, FunctionId::from_index(id));
    let wall = &aggregates.functions[id].all.wall;
    let median = completeness.percentile(nanoseconds(wall.percentile(0.5)?));
    let p99 = completeness.percentile(nanoseconds(wall.percentile(0.99)?));
    let entries = &registry.lock().functions.entries;
    let name = if entries.len() > 1 { format!("{}: ", entries[id].name) } else { String::new() };
    Some(format!("  {name}median {median}, p99 {p99}"))
}

fn draw(line: &str) {
    // If perfx is in the background, drawing would erase the shell's prompt.
    if rustix::termios::tcgetpgrp(io::stderr()).is_ok_and(|group| group != rustix::process::getpgrp()) {
        return;
    }
    // The line is cut to the terminal's width, because a line that wrapped could not be erased.
    let line: String = text::printable(line).chars().take(usize::from(terminal::area().width) - 1).collect();
    let _ = stderr::write(format!("\r\x1b[K{line}").as_bytes());
}
