//! One side of a comparison of traces.

use super::callers::CallsByCaller;
use crate::model::{Distribution, FunctionResult, Trace};

/// The calls that are being compared, in one of the two traces. They are all of a function's calls, or those
/// during one test.
#[derive(Clone, Copy)]
pub struct TraceSide<'a> {
    pub trace: &'a Trace,
    pub function: &'a FunctionResult,
    pub is_one_test: bool,
    pub calls: u64,
    pub wall: &'a Distribution<f64>,
    pub callers: &'a CallsByCaller<'a>,
}
