//! The readings that a source takes from a device.

use std::time::Duration;

use perfx_results::model::device::{Scope, unit_of};

/// A value above this is treated as impossible, and makes the reading fail.
const MAX_VALUE: f64 = 1e19;

/// Why a reading has no value.
#[derive(Clone, Debug, PartialEq)]
pub enum NoValue {
    Failed(String),
    /// The value will come with a later sample, because it is the difference of two samples, or because
    /// it is not read every time. This does not count as a failure.
    Pending,
}

impl<T: Into<String>> From<T> for NoValue {
    fn from(reason: T) -> Self {
        Self::Failed(reason.into())
    }
}

pub type ReadResult<T = f64> = Result<T, NoValue>;

/// How much a counter has grown between two samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CounterDelta {
    pub amount: f64,
    /// The time of the earlier sample.
    pub since_ns: u64,
    pub elapsed_ns: u64,
}

/// One value of one metric.
#[derive(Debug)]
pub struct Reading {
    pub key: String,
    pub scope: Scope,
    pub value: ReadResult,
    /// The time over which the value is a mean or a sum, if that is known.
    pub window_ns: Option<u64>,
    /// The time of the earlier sample, if the value is the difference of two.
    pub since_ns: Option<u64>,
}

/// The readings of one device at one time.
#[derive(Debug, Default)]
pub struct DeviceSample {
    pub readings: Vec<Reading>,
    /// A fault that the device has reported. The first one becomes a warning in the result.
    pub alarm: Option<String>,
}

impl DeviceSample {
    /// Adds a reading. `key` must end in the unit, as in `power_watts`. It must start with `process_` if the
    /// reading covers only the measured processes, and not the whole device.
    pub fn put(&mut self, key: &str, value: ReadResult) -> &mut Reading {
        self.readings.push_mut(Reading {
            key: key.to_owned(),
            scope: if key.starts_with("process_") { Scope::Process } else { Scope::Device },
            value: value.and_then(|value| check_range(key, value)),
            window_ns: None,
            since_ns: None,
        })
    }

    /// Adds a reading that the driver has averaged over a `window`.
    pub fn put_mean(&mut self, key: &str, value: ReadResult, window: Option<Duration>) {
        self.put(key, value).window_ns = window.map(|window| window.as_nanos() as u64);
    }

    /// Adds a reading that `to_value` computes from the growth of a counter.
    pub fn put_delta(
        &mut self,
        key: &str,
        delta: &ReadResult<CounterDelta>,
        to_value: impl Fn(CounterDelta) -> f64,
    ) -> &mut Reading {
        let reading = self.put(key, delta.clone().map(to_value));
        if let Ok(delta) = delta {
            reading.since_ns = Some(delta.since_ns);
            reading.window_ns = Some(delta.elapsed_ns);
        }
        reading
    }

    /// Adds the growth of a counter of busy time, as a percentage of the time that has passed. Drivers add
    /// all of a job's time when the job ends, which can give more than 100 %, so the value is capped at 100.
    pub fn put_busy_percent(&mut self, key: &str, delta: &ReadResult<CounterDelta>, ns_per_count: f64) {
        self.put_delta(key, delta, |delta| {
            (100.0 * delta.amount * ns_per_count / delta.elapsed_ns as f64).min(100.0)
        });
    }

    /// Adds a failed reading for each of the `keys`.
    pub fn put_unavailable(&mut self, keys: &[&str], reason: &str) {
        for key in keys {
            self.put(key, Err(reason.into()));
        }
    }
}

/// Turns a value that is impossible in the key's unit into a failure.
fn check_range(key: &str, value: f64) -> ReadResult {
    let possible = match unit_of(key) {
        Some("percent") => 0.0..=100.0,
        Some("celsius") => -273.15..=1e4,
        _ => 0.0..=MAX_VALUE,
    };
    if possible.contains(&value) {
        Ok(value)
    } else if value.abs() < MAX_VALUE {
        Err(format!("the source gave an impossible value, {value}").into())
    } else {
        Err(format!("the source gave an impossible value, {value:e}").into())
    }
}
