//! An extension module in which a test plants a slowdown, by raising `PASSES`.

use std::hint::black_box;

use pyo3::prelude::*;

const PASSES: u32 = 1;

/// Adds up the square roots of the numbers below `count`.
#[pyfunction]
fn sum_of_roots(count: u32) -> f64 {
    let mut sum = 0.0;
    for _ in 0..PASSES {
        sum = black_box((0..black_box(count)).map(|number| f64::from(number).sqrt()).sum());
    }
    sum
}

#[pymodule]
fn roots(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(sum_of_roots, module)?)
}
