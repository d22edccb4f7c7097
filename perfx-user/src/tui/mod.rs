//! What is shown and written while a trace, or `perfx top`, runs.

mod board;
mod dashboard;
mod keys;
mod printer;
mod progress;
pub mod ranking;
mod terminal;
mod widgets;

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use perfx_results::error::Result;
use perfx_results::model::{Call, LoggedCall};
use perfx_results::report::console;

use self::board::Board;
pub use self::printer::Printer;
use self::progress::Progress;
pub use self::terminal::Handover;
use crate::output::PendingFile;
use crate::sys::stderr;
use crate::trace::pipeline::CompletedCall;
use crate::trace::pipeline::aggregate::Aggregates;
use crate::trace::pipeline::read::Observer;
use crate::trace::registry::Registry;
use crate::trace::rig::News;
use crate::trace::session::processes::Bulletin;

/// What it takes to show a trace on a terminal.
pub struct Setting {
    /// Such as "process 7".
    pub subject: String,
    pub slower_than: Option<Duration>,
    pub bulletin: Bulletin,
    pub handover: Handover,
}

enum Display {
    Nothing,
    /// Until the probes are armed.
    Waiting(Setting),
    Line(Progress),
    View(Box<Board>),
}

pub struct Live {
    registry: Registry,
    display: Display,
    log: Option<BufWriter<PendingFile>>,
    log_error: Option<io::Error>,
    printer: Option<Printer>,
}

impl Live {
    /// Without a `setting` only plain lines are printed. Without a `printer` a slow call's line waits for stderr.
    pub fn new(
        registry: Registry,
        setting: Option<Setting>,
        log: Option<PendingFile>,
        printer: Option<Printer>,
    ) -> Self {
        let log = log.map(|file| BufWriter::with_capacity(64 << 10, file));
        Self {
            registry,
            display: setting.map_or(Display::Nothing, Display::Waiting),
            log,
            log_error: None,
            printer,
        }
    }

    pub fn wants_view(&self) -> bool {
        matches!(self.display, Display::Waiting(_)) && terminal::is_interactive()
    }

    fn say(&mut self, line: String) {
        match &mut self.printer {
            Some(printer) => printer.say(line),
            None => stderr::say(&line),
        }
    }

    /// Gives the terminal back.
    pub fn close(&mut self) {
        if let Display::View(board) = std::mem::replace(&mut self.display, Display::Nothing) {
            board.close();
        }
    }

    /// Returns a warning for the result.
    pub fn stop_printing(&mut self) -> Option<String> {
        self.printer.take()?.finish()
    }

    /// Puts the `--calls` file in its place.
    pub fn finish(self) -> Result<()> {
        let Some(mut log) = self.log else { return Ok(()) };
        let written = self.log_error.map_or_else(|| log.flush(), Err);
        log.into_parts().0.commit(written)
    }
}

fn slow_line(function: &str, call: &Call) -> String {
    let mostly = console::mostly(call).map(|mostly| format!("  {mostly}")).unwrap_or_default();
    format!("slow: {function}  {}{mostly}", console::call(call))
}

impl Observer for Live {
    fn call(&mut self, function: &str, ended: &CompletedCall) {
        match &mut self.display {
            Display::View(board) => board.add(function, ended),
            _ if ended.is_slow => self.say(slow_line(function, &ended.describe())),
            _ => {}
        }
        if let (Some(log), None) = (&mut self.log, &self.log_error) {
            let written = serde_json::to_writer(&mut *log, &LoggedCall { function, call: ended.describe() });
            self.log_error = written.map_err(io::Error::from).and_then(|()| log.write_all(b"\n")).err();
        }
    }

    fn news(&mut self, news: News) {
        let (News::Armed(line) | News::Line(line)) = &news;
        if let Display::View(board) = &mut self.display {
            return board.note(line);
        }
        if self.wants_view() {
            // No line may still be on its way when the view opens.
            stderr::say(line);
        } else {
            self.say(line.clone());
        }
        if matches!(news, News::Armed(_))
            && let Display::Waiting(setting) = std::mem::replace(&mut self.display, Display::Nothing)
        {
            let bulletin = setting.bulletin.clone();
            let view = Board::open(setting, self.registry.clone()).map(Box::new).map(Display::View);
            self.display =
                view.or_else(|| Progress::start(bulletin).map(Display::Line)).unwrap_or(Display::Nothing);
        }
    }

    fn batch_done(&mut self, aggregates: &Aggregates) {
        match &mut self.display {
            Display::View(board) => board.update(aggregates),
            Display::Line(progress) => progress.update(aggregates, &self.registry),
            _ => {}
        }
    }
}
