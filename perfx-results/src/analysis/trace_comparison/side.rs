//! One side of a comparison of traces.

use super::callers::CallsByCaller;
use crate::model::group::CallGroup;
use crate::model::{Distribution, FunctionResult, Trace};

/// The calls that are being compared, in one of the two traces. They are all of a function's calls, those
/// during one test, or those of one group.
#[derive(Clone, Copy)]
pub struct TraceSide<'a> {
    pub trace: &'a Trace,
    pub function: &'a FunctionResult,
    pub is_one_test: bool,
    pub group: Option<&'a CallGroup>,
    pub calls: u64,
    pub wall: &'a Distribution<f64>,
    pub callers: &'a CallsByCaller<'a>,
}
