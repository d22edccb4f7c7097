//! Decides which of a function's live figures are only lower bounds.

use perfx_results::model::Completeness;

use crate::trace::ids::FunctionId;
use crate::trace::session::Status;

pub fn completeness(status: &Status, function: FunctionId) -> Completeness {
    // `was_called` can always be `true` here. It changes how much of the function's work counts as unseen,
    // but not whether any does, and only the latter matters below.
    let cpu_coverage = match status.exposure(function, true) {
        Some(exposure) => exposure.cpu_coverage(),
        None => 1.0,
    };
    let has_cut_calls = status.lost.iter().any(|&(cause, calls)| cause == "cut_by_gap" && calls > 0);
    Completeness::new(cpu_coverage, cpu_coverage < 1.0 && has_cut_calls)
}
