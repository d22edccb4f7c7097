//! The traits through which the session reaches the kernel. They let unit tests run the session with a fake.

use std::collections::{BTreeSet, HashMap};

use perfx_common::calls::tree::PathNode;
use perfx_common::calls::{InFlightCall, TracedThread};
use perfx_common::process::{LOSS_CAUSES, ProcessStats};
use perfx_common::telemetry::InterpreterAddresses;
use perfx_results::error::Result;

use super::availability::Availability;
use super::cost::ProbeCosts;
use super::events::EventStream;
use super::records::{RecordStream, SchedulerEvents};
use super::uprobe_set::UprobeSet;
use crate::process::{Pid, Process};
use crate::trace::ids::ProcessKey;

pub trait Backend {
    fn processes(&self) -> &dyn ProcessTable;

    fn calls(&self) -> &dyn CallTable;

    /// Returns a handle for the guard's thread.
    fn gates(&self) -> Result<Box<dyn Gates>>;

    /// Returns the stream of forks and execs. Call this only once, inside a tokio runtime.
    fn take_events(&self) -> Result<Box<dyn EventStream>>;

    /// Returns the stream of completed calls and their telemetry. Call this only once.
    fn take_records(&self) -> Result<Box<dyn RecordStream>>;

    /// Returns an empty set of uprobes for a process. With a `guarded_as` key, the guard can close them.
    fn uprobes(&self, pid: Pid, guarded_as: Option<ProcessKey>) -> Box<dyn UprobeSet + '_>;

    /// Returns what the probes cost on this machine, as far as that has been measured.
    fn costs(&self) -> ProbeCosts;

    /// Returns which metrics the backend can measure.
    fn availability(&self) -> &Availability;
}

/// The processes for which the kernel programs keep statistics. The kernel programs add a tracked process's
/// children themselves.
pub trait ProcessTable {
    /// Adds a process, unless it is there already, and returns its key.
    fn track(&self, process: &Process) -> Result<ProcessKey>;

    /// Adds an entry with no counts, for a new process that has the key of one that was just removed.
    fn track_again(&self, key: ProcessKey);

    /// Removes all that the kernel programs hold about a process.
    fn untrack(&self, key: ProcessKey);

    /// Returns the keys of all processes but perfx's own.
    fn keys(&self) -> Vec<ProcessKey>;

    /// Returns a process's counts. There are none for perfx itself, or for a process that is not tracked.
    fn usage(&self, key: ProcessKey) -> Option<ProcessStats>;

    /// Returns whether every new process of the trace is added and announced without the session's help.
    fn reports_forks(&self) -> bool {
        true
    }

    /// Prepares for a process whose helper has its table of threads at the address `threads`. Returns `None`
    /// if the context switches of the process and its forks cannot be reported.
    fn add_helper(&self, process: &Process, key: ProcessKey, threads: u64) -> Option<SchedulerEvents>;

    /// Tells the kernel programs how to read a process's Python stacks, and leaves an existing entry as it
    /// is. Returns false if there is no room.
    fn add_interpreter(&self, key: ProcessKey, addresses: &InterpreterAddresses) -> bool;

    fn remove_interpreter(&self, key: ProcessKey);
}

/// What the kernel programs hold about calls that they have not reported. A token names one call in its
/// process.
pub trait CallTable {
    fn in_flight(&self, process: ProcessKey, token: u64) -> Option<InFlightCall>;

    /// Removes a process's calls in progress, and returns them with their tokens. Its gate must be closed.
    fn take_in_flight(&self, process: ProcessKey) -> Vec<(u64, InFlightCall)>;

    /// Returns the address of the kernel's `task_struct` for each of a process's threads, by the thread's id.
    fn tasks(&self, process: ProcessKey) -> HashMap<u32, u64>;

    fn thread(&self, task: u64) -> Option<TracedThread>;

    /// Returns how many calls have been lost, indexed by [`perfx_common::process::Loss`].
    fn losses(&self) -> Result<[u64; LOSS_CAUSES]>;

    /// Returns the nodes of the call tree, by the ids that the calls carry.
    fn paths(&self) -> HashMap<u64, PathNode>;
}

/// What the guard's thread needs to meter and disarm processes without the session.
///
/// Each process has a gate, which holds the number of its open window or is closed. The kernel programs
/// ignore a process whose gate is closed.
pub trait Gates: Send {
    fn usage(&self, process: ProcessKey) -> Option<ProcessStats>;

    fn window(&self, process: ProcessKey) -> Option<u32>;

    fn set_window(&self, process: ProcessKey, window: u32) -> Result<()>;

    /// Stops these processes' watchpoints and uprobes from firing. It does not wait for uprobes to close.
    fn disarm(&self, processes: &BTreeSet<ProcessKey>);

    /// Tells the watchdog that perfx is still running.
    fn send_heartbeat(&self);
}
