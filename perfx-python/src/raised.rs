//! Describes the exception that a call has raised.
//!
//! This runs none of the program's code. An exception's own `__repr__` could be slow, or could change something.

use pyo3::exceptions::PyBaseException;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PySlice, PyString, PyTuple};

/// The text is cut after this many characters.
const MAX_LENGTH: usize = 500;
const MAX_ARGUMENTS: usize = 20;

pub struct Raised {
    pub class: String,
    /// The class and the arguments, such as `KeyError('tea')`.
    pub text: String,
}

fn class_of(value: &Bound<'_, PyAny>) -> String {
    value.get_type().name().map(|name| name.to_string()).unwrap_or_default()
}

/// Gives the `repr` of a text or a number, and only the class of any other value.
fn describe_argument(value: &Bound<'_, PyAny>) -> PyResult<String> {
    let is_number = value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyBool>()
        || value.is_exact_instance_of::<PyInt>() && value.extract::<i64>().is_ok();
    if value.is_exact_instance_of::<PyString>() || value.is_exact_instance_of::<PyBytes>() {
        let start = value.get_item(PySlice::new(value.py(), 0, MAX_LENGTH.cast_signed(), 1))?;
        Ok(start.repr()?.to_string())
    } else if is_number || value.is_none() {
        Ok(value.repr()?.to_string())
    } else {
        Ok(format!("<{}>", class_of(value)))
    }
}

fn describe_arguments(exception: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    let py = exception.py();
    // A subclass may have replaced `args` with a property.
    let descriptor = py.get_type::<PyBaseException>().getattr(intern!(py, "args"))?;
    let arguments = descriptor.call_method1(intern!(py, "__get__"), (exception,))?.cast_into::<PyTuple>()?;
    arguments.iter().take(MAX_ARGUMENTS).map(|value| describe_argument(&value)).collect()
}

impl Raised {
    pub fn describe(exception: &Bound<'_, PyAny>) -> Self {
        let class = class_of(exception);
        let arguments = describe_arguments(exception).unwrap_or_default().join(", ");
        let text = format!("{class}({arguments})").chars().take(MAX_LENGTH).collect();
        Self { class, text }
    }
}
