//! The traits through which the session drives any engine.
//!
//! The session has one [`EngineFactory`], which makes an [`Engine`] for each process that runs Python. The
//! engines are called only from the session's thread.

use std::collections::HashSet;
use std::path::Path;
use std::rc::Rc;

use perfx_common::calls::InFlightCall;
use perfx_results::error::Result;

use crate::cpython::Runtime;
use crate::process::Process;
use crate::trace::backend::HelperRequest;
use crate::trace::function_set::{ProbeTarget, TargetId};
use crate::trace::ids::{FunctionId, ProcessKey};

/// Holds what one engine needs for the whole trace.
pub trait EngineFactory {
    /// Returns the engine for one process. It has no probe targets yet, and is disarmed.
    fn attach(&self, process: Process, key: ProcessKey, runtime: Rc<Runtime>)
    -> Result<Box<dyn Engine + '_>>;

    /// Prepares for a command that perfx is about to launch. Returns a folder to put first on its
    /// `PYTHONPATH`.
    fn prepare_launch(&self) -> Result<Option<&Path>> {
        Ok(None)
    }

    /// Returns the request for which a helper of this trace is waiting in the process's mailbox. This reads the
    /// process's mappings, so [`Helper::pending_request`] is much faster.
    fn pending_request(&self, _process: &Process) -> Option<HelperRequest> {
        None
    }

    /// Answers a helper in a process that has no engine, so that its thread does not wait.
    fn decline(&self, _process: &Process, _request: HelperRequest) {}

    /// Releases the resources that no living process needs any more. The session calls this every few
    /// seconds.
    fn prune(&self) {}

    /// Returns the kernel's own count of hits on the watchpoints that have been closed.
    fn watchpoint_hits(&self) -> u64 {
        0
    }
}

/// One engine's probes in one process. Dropping it removes whatever perfx holds outside that process.
pub trait Engine {
    /// Begins to replace the earlier probe targets with these. [`Self::probed`] shows when that is done.
    fn set_targets(&mut self, targets: &[ProbeTarget]) -> Result<()>;

    /// Arms the probes for the window with this number.
    fn arm(&mut self, window: u32) -> Result<()>;

    fn disarm(&mut self, reason: DisarmReason) -> Result<()>;

    /// Goes on with work that takes time, on each tick. Returns true if the probe targets should be checked
    /// now.
    fn poll(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Begins to remove what the engine has put into the process. The removal is complete once
    /// [`Self::status`] no longer says that the engine is busy.
    fn detach(&mut self) {}

    /// Returns what the probes report now, or `None` while that is changing. `wanted` is what they should
    /// report.
    fn probed(&self, wanted: &[ProbeTarget]) -> Option<Probed>;

    fn status(&self) -> EngineStatus {
        EngineStatus::default()
    }

    /// Finds out what has become of a call whose start the kernel programs have seen, and whose end they have
    /// not.
    fn open_call_state(&self, _frame: u64, _call: &InFlightCall) -> OpenCallState {
        OpenCallState::Open
    }

    /// Returns the helper in the process, if the engine works through one.
    fn helper(&mut self) -> Option<&mut dyn Helper> {
        None
    }
}

/// perfx's side of the code that an engine has loaded into a process.
pub trait Helper {
    /// Works out the reply to a request. The helper's thread waits until [`Self::flush`].
    fn handle_request(&mut self, request: HelperRequest) -> FoundFunctions;

    /// Tells the helper of the functions that have been found in any process, and sends the reply that is
    /// due.
    fn flush(&mut self);

    /// Returns whether the helper counts a copy of a function's code as the function, wherever the copy comes
    /// from.
    fn recognizes_copies(&self) -> bool;
    /// Returns whether the helper is at work for this trace. Until then, the engine may not know its mailbox.
    fn is_installed(&self) -> bool;
    /// Returns the request for which the helper is waiting in its mailbox.
    fn pending_request(&self) -> Option<HelperRequest>;
    /// Returns whether the helper has recorded the start of the call with this token, and not its end.
    fn is_admitted(&self, token: u64) -> bool;
    /// Switches on the events of the functions whose calls are admitted again.
    fn switch_on(&self);
    /// Says whether the kernel programs are to leave the process's waits unexplained.
    fn skip_waits(&self, is_skipping: bool);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisarmReason {
    WindowClosed,
    /// perfx is about to be stopped, so nothing in the process may wait for it.
    Suspending,
}

#[derive(Default)]
pub struct Probed {
    /// The probe targets whose calls are reported now.
    pub reported: HashSet<TargetId>,
    /// Wanted probe targets that are not reported yet, but will be before they next run.
    pub awaited: HashSet<TargetId>,
}

impl Probed {
    pub fn reporting(reported: HashSet<TargetId>) -> Self {
        Self { reported, awaited: HashSet::new() }
    }
}

#[derive(Clone, Copy, Default)]
pub struct EngineStatus {
    /// Whether the engine is in the middle of attaching or detaching, and should be polled often.
    pub is_busy: bool,
    /// How many watchpoints each thread has while the engine is armed.
    pub watchpoints: usize,
}

/// The functions that the helper begins to report as a result of one request.
#[derive(Default)]
pub struct FoundFunctions {
    pub functions: Vec<FunctionId>,
    /// Whether they may have been called already.
    pub are_late: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OpenCallState {
    Open,
    /// The call has ended without a hit.
    EndedUnseen,
    /// What the kernel program took for the start of a call was something else.
    NoCall,
}
