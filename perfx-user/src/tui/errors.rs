//! Counts a function's errors for the live figures.

use crate::trace::pipeline::aggregate::{FunctionStats, GroupStats};

/// Returns the number of failed calls, or `None` if that is not known. A framework catches exceptions, so only
/// an entry point's groups know how many of its calls failed.
pub fn errors(function: &FunctionStats) -> Option<u64> {
    if function.groups.0.is_empty() {
        return Some(function.all.errors);
    }
    function.groups.0.values().map(GroupStats::errors).sum()
}
