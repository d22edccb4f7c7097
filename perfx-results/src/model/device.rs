//! Devices, and what was read from them.

use serde::{Deserialize, Serialize};

use super::{Keyed, Measured};

pub const INVENTORY_FORMAT: &str = "perfx-devices";

/// What `perfx devices` gives.
#[derive(Debug, Serialize)]
pub struct Inventory {
    pub format: &'static str,
    pub version: u32,
    pub devices: Vec<Device>,
    pub absent: Vec<Absence>,
    pub warnings: Vec<String>,
}

/// Why a backend has no device.
#[derive(Debug, Serialize)]
pub struct Absence {
    pub kind: &'static str,
    pub backend: String,
    pub reason: String,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Device {
    /// `cpu`, `memory`, `gpu`, `tpu` or `npu`; a plugin may name another.
    pub kind: String,
    pub backend: String,
    /// It stays the same over reboots, as a UUID or a PCI address does.
    pub id: String,
    pub name: String,
    pub properties: Keyed<serde_json::Value>,
    /// Each key ends in its unit.
    pub metrics: Keyed<Measured<Gauge>>,
    /// Why nothing could be read, as when its driver hangs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

/// Whose a reading is. None is a single call's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Device,
    Process,
}

/// The readings of one metric.
#[derive(Debug, Deserialize, Serialize)]
pub struct Gauge {
    pub scope: Scope,
    /// `percent`, `bytes`, `watts`, `joules`, `celsius`, `hertz`, `bytes_per_second` or `count`.
    pub unit: String,
    /// The time over which the source averages each reading, where it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_ns: Option<u64>,
    pub count: u64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    pub last: f64,
    /// Nanoseconds since the result's `started_at`, and the mean of the readings about then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<(u64, f64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed: Option<Missed>,
}

/// The readings that failed, beside those that a gauge holds.
#[derive(Debug, Deserialize, Serialize)]
pub struct Missed {
    pub count: u64,
    /// That of the latest.
    pub reason: String,
}

pub const UNITS: [&str; 8] =
    ["percent", "bytes", "watts", "joules", "celsius", "hertz", "bytes_per_second", "count"];

/// The unit that a key ends in.
pub fn unit_of(key: &str) -> Option<&'static str> {
    UNITS.into_iter().find(|unit| key.strip_suffix(unit).is_some_and(|rest| rest.ends_with('_')))
}
