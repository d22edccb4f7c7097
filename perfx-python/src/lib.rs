//! `perfx._native`, the native part of the Python package. python/perfx/_native.pyi lists what it exports.
//!
//! A `Site` is a decorated function or a block. Each call of it is a `Span`, which leaves a `Record` in the
//! `store` and in each active `Profiler`. `reports` hands results to perfx-results, as JSON.
//!
//! No lock here is held while Python code runs, or while a Python object is freed. Either could let another
//! thread run, which might fork or wait for that lock.

#![deny(unsafe_code)]
// PyO3 hands some arguments over by value.
#![allow(clippy::needless_pass_by_value)]

#[allow(unsafe_code)]
mod allocations;
mod block;
mod config;
mod garbage_collection;
mod interpreter;
mod meters;
mod muted;
mod profiler;
mod raised;
mod record;
mod reports;
mod site;
mod span;
mod steps;
mod stopwatch;
mod store;
#[allow(unsafe_code)]
mod sys;
mod timed_functions;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::block::Block;
    #[pymodule_export]
    use crate::config::Config;
    #[pymodule_export]
    use crate::muted::Muted;
    #[pymodule_export]
    use crate::profiler::Profiler;
    #[pymodule_export]
    use crate::reports::{calls_report, classify, region_summary, render};
    #[pymodule_export]
    use crate::site::Site;
    #[pymodule_export]
    use crate::span::{Span, new_span};
    #[pymodule_export]
    use crate::steps::Steps;
    #[pymodule_export]
    use crate::store::{clear_results, results};
    #[pymodule_export]
    use crate::sys::process::set_ptracer;
    #[pymodule_export]
    use crate::timed_functions::{benchmark_report, complexity_report};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::sys::process::follow_forks();
        crate::sys::context::create(module.py())?;
        crate::interpreter::Interpreter::get(module.py())?;
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
