//! Facts from all processes that decide whether a worker may run copies of the traced code.

use std::cell::Cell;

/// Libraries such as cloudpickle send a worker a copy of a function's code, and probes on the original miss
/// the copy's calls. What one process shows about the functions therefore matters to all the others.
#[derive(Default)]
pub struct CopyRisk {
    /// Whether a worker can get some function only as a copy.
    pub has_unimportable: Cell<bool>,
    /// Whether some function's name is bound to a wrapper object. Pickling that object copies the function.
    pub has_wrapped: Cell<bool>,
    /// How many processes have been found to run Python.
    pub pythons: Cell<u64>,
    /// Whether the trace is of a cgroup. Even a cgroup's only Python may be a worker, for a client outside
    /// it.
    pub is_cgroup: Cell<bool>,
}
