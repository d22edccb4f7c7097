//! What is kept of a call that has ended. Most records are never read, so a record is cheap to make, and becomes
//! a Python object only on request.

use std::sync::{Arc, OnceLock};

use perfx_results::model::instrumented::{Availability, Gpu, Region, RegionCall, Timing};
use pyo3::prelude::*;

use crate::meters::{CPU_IS_OFF, Figures, MEMORY_IS_OFF};
use crate::raised::Raised;
use crate::reports::to_json;
use crate::sys::call;
use crate::sys::process::{self, Thread};

/// The readings of the devices during one call, which `_devices.py` has taken.
pub struct DeviceReadings {
    pub readings: Py<PyAny>,
    pub has_gpu: bool,
}

pub struct Record {
    pub region: Arc<Region>,
    pub parent: Option<Arc<Region>>,
    pub thread: Thread,
    /// The monotonic clock's time at the call's start and at its end.
    pub started_ns: u64,
    pub ended_ns: u64,
    pub wall_ns: u64,
    pub self_ns: u64,
    pub suspended_ns: u64,
    pub is_recursive: bool,
    pub has_shared_thread: bool,
    pub raised: Option<Box<Raised>>,
    pub figures: Option<Box<Figures>>,
    pub devices: Option<DeviceReadings>,
    pub object: OnceLock<Py<PyAny>>,
}

impl Record {
    /// Gives the call without the devices' figures, since reading those may wait for a GPU.
    pub fn call(&self) -> RegionCall {
        let Figures { timing, cpu, memory } = if let Some(figures) = &self.figures {
            Figures::clone(figures)
        } else {
            let timing = Timing {
                wall_time_ns: self.wall_ns,
                suspended_time_ns: self.suspended_ns,
                ..Timing::default()
            };
            Figures::unmeasured(timing, CPU_IS_OFF, MEMORY_IS_OFF)
        };
        let mut gpu = Gpu::default();
        if self.devices.as_ref().is_some_and(|devices| devices.has_gpu) {
            gpu.availability = Availability::Supported;
        }
        RegionCall {
            region: Arc::clone(&self.region),
            parent: self.parent.as_ref().map(|parent| parent.name.clone()),
            started_at_ns: process::unix_ns(self.started_ns),
            pid: self.thread.pid,
            thread: self.thread.id,
            exception: self.raised.as_ref().map(|raised| raised.text.clone()),
            exception_type: self.raised.as_ref().map(|raised| raised.class.clone()),
            inclusive_time_ns: self.wall_ns,
            exclusive_time_ns: self.self_ns,
            is_recursive: self.is_recursive,
            has_shared_thread: self.has_shared_thread,
            timing,
            cpu,
            memory,
            gpu,
            ..RegionCall::default()
        }
    }

    /// Returns the call's Python object. `make` makes it, once, from the call's JSON and the devices' readings.
    pub fn object<'py>(&self, make: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        if let Some(object) = self.object.get() {
            return Ok(object.bind(make.py()).clone());
        }
        let readings = self.devices.as_ref().map(|devices| &devices.readings);
        let made = call(make, (to_json(&self.call())?, readings))?;
        Ok(self.object.get_or_init(|| made.clone().unbind()).bind(make.py()).clone())
    }
}
