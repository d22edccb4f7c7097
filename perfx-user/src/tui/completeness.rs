//! Decides which of a function's live figures are only lower bounds.

use perfx_results::model::Completeness;

use crate::trace::session::processes::Status;
use crate::trace::session::stats::Exposure;

pub fn completeness(status: &Status, function: u16) -> Completeness {
    // Passing `true` is safe. Whether the function was called changes how much of its work is unseen,
    // but not whether any is.
    let cpu_coverage = status.exposure(function, true).map_or(1.0, Exposure::cpu_coverage);
    let has_cut_calls = status.lost.iter().any(|&(cause, calls)| cause == "cut_by_gap" && calls > 0);
    Completeness::new(cpu_coverage, cpu_coverage < 1.0 && has_cut_calls)
}
