//! Results for a terminal, 80 columns wide.

mod activity;
mod devices;
mod explanation;
mod histogram;
mod profile;
mod run;
mod tables;

use super::phrases;
use crate::model::diagnosis::{Diagnosis, Status};
use crate::model::listing::Listing;
use crate::model::{Call, Distribution, FunctionResult, Measured, OpenCall, Trace};
use crate::text::{self, count, nanoseconds};

const WIDTH: usize = 80;
const CALLS_SHOWN: usize = 5;
/// More functions than this get a line each, and no details.
const FUNCTIONS_DETAILED: usize = 4;

/// A result's form for the console.
pub trait Lines {
    fn lines(&self) -> Vec<String>;
}

/// Escaping whole lines means that no part can forget to escape a name.
pub fn render(result: &impl Lines) -> String {
    result.lines().iter().map(|line| text::printable(line.trim_end()) + "\n").collect()
}

impl Lines for Trace {
    fn lines(&self) -> Vec<String> {
        let environment = &self.environment;
        let mut lines = vec![format!(
            "{}: Python {}, Linux {}, {}",
            phrases::extent(self),
            environment.python,
            environment.kernel,
            environment.cpu
        )];
        let called = self.functions.iter().filter(|function| function.was_called());
        let mut detailed: Vec<&FunctionResult> = self.functions.iter().collect();
        if detailed.len() > FUNCTIONS_DETAILED {
            lines.push(String::new());
            lines.extend(tables::functions(&self.functions));
            detailed = Some(called.collect::<Vec<_>>())
                .filter(|called| called.len() <= FUNCTIONS_DETAILED)
                .unwrap_or_default();
        }
        for function in &detailed {
            lines.push(String::new());
            lines.extend(function.lines());
        }
        if detailed.is_empty() {
            lines.extend(tables::processes_of_all(&self.functions));
        }
        lines.extend(tables::tree(self));
        lines.push(String::new());
        lines.extend(explanation::processes(&self.processes, environment));
        lines.extend(devices::readings(&self.devices));
        lines.extend(wrap("Probes: ", &phrases::overhead(&self.overhead)));
        let lost = self.lost.by_cause().into_iter().filter(|(number, _)| *number > 0);
        let lost: Vec<String> = lost.map(|(number, cause)| format!("{number} ({cause})")).collect();
        lines.extend(wrap("Lost: ", &if lost.is_empty() { "nothing".to_owned() } else { lost.join(", ") }));
        lines.extend(warnings(&self.warnings));
        lines
    }
}

impl Lines for FunctionResult {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{}  {}", self.name, phrases::source(&self.file, self.line))];
        lines.extend(self.notes.iter().flat_map(|note| wrap("Note: ", note)));
        let seen = self.completeness();
        lines.push(format!(
            "{}, {}, {} still open; {} engine, {}{}",
            seen.total(count(self.calls, "call")),
            seen.total(count(self.errors, "error")),
            self.open_call_count,
            self.engine,
            phrases::coverage(self),
            if self.censored.is_some() { " (censored)" } else { "" }
        ));
        lines.extend(phrases::lower_bounds(self).iter().flat_map(|bounds| wrap("", &format!("{bounds}."))));
        match &self.metrics.wall_ns {
            Measured::Value(wall) => {
                lines.push(String::new());
                if let Some(explained) = self.explanation.value() {
                    lines.extend(explanation::verdict(&self.bottleneck, explained));
                    lines.push(String::new());
                }
                lines.extend(table(self));
                match &self.explanation {
                    Measured::Value(explained) => {
                        lines.extend(explanation::details(explained));
                        lines.push(String::new());
                        lines.extend(explanation::usage(&self.metrics.usage));
                        lines.extend(activity::lines(&self.metrics.usage.figures));
                    }
                    Measured::Unavailable { unavailable } if self.metrics.cpu_ns.value().is_some() => {
                        lines.extend(wrap("The explanation is unavailable: ", unavailable));
                    }
                    Measured::Unavailable { .. } => {}
                }
                lines.extend([String::new(), "Latency".to_owned()]);
                lines.extend(histogram::rows(wall));
                lines.extend([String::new(), "Slowest calls (UTC)".to_owned()]);
                for slow in self.slowest_calls.iter().take(CALLS_SHOWN) {
                    lines.push(format!("  {}", call(slow)));
                    lines.extend(mostly(slow).map(|mostly| format!("{:24}{mostly}", "")));
                }
            }
            Measured::Unavailable { unavailable } => {
                lines.push(format!("Timings are unavailable: {unavailable}"));
            }
        }
        if let Some(censored) = self.censored.as_ref().filter(|censored| censored.cut_calls > 0) {
            let (cut, longest) = (count(censored.cut_calls, "call"), nanoseconds(censored.longest_cut_ns));
            lines.push(format!("  Not timed: {cut} cut by a gap, the longest after {longest}"));
        }
        lines.extend(tables::processes(self));
        lines.extend(tables::tests(&self.tests, seen));
        if !self.open_calls.is_empty() {
            lines.extend([String::new(), "Still open".to_owned()]);
            lines.extend(self.open_calls.iter().take(CALLS_SHOWN).map(open_call));
        }
        lines
    }
}

