//! Sends a running trace's calls, messages and findings to the terminal, to stderr and to the `--calls` file.

use perfx_results::error::Result;
use perfx_results::model::Warning;
use perfx_results::model::finding::Finding;

use super::call_log::CallLog;
use super::finding_lines::FindingLines;
use super::printer::BackgroundPrinter;
use super::progress::ProgressLine;
use super::slow_call::SlowCall;
use super::terminal;
use super::trace_view::{TraceView, ViewOptions};
use crate::output::{PendingFile, stderr};
use crate::trace::diagnostics::Message;
use crate::trace::pipeline::CompletedCall;
use crate::trace::pipeline::aggregate::Aggregates;
use crate::trace::pipeline::read::Observer;
use crate::trace::registry::Registry;

enum DisplayMode {
    /// Only plain lines are printed.
    Plain,
    /// Plain lines are printed until the probes are armed. Then the full-screen view or the progress line
    /// opens, if the terminal allows either.
    Pending(ViewOptions),
    Progress(ProgressLine),
    FullScreen(Box<TraceView>),
}

pub struct LiveOutput {
    registry: Registry,
    display: DisplayMode,
    log: Option<CallLog>,
    printer: Option<BackgroundPrinter>,
    /// This is `None` unless findings are printed as plain lines.
    finding_lines: Option<FindingLines>,
}

impl LiveOutput {
    /// Without `view` options, only plain lines are printed. Without a `printer`, printing a line
    /// blocks until stderr takes it. With `logs_findings`, the plain lines include the findings so far, as they
    /// always do above the progress line.
    pub fn new(
        registry: Registry,
        view: Option<ViewOptions>,
        log: Option<PendingFile>,
        printer: Option<BackgroundPrinter>,
        logs_findings: bool,
    ) -> Self {
        let display = view.map_or(DisplayMode::Plain, DisplayMode::Pending);
        let finding_lines = logs_findings.then(FindingLines::default);
        Self { registry, display, log: log.map(CallLog::new), printer, finding_lines }
    }

    /// Returns whether the full-screen view will open once the probes are armed.
    pub fn wants_view(&self) -> bool {
        matches!(self.display, DisplayMode::Pending(_)) && terminal::is_interactive()
    }

    fn print(&mut self, line: String) {
        match &mut self.printer {
            Some(printer) => printer.print(line),
            None => stderr::say(&line),
        }
    }

    /// Opens the full-screen view if the terminal allows it, or else the progress line.
    fn open_display(&mut self) {
        let DisplayMode::Pending(options) = std::mem::replace(&mut self.display, DisplayMode::Plain) else {
            return;
        };
        let status = options.status.clone();
        if let Some(view) = TraceView::open(options, self.registry.clone()) {
            self.display = DisplayMode::FullScreen(Box::new(view));
        } else if let Some(progress) = ProgressLine::start(status) {
            self.display = DisplayMode::Progress(progress);
            self.finding_lines = Some(FindingLines::default());
        }
    }

    /// Closes the view or erases the progress line, which leaves the terminal as it was.
    pub fn close(&mut self) {
        if let DisplayMode::FullScreen(view) = std::mem::replace(&mut self.display, DisplayMode::Plain) {
            view.close();
        }
    }

    /// Waits for the background printer. Returns a warning for the result if it dropped lines.
    pub fn finish_printing(&mut self) -> Option<Warning> {
        self.printer.take()?.finish()
    }

    /// Completes the `--calls` file.
    pub fn finish(self) -> Result<()> {
        self.log.map_or(Ok(()), CallLog::finish)
    }
}

impl Observer for LiveOutput {
    fn on_call(&mut self, function: &str, call: &CompletedCall) {
        if let DisplayMode::FullScreen(view) = &mut self.display {
            view.add_call(function, call);
        } else if call.is_slow {
            self.print(SlowCall::new(function, call).to_line());
        }
        if let Some(log) = &mut self.log {
            log.add(function, call);
        }
    }

    fn on_message(&mut self, message: Message) {
        if let DisplayMode::FullScreen(view) = &mut self.display {
            view.add_message(&message);
            return;
        }
        if self.wants_view() {
            // This bypasses the background printer, which could write the line after the view has opened.
            stderr::say(&message.to_string());
        } else {
            self.print(message.to_string());
        }
        if matches!(message, Message::Armed(_)) {
            self.open_display();
        }
    }

    fn on_batch_end(&mut self, aggregates: &Aggregates) {
        match &mut self.display {
            DisplayMode::FullScreen(view) => view.update(aggregates),
            DisplayMode::Progress(progress) => progress.update(aggregates, &self.registry),
            DisplayMode::Plain | DisplayMode::Pending(_) => {}
        }
    }

    fn shows_findings(&self) -> bool {
        matches!(self.display, DisplayMode::FullScreen(_))
            || self.finding_lines.as_ref().is_some_and(|lines| !lines.is_full())
    }

    fn on_findings(&mut self, findings: Vec<Finding>) {
        if let DisplayMode::FullScreen(view) = &mut self.display {
            view.set_findings(&findings);
        } else if let Some(lines) = &mut self.finding_lines {
            for line in lines.add(&findings) {
                self.print(line);
            }
        }
    }
}
