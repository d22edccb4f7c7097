//! The count and the wall times of a set of calls.

use perfx_common::calls::{CallEvent, flag};
use perfx_results::analysis::histogram::{Accumulator, BucketedValue};

/// The number and the wall times of some calls, such as those of one process or one test.
#[derive(Clone, Default)]
pub struct CallStats {
    pub calls: u64,
    pub errors: u64,
    pub wall: Accumulator,
}

impl CallStats {
    /// Adds a call, whose wall time is `wall`.
    #[inline]
    pub(super) fn add(&mut self, call: &CallEvent, wall: BucketedValue) {
        self.calls += 1;
        self.errors += u64::from(call.has(flag::RAISED));
        self.wall.add_bucketed(wall, call.has(flag::RECURSIVE));
    }
}