fn table(function: &FunctionResult) -> Vec<String> {
    let row = |label: &str, cells: [String; 9]| {
        cells.iter().fold(format!("{label:<8}"), |row, cell| format!("{row} {cell:>7}"))
    };
    let plain =
        |number: f64| if number.fract() == 0.0 { format!("{number}") } else { format!("{number:.1}") };
    let metrics = &function.metrics;
    let has_children = matches!((&metrics.wall_ns, &metrics.self_ns), (Measured::Value(wall), Measured::Value(own)) if wall.max != own.max || wall.total != own.total);
    let rows: [(_, _, &dyn Fn(f64) -> String); 7] = [
        ("wall", Some(&metrics.wall_ns), &text::duration),
        ("self", has_children.then_some(&metrics.self_ns), &text::duration),
        ("cpu", Some(&metrics.cpu_ns), &text::duration),
        ("runqueue", Some(&metrics.runqueue_ns), &text::duration),
        ("blocked", Some(&metrics.blocked_ns), &text::duration),
        ("suspend", metrics.suspended_ns.as_ref(), &text::duration),
        ("switches", Some(&metrics.context_switches), &plain),
    ];
    // The cells have no room for a sign, so the heading of a column of lower bounds has it.
    let bounds = function.completeness().lower_bounds();
    let header = ["min", "median", "p90", "p95", "p99", "max", "mean", "stddev", "total"]
        .map(|key| if bounds.contains(&key) { format!("{key}≥") } else { key.to_owned() });
    let (mut lines, mut missing) = (vec![row("", header)], None);
    for (label, metric, show) in rows {
        match metric {
            Some(Measured::Value(values)) => lines.push(row(label, columns(values).map(show))),
            Some(Measured::Unavailable { unavailable }) => missing = Some(unavailable),
            None => {}
        }
    }
    lines.extend(missing.into_iter().flat_map(|reason| wrap("The split is unavailable: ", reason)));
    lines
}

fn columns(values: &Distribution) -> [f64; 9] {
    let [min, median, p90, p95, p99, max, total] =
        [values.min, values.median, values.p90, values.p95, values.p99, values.max, values.total]
            .map(|value| value as f64);
    [min, median, p90, p95, p99, max, values.mean, values.stddev, total]
}

pub fn call(call: &Call) -> String {
    let split = call.split.as_ref().map_or_else(String::new, |split| {
        let (label, waited_ns) = if split.suspended_ns > split.blocked_ns {
            ("suspend", split.suspended_ns)
        } else {
            ("blocked", split.blocked_ns)
        };
        format!("  cpu {:>7}  {label} {:>7}", nanoseconds(split.cpu_ns), nanoseconds(waited_ns))
    });
    format!(
        "{} {:>7}{split}  thread {}{}",
        call.started_at.get(11..23).unwrap_or_default(),
        nanoseconds(call.wall_ns),
        call.thread,
        if call.error { "  raised" } else { "" }
    )
}

pub fn mostly(call: &Call) -> Option<String> {
    call.details.as_ref()?.mostly.as_ref().filter(|part| part.place.is_some()).map(phrases::mostly)
}

fn open_call(call: &OpenCall) -> String {
    let thread = call.thread.map_or_else(|| "unknown".to_owned(), |thread| thread.to_string());
    format!("  thread {thread}, for {}", phrases::age(call))
}

impl Lines for Listing {
    fn lines(&self) -> Vec<String> {
        let width =
            self.functions.iter().map(|function| function.name.chars().count()).max().unwrap_or(0).min(48);
        let line = |function: &crate::model::listing::Listed| {
            let obstacle = function
                .obstacle
                .as_ref()
                .map(|why| format!("  (needs --engine hook: {why})"))
                .unwrap_or_default();
            format!("{:<width$}  {}:{}{obstacle}", function.name, function.file, function.line)
        };
        self.functions.iter().map(line).collect()
    }
}

impl Lines for Diagnosis {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for check in &self.checks {
            let status = match check.status {
                Status::Ok => "ok",
                Status::Warning => "warn",
                Status::Unavailable => "n/a",
                Status::Failed => "FAIL",
            };
            lines.extend(wrap(&format!("{status:<5}{:<19}", check.name), &check.detail));
            lines.extend(check.fix.iter().flat_map(|fix| wrap(&format!("{:>24}", "fix: "), fix)));
        }
        lines
    }
}

fn warnings(all: &[String]) -> impl Iterator<Item = String> {
    all.iter().flat_map(|warning| wrap("Warning: ", &format!("{warning}.")))
}

/// Breaks `text` at spaces, and lines it up after `label`.
fn wrap(label: &str, text: &str) -> Vec<String> {
    let options =
        textwrap::Options::new(WIDTH).break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    let (indent, text) = (" ".repeat(label.len().min(WIDTH / 2)), text::printable(text));
    textwrap::wrap(&text, options.initial_indent(label).subsequent_indent(&indent))
        .into_iter()
        .map(Into::into)
        .collect()
}
