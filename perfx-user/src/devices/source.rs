//! The interface that every source of device readings implements.

use std::borrow::Cow;
use std::time::Duration;

use perfx_results::model::Keyed;
use perfx_results::model::device::Absence;
use serde_json::Value;

use super::reading::DeviceSample;
use crate::process::Pid;

/// Reads one family of devices.
///
/// A [`super::poller::Poller`] calls `discover` once, and then `sample` once in each `period`. Both run
/// on a thread of the source's own, so they may block. The other methods must return at once.
pub trait DeviceSource: Send {
    fn info(&self) -> SourceInfo;

    /// Returns at least one device, or the reason why there is none.
    fn discover(&mut self) -> Result<Vec<DeviceInfo>, SourceError>;

    /// Fills in one sample for each device, in the order in which they were discovered. After an error
    /// the source is not asked again.
    fn sample(&mut self, request: SampleRequest, samples: &mut [DeviceSample]) -> Result<(), String>;

    /// Returns the pause between two samples.
    fn period(&self) -> Duration {
        Duration::from_millis(250)
    }

    /// Returns the DRM driver whose GPUs this source reads, so that the generic DRM source skips them.
    fn drm_driver(&self) -> Option<&'static str> {
        None
    }

    /// Returns a function that ends whatever the source has started, such as a child process. It is
    /// called from another thread, even while the source hangs.
    fn canceller(&self) -> Option<Box<dyn Fn() + Send>> {
        None
    }
}

/// The names of a source.
#[derive(Clone)]
pub struct SourceInfo {
    /// The `kind` of its devices in the result, such as `gpu`.
    pub kind: &'static str,
    /// The `backend` of its devices in the result, such as `amd`.
    pub backend: &'static str,
    /// What a message calls the source, such as "the amdgpu driver".
    pub description: Cow<'static, str>,
}

impl SourceInfo {
    pub const fn new(kind: &'static str, backend: &'static str, description: &'static str) -> Self {
        Self { kind, backend, description: Cow::Borrowed(description) }
    }

    /// Returns the result's entry that says why the source has no device.
    pub fn absence(&self, reason: String) -> Absence {
        Absence { kind: self.kind, backend: self.backend.to_owned(), reason }
    }
}

/// Why a source has no readings.
#[derive(Clone, Debug, PartialEq)]
pub enum SourceError {
    /// The machine has no such device, which is not a fault.
    Absent(String),
    /// There may be such a device, but it cannot be read.
    Broken(String),
}

impl SourceError {
    /// Returns the `devices`, or [`Self::Absent`] with the `reason` if there are none.
    pub fn absent_if_empty(devices: Vec<DeviceInfo>, reason: &str) -> Result<Vec<DeviceInfo>, Self> {
        if devices.is_empty() { Err(Self::Absent(reason.to_owned())) } else { Ok(devices) }
    }
}

/// What discovery has found out about one device.
#[derive(Clone, Debug, Default)]
pub struct DeviceInfo {
    /// The device's kind, if it differs from that of its source.
    pub kind: Option<String>,
    pub id: String,
    pub name: String,
    pub properties: Keyed<Value>,
    /// The reason, if nothing can be read from the device.
    pub unavailable: Option<String>,
}

impl DeviceInfo {
    pub fn new(id: impl Into<String>, name: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), ..Self::default() }
    }

    /// Adds a property, if its value is known.
    pub fn with(mut self, key: impl Into<Cow<'static, str>>, value: Option<impl Into<Value>>) -> Self {
        if let Some(value) = value {
            self.properties.0.push((key.into(), value.into()));
        }
        self
    }
}

#[derive(Clone, Copy)]
pub struct SampleRequest<'a> {
    /// The time of the sample, on the monotonic clock.
    pub now_ns: u64,
    /// The processes whose share of each device is wanted. If there are none, a source gives only
    /// readings of whole devices.
    pub pids: &'a [Pid],
}
