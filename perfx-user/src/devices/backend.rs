//! What every backend does, and the words in which it reports.

use std::borrow::Cow;
use std::time::Duration;

use perfx_results::model::Keyed;
use perfx_results::model::device::{Scope, unit_of};
use serde_json::Value;

use crate::process::Pid;

/// One family of devices. Its methods run on a thread of its own, so they may block.
pub trait Backend: Send {
    fn label(&self) -> Label;

    /// Gives at least one device, or says why there is none.
    fn discover(&mut self) -> Result<Vec<Identity>, Trouble>;

    /// Fills a sheet for each device, in the order of their discovery. An error ends the backend.
    fn sample(&mut self, moment: Moment, sheets: &mut [Sheet]) -> Result<(), String>;

    fn period(&self) -> Duration {
        Duration::from_millis(250)
    }

    /// Ends what the backend has started. It is called from another thread, even during a hang.
    fn kill_switch(&self) -> Option<Box<dyn Fn() + Send>> {
        None
    }
}

#[derive(Clone)]
pub struct Label {
    pub kind: &'static str,
    pub backend: &'static str,
    /// What a message calls it.
    pub source: Cow<'static, str>,
}

impl Label {
    pub const fn new(kind: &'static str, backend: &'static str, source: &'static str) -> Self {
        Self { kind, backend, source: Cow::Borrowed(source) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    /// There is no such device, which is no fault.
    Absent(String),
    /// There may be one, and it cannot be read.
    Broken(String),
}

impl Trouble {
    pub fn unless_any<T>(found: Vec<T>, reason: &str) -> Result<Vec<T>, Self> {
        if found.is_empty() { Err(Self::Absent(reason.to_owned())) } else { Ok(found) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// If it is not the backend's.
    pub kind: Option<String>,
    pub id: String,
    pub name: String,
    pub properties: Keyed<Value>,
    /// Why nothing of it can be read.
    pub obstacle: Option<String>,
}

impl Identity {
    pub fn new(id: impl Into<String>, name: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), ..Self::default() }
    }

    /// A property that is not known is left out.
    pub fn with(mut self, key: impl Into<Cow<'static, str>>, value: Option<impl Into<Value>>) -> Self {
        self.properties.0.extend(value.map(|value| (key.into(), value.into())));
        self
    }
}

#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub now_ns: u64,
    /// With none, there is no reading of the process's scope.
    pub pids: &'a [Pid],
}

/// Why a reading has no value.
#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    Failed(String),
    /// It takes two looks, or this was not its turn.
    NotYet,
}

impl<T: Into<String>> From<T> for Gap {
    fn from(reason: T) -> Self {
        Self::Failed(reason.into())
    }
}

pub type Read<T = f64> = Result<T, Gap>;

/// How far a counter has moved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub amount: f64,
    pub since_ns: u64,
    pub elapsed_ns: u64,
}

#[derive(Debug)]
pub struct Reading {
    pub key: String,
    pub scope: Scope,
    pub value: Read,
    pub window_ns: Option<u64>,
    /// For a difference of two looks: when the first was.
    pub since_ns: Option<u64>,
}

/// One look at one device.
#[derive(Debug, Default)]
pub struct Sheet {
    pub readings: Vec<Reading>,
    /// Something that the user should hear of.
    pub alarm: Option<String>,
}

impl Sheet {
    /// The key ends in the unit, and starts with `process_` for that scope.
    pub fn put(&mut self, key: &str, value: Read) -> &mut Reading {
        let possible = match unit_of(key) {
            Some("percent") => 0.0..=100.0,
            Some("celsius") => -273.15..=1e4,
            _ => 0.0..=1e19,
        };
        let check = |value: f64| match value {
            _ if possible.contains(&value) => Ok(value),
            ..1e19 if value > -1e19 => Err(format!("the source gave an impossible value, {value}").into()),
            _ => Err(format!("the source gave an impossible value, {value:e}").into()),
        };
        let scope = if key.starts_with("process_") { Scope::Process } else { Scope::Device };
        let (key, value) = (key.to_owned(), value.and_then(check));
        self.readings.push_mut(Reading { key, scope, value, window_ns: None, since_ns: None })
    }

    /// A reading that its source has averaged.
    pub fn put_mean(&mut self, key: &str, value: Read, window: Option<Duration>) {
        self.put(key, value).window_ns = window.map(|window| window.as_nanos() as u64);
    }

    pub fn put_step(&mut self, key: &str, step: &Read<Step>, figure: impl Fn(Step) -> f64) -> &mut Reading {
        let reading = self.put(key, step.clone().map(figure));
        if let Ok(step) = step {
            (reading.since_ns, reading.window_ns) = (Some(step.since_ns), Some(step.elapsed_ns));
        }
        reading
    }

    /// The share of the time that a counter of busy time has covered. Drivers book a job's time
    /// when it ends, so one step can exceed the time that has passed.
    pub fn put_share(&mut self, key: &str, step: &Read<Step>, ns_per_count: f64) {
        self.put_step(key, step, |step| {
            (100.0 * step.amount * ns_per_count / step.elapsed_ns as f64).min(100.0)
        });
    }

    pub fn put_none(&mut self, keys: &[&str], reason: &str) {
        for key in keys {
            self.put(key, Err(reason.into()));
        }
    }
}
