//! A decorated function or a block: what to measure of its calls, and where their records go.

use std::sync::Arc;

use perfx_results::model::instrumented::Region;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};

use crate::garbage_collection;
use crate::interpreter::Interpreter;
use crate::meters::Options;
use crate::store::History;
use crate::sys::call;

#[pyclass(frozen, module = "perfx._native")]
pub struct Site {
    pub region: Arc<Region>,
    /// The calls are neither stored nor shown to a profiler if this is `None`.
    pub history: Option<Arc<History>>,
    pub options: Options,
    /// The function that starts the readings of the devices, or returns `None` if no device is in use.
    read_devices: Option<Py<PyAny>>,
    /// If there are such modules, the devices are read only once the program has imported one of them.
    device_modules: Vec<Py<PyString>>,
    interpreter: &'static Interpreter,
}

#[pymethods]
impl Site {
    /// `region` has the name, the kind, the file and the line. A site with an empty name keeps no records.
    #[new]
    fn new(
        py: Python<'_>,
        region: (String, String, Bound<'_, PyString>, u32),
        cpu: bool,
        memory: bool,
        read_devices: Option<Py<PyAny>>,
        device_modules: Vec<Py<PyString>>,
    ) -> PyResult<Self> {
        let (name, kind, file, line) = region;
        let region = Region { name, kind, file: file.to_string_lossy().into(), line };
        if memory {
            garbage_collection::start_counting(py)?;
        }
        let interpreter = Interpreter::get(py)?;
        Ok(Self {
            history: (!region.name.is_empty()).then(|| History::of(&region.name)),
            region: Arc::new(region),
            options: Options { cpu, memory, is_free_threaded: interpreter.is_free_threaded },
            read_devices,
            device_modules,
            interpreter,
        })
    }

    /// Returns the number of calls of this name, their wall time and their self time.
    fn totals(&self) -> (u64, u64, u64) {
        let totals = self.history.as_ref().map(|history| history.totals()).unwrap_or_default();
        (totals.calls, totals.wall_ns, totals.self_ns)
    }

    /// Lets cloudpickle send a decorated function to another process by value.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyType>, Bound<'py, PyTuple>)> {
        let Region { name, kind, file, line } = &*self.region;
        let Options { cpu, memory, .. } = self.options;
        let arguments = ((name, kind, file, line), cpu, memory, &self.read_devices, &self.device_modules);
        Ok((py.get_type::<Self>(), arguments.into_pyobject(py)?))
    }
}

impl Site {
    pub fn has_same_name(&self, other: &Self) -> bool {
        self.history.as_ref().map(Arc::as_ptr) == other.history.as_ref().map(Arc::as_ptr)
    }

    /// Returns one bit, which is the same for all sites of this name.
    pub fn name_bit(&self) -> u64 {
        let address = self.history.as_ref().map_or(0, |history| Arc::as_ptr(history).addr()) as u64;
        // This is Fibonacci hashing.
        1 << (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58)
    }

    /// Starts the readings of the devices, if any device is in use.
    pub fn read_devices(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let Some(read) = &self.read_devices else { return Ok(None) };
        let mut may_be_in_use = self.device_modules.is_empty();
        for name in &self.device_modules {
            may_be_in_use |= self.interpreter.modules.bind(py).contains(name)?;
        }
        if !may_be_in_use {
            return Ok(None);
        }
        let readings = call(read.bind(py), ())?;
        Ok(if readings.is_none() { None } else { Some(readings.unbind()) })
    }

    /// Returns whether a plain function that starts now can be left for another greenlet.
    pub fn may_switch_greenlets(&self, py: Python<'_>) -> PyResult<bool> {
        let modules = self.interpreter.modules.bind(py);
        let Some(greenlet) = modules.get_item(intern!(py, "greenlet"))? else { return Ok(false) };
        let is_main =
            greenlet.call_method0(intern!(py, "getcurrent"))?.getattr(intern!(py, "parent"))?.is_none();
        Ok(!is_main
            || modules.contains(intern!(py, "gevent.hub"))?
            || modules.contains(intern!(py, "eventlet.hubs"))?)
    }
}
