//! The objects and functions of `sys.monitoring` that the helper uses.

use core::ffi::c_int;
use core::ptr::null_mut;

use crate::libc::symbol;
use crate::python::{self, Method, Object, attribute, call, new_reference};
use crate::static_cell::Shared;

// These are the indices of the events in `MonitoringApi::bits` and `MonitoringApi::callbacks`.
pub const START: usize = 0;
pub const RETURN: usize = 1;
pub const YIELD: usize = 2;
pub const RESUME: usize = 3;
pub const LINE: usize = 4;
pub const UNWIND: usize = 5;
pub const THROW: usize = 6;
const EVENTS: usize = 7;

type InstructionGetter = unsafe extern "C" fn(frame: Object) -> c_int;

static API: Shared<Option<MonitoringApi>> = Shared::new(None);

/// The functions that Python calls for the events.
pub struct Callbacks {
    pub py_start: Method,
    pub py_return: Method,
    pub py_yield: Method,
    pub py_resume: Method,
    pub line: Method,
    pub py_unwind: Method,
    pub py_throw: Method,
}

/// The helper's references to `sys.monitoring`. They are never released, because a callback may be running
/// when the helper uninstalls itself.
#[derive(Clone, Copy)]
pub struct MonitoringApi {
    pub module: Object,
    /// `sys.monitoring.DISABLE`, which a callback returns to turn its event off at that instruction.
    pub disable: Object,
    /// The bit of each event in a mask of events.
    pub bits: [c_int; EVENTS],
    /// The Python function to register for each event.
    pub callbacks: [Object; EVENTS],
    /// This function returns the byte offset of the instruction that a frame is running.
    pub instruction_of: InstructionGetter,
}

impl MonitoringApi {
    pub unsafe fn get() -> Option<Self> {
        API.get()
    }

    pub unsafe fn get_or_load(callbacks: &'static Callbacks) -> Option<Self> {
        if API.get().is_none() {
            API.set(Self::load(callbacks));
        }
        API.get()
    }

    /// Forgets the references, without releasing them, once the interpreter has been finalized. Returns
    /// whether there were any.
    pub unsafe fn forget() -> bool {
        API.replace(None).is_some()
    }

    unsafe fn load(callbacks: &'static Callbacks) -> Option<Self> {
        let module = python::PySys_GetObject(c"monitoring".as_ptr());
        if module.is_null() {
            return None;
        }
        let namespace = attribute(module, c"events")?;
        let instruction_of = symbol(c"PyUnstable_InterpreterFrame_GetLasti")?;
        let mut api = Self {
            module: new_reference(module),
            disable: attribute(module, c"DISABLE")?.leak(),
            bits: [0; EVENTS],
            callbacks: [null_mut(); EVENTS],
            instruction_of: core::mem::transmute::<usize, InstructionGetter>(instruction_of),
        };
        let events = [
            (START, c"PY_START", &callbacks.py_start),
            (RETURN, c"PY_RETURN", &callbacks.py_return),
            (YIELD, c"PY_YIELD", &callbacks.py_yield),
            (RESUME, c"PY_RESUME", &callbacks.py_resume),
            (LINE, c"LINE", &callbacks.line),
            (UNWIND, c"PY_UNWIND", &callbacks.py_unwind),
            (THROW, c"PY_THROW", &callbacks.py_throw),
        ];
        for (event, name, method) in events {
            *api.bits.get_mut(event)? = python::PyLong_AsLong(attribute(namespace.0, name)?.0) as c_int;
            *api.callbacks.get_mut(event)? = method.bind_directly()?.leak();
        }
        Some(api)
    }

    /// Sets the events that fire for all code: `start`, which is the start event's bit or zero, and the two
    /// events that Python cannot turn on for a single function.
    pub unsafe fn set_global_events(&self, tool: c_int, start: c_int) -> Option<()> {
        call!(self.module, c"set_events", c"ii", tool, start | self.bits[UNWIND] | self.bits[THROW]).map(drop)
    }

    pub unsafe fn local_events(&self, tool: c_int, code: Object) -> Option<c_int> {
        Some(python::PyLong_AsLong(call!(self.module, c"get_local_events", c"iO", tool, code)?.0) as c_int)
    }

    pub unsafe fn set_local_events(&self, tool: c_int, code: Object, events: c_int) -> Option<()> {
        call!(self.module, c"set_local_events", c"iOi", tool, code, events).map(drop)
    }
}
