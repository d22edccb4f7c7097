//! The numbers by which perfx and its kernel programs name processes and functions.

use crate::process::Pid;

/// Numbers a traced function, block or native function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub u16);

impl FunctionId {
    pub fn from_index(index: usize) -> Self {
        Self(index as u16)
    }

    /// Returns the function's place among the registry's entries.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Names a process in the kernel programs' tables: its pid namespace, and its pid in there.
///
/// A key stays the same through an exec, and a later process that gets the same pid has the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessKey(pub u64);

impl ProcessKey {
    /// Returns the key of a process that is in perfx's own pid namespace.
    pub fn in_own_namespace(pid: Pid) -> Self {
        Self(perfx_common::process::key(0, pid.raw().cast_unsigned()))
    }

    /// Returns the pid by which the process knows itself.
    pub fn inner_pid(self) -> Pid {
        Pid::from_raw(self.0 as u32)
    }

    /// Returns the key of the process that has this pid in the same namespace.
    pub fn with_inner_pid(self, pid: u32) -> Self {
        Self(perfx_common::process::key((self.0 >> 32) as usize, pid))
    }

    /// Returns whether [`Self::inner_pid`] is perfx's pid for the process too.
    pub fn is_in_own_namespace(self) -> bool {
        self == Self::in_own_namespace(self.inner_pid())
    }
}
