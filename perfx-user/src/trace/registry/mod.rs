//! What the session has found out about functions and processes, shared with the threads that read the calls.

mod driver_windows;
mod functions;
mod pids;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

pub use self::driver_windows::DriverWindows;
pub use self::functions::{Added, Definition, FunctionEntry, FunctionTable};
pub use self::pids::PidTable;
use super::ids::ProcessKey;
use crate::cpython::Runtime;
use crate::process::{Pid, Process};
use crate::sys::locking::lock;

/// A process that has traced functions, as another thread needs it in order to read its stacks.
pub struct TracedPython {
    pub process: Process,
    pub runtime: Runtime,
}

#[derive(Default)]
pub struct RegistryState {
    pub functions: FunctionTable,
    pub pids: PidTable,
    /// The running processes in which at least one traced function has been found.
    pub pids_with_functions: BTreeSet<Pid>,
    /// Those of them that run Python.
    pub pythons: BTreeMap<ProcessKey, Arc<TracedPython>>,
    pub drivers: DriverWindows,
    /// Whether `torch.compile` has compiled anything. It is `None` unless some process has imported PyTorch's
    /// compiler.
    pub torch_has_compiled: Option<bool>,
}

#[derive(Default)]
struct VersionedState {
    state: Mutex<RegistryState>,
    /// How many times the state has been locked in a way that allows changes.
    version: AtomicU64,
}

/// The session adds to the registry, and the pipeline, the live view and the exporters read it.
#[derive(Clone, Default)]
pub struct Registry(Arc<VersionedState>);

impl Registry {
    pub fn lock(&self) -> MutexGuard<'_, RegistryState> {
        let state = lock(&self.0.state);
        // The version changes under the lock, so a reader that sees the new version waits for the new state.
        self.0.version.fetch_add(1, Ordering::Release);
        state
    }

    /// Locks the registry without changing its version.
    pub fn lock_to_read(&self) -> impl Deref<Target = RegistryState> {
        lock(&self.0.state)
    }

    /// Returns a number that changes whenever the registry may have changed. It is zero for a new registry.
    /// Reading it takes no lock, so it is a cheap way to tell whether a copy is still valid.
    pub fn version(&self) -> u64 {
        self.0.version.load(Ordering::Acquire)
    }

    /// Remembers perfx's pid for the process with this key.
    pub fn add_pid(&self, key: ProcessKey, pid: Pid) {
        let RegistryState { pids, pids_with_functions, .. } = &mut *self.lock();
        pids.add(key, pid, pids_with_functions);
    }
}
