//! What the session has found out about functions and processes, shared with the threads that read the calls.

mod driver_windows;
mod functions;
mod pids;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

pub use self::driver_windows::DriverWindows;
pub use self::functions::{Added, Definition, FunctionEntry, FunctionTable};
pub use self::pids::PidTable;
use crate::process::Pid;
use crate::sys::locking::lock;

#[derive(Default)]
pub struct RegistryState {
    pub functions: FunctionTable,
    pub pids: PidTable,
    /// The running processes in which at least one traced function has been found.
    pub pids_with_functions: BTreeSet<Pid>,
    pub drivers: DriverWindows,
    /// Whether `torch.compile` has compiled anything. It is `None` unless some process has imported PyTorch's
    /// compiler.
    pub torch_has_compiled: Option<bool>,
}

/// The session adds to the registry, and the pipeline, the live view and the exporters read it.
#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<RegistryState>>);

impl Registry {
    pub fn lock(&self) -> MutexGuard<'_, RegistryState> {
        lock(&self.0)
    }

    /// Remembers perfx's pid for the process with this key.
    pub fn add_pid(&self, key: super::ids::ProcessKey, pid: Pid) {
        let RegistryState { pids, pids_with_functions, .. } = &mut *self.lock();
        pids.add(key, pid, pids_with_functions);
    }
}
