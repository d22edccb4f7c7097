//! Devices, and what was read from them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metrics::{Keyed, Measured};
use super::warning::WarningList;

pub const INVENTORY_FORMAT: &str = "perfx-devices";

/// The result of `perfx devices`.
#[derive(Debug, Serialize)]
pub struct Inventory {
    pub format: &'static str,
    pub version: u32,
    pub devices: Vec<Device>,
    pub absent: Vec<Absence>,
    #[serde(flatten)]
    pub warnings: WarningList,
}

/// A source of device readings that found no device, and the reason. `backend` is the source's name.
#[derive(Debug, Serialize)]
pub struct Absence {
    pub kind: &'static str,
    pub backend: String,
    pub reason: String,
}

/// One device, and what was read from it.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Device {
    /// The kind is `cpu`, `memory`, `gpu`, `tpu` or `npu`, unless a plugin names another.
    pub kind: String,
    /// The name of the built-in source or the plugin that read the device.
    pub backend: String,
    /// An id that stays the same over reboots, such as a UUID or a PCI address.
    pub id: String,
    pub name: String,
    /// Facts about the device that are read once, such as the size of its memory.
    pub properties: Keyed<serde_json::Value>,
    /// The readings of each metric. Each key ends in its unit.
    pub metrics: Keyed<Measured<Gauge>>,
    /// The reason why nothing could be read, such as a driver that hangs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
}

/// Whether a reading is of the whole device or of the measured processes. No reading is of a single call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Device,
    Process,
}

/// The readings of one metric.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Gauge {
    pub scope: Scope,
    /// The unit is `percent`, `bytes`, `watts`, `joules`, `celsius`, `hertz`, `bytes_per_second` or `count`.
    pub unit: String,
    /// The time over which the source averages each reading, where it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_ns: Option<u64>,
    /// The number of readings.
    pub count: u64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    pub last: f64,
    /// The readings over time. Each pair is a time, in nanoseconds since the result's `started_at`, and the
    /// mean of the readings around that time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<(u64, f64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed: Option<Missed>,
}

/// The readings of a metric that failed.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Missed {
    pub count: u64,
    /// The reason why the latest of them failed.
    pub reason: String,
}

pub const UNITS: [&str; 8] =
    ["percent", "bytes", "watts", "joules", "celsius", "hertz", "bytes_per_second", "count"];

/// Returns the unit that a metric's key ends in.
pub fn unit_of(key: &str) -> Option<&'static str> {
    UNITS.into_iter().find(|unit| key.strip_suffix(unit).is_some_and(|rest| rest.ends_with('_')))
}
