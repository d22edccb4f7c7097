//! Devices, and what was read from them.

use serde::{Deserialize, Serialize};

use super::{Keyed, Measured};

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
}
