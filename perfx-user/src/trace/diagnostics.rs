//! Collects a trace's warnings, and queues the messages that the user should see while it runs.

use std::cell::RefCell;
use std::fmt;
use std::mem::discriminant;

use perfx_results::error::Error;
use perfx_results::model::Warning;
use tokio::sync::mpsc;

use crate::process::Pid;

/// The limit is for each kind, so that many warnings of one kind cannot crowd out another.
const MAX_WARNINGS_OF_A_KIND: usize = 20;

/// A line for the user. Another thread prints it, since a write could block the session.
#[derive(Debug)]
pub enum Message {
    /// This line says that every probe is armed.
    Armed(String),
    Line(String),
    /// The text of a warning.
    Warning(String),
}

impl fmt::Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Armed(line) | Self::Line(line) => formatter.write_str(line),
            Self::Warning(warning) => write!(formatter, "perfx: warning: {warning}"),
        }
    }
}

pub struct Diagnostics {
    warnings: RefCell<Vec<Warning>>,
    messages: RefCell<Option<mpsc::UnboundedSender<Message>>>,
}

impl Diagnostics {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { warnings: RefCell::default(), messages: RefCell::new(Some(sender)) }, receiver)
    }

    pub fn announce_armed(&self, line: String) {
        self.send(Message::Armed(line));
    }

    pub fn say(&self, line: String) {
        self.send(Message::Line(line));
    }

    fn send(&self, message: Message) {
        if let Some(sender) = &*self.messages.borrow() {
            // The receiver is gone only if its thread has crashed, which is reported when that is joined.
            let _ = sender.send(message);
        }
    }

    /// Closes the channel of messages. Its receiver takes that as the sign that the probes have been removed.
    pub fn close(&self) {
        self.messages.take();
    }

    /// Keeps a warning for the result.
    pub fn warn(&self, warning: Warning) {
        if self.is_new(&warning) {
            self.warnings.borrow_mut().push(warning);
        }
    }

    /// Keeps a warning for the result, and also shows it at once.
    pub fn warn_now(&self, warning: Warning) {
        if self.is_new(&warning) {
            self.send(Message::Warning(warning.to_string()));
            self.warnings.borrow_mut().push(warning);
        }
    }

    fn is_new(&self, warning: &Warning) -> bool {
        let warnings = self.warnings.borrow();
        let alike = warnings.iter().filter(|known| discriminant(*known) == discriminant(warning));
        alike.count() < MAX_WARNINGS_OF_A_KIND && !warnings.contains(warning)
    }

    pub fn take_warnings(&self) -> Vec<Warning> {
        self.warnings.take()
    }
}

/// Returns the warning that `error` has kept perfx from probing a process.
pub fn not_probed(pid: Pid, error: &Error) -> Warning {
    Warning::ProcessNotTraced { pid: pid.into(), cause: error.cause.clone(), fix: error.fix.clone() }
}
