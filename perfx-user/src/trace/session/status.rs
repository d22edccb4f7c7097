//! The coverage, losses and process counts of a running trace, which the session publishes for the live view
//! and the exporters.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::exposure::{Exposure, Unseen};
use crate::sys::locking::lock;
use crate::trace::ids::FunctionId;

#[derive(Debug, Default)]
pub struct Status {
    /// Each function's own exposure over all processes, living and gone. [`Self::exposure`] adds `unseen` to
    /// it.
    pub exposures: HashMap<FunctionId, Exposure>,
    pub unseen: Unseen,
    /// How many calls have been lost, under the keys of a result's `lost`.
    pub lost: Vec<(&'static str, u64)>,
    /// How many processes have any of the functions now.
    pub processes: u64,
    /// How many processes lack probes that they should have.
    pub unprobed_processes: u64,
    /// How many processes ended before any of the functions was found in them.
    pub missed_processes: u64,
}

impl Status {
    /// Returns `None` if no process has had the function yet.
    pub fn exposure(&self, function: FunctionId, was_called: bool) -> Option<Exposure> {
        self.exposures.get(&function).map(|&own| self.unseen.added_to(own, was_called))
    }
}

/// Holds the latest status. Its lock is held only to pass a pointer, so no reader stalls the session.
#[derive(Clone, Debug, Default)]
pub struct SharedStatus(Arc<Mutex<Arc<Status>>>);

impl SharedStatus {
    pub fn latest(&self) -> Arc<Status> {
        Arc::clone(&lock(&self.0))
    }

    pub(super) fn publish(&self, status: Status) {
        let status = Arc::new(status);
        *lock(&self.0) = status;
    }
}
