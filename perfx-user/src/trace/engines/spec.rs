//! The description that each engine gives of itself: what it can do, what it needs and how it starts.

use perfx_results::error::{Context, Result};

use super::interface::EngineFactory;
use crate::cpython::{Code, Runtime};
use crate::process::Process;
use crate::trace::backend::Backend;
use crate::trace::backend::bpf::adapter::BpfBackend;
use crate::trace::diagnostics::Diagnostics;
use crate::trace::function_set::{FunctionSet, ProbeTarget};
use crate::trace::recorder::Recorder;

/// How an engine works, as far as other code must know. Code asks for these, and never for an engine's name.
#[derive(Clone, Copy)]
#[allow(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Capabilities {
    /// The engine loads a helper into the process. A helper is inherited by forks, reports imports, notices
    /// freed code by itself, and must be told to uninstall itself.
    pub has_helper: bool,
    /// The engine uses watchpoints and no uprobes. Its probe targets can change only while it is disarmed.
    pub uses_watchpoints: bool,
    /// The engine can time a range of lines.
    pub times_blocks: bool,
    /// The engine sees each suspension of a coroutine, and so can split the coroutine's time.
    pub sees_suspensions: bool,
}

pub struct EngineSpec {
    pub name: &'static str,
    pub capabilities: Capabilities,
    /// The optional eBPF maps that the engine uses.
    pub maps: &'static [&'static str],
    /// The programs that the engine is sure to put on uprobes. They are loaded at the start.
    pub uprobe_programs: &'static [&'static str],
    /// Says in a few words what the engine does to a process, and what that costs.
    pub describe_cost: fn(&Runtime) -> &'static str,
    /// Refuses an interpreter on which the engine cannot work.
    pub check_interpreter: fn(&Process, &Runtime) -> Result<()>,
    /// Says why the engine cannot time this code. The `bool` says whether the code has a single lasting
    /// function object, which a nested function lacks.
    pub obstacle: fn(&Runtime, &Code, bool) -> Option<String>,
    /// Refuses probe targets that the engine cannot trace together.
    pub check_targets: fn(&Runtime, &[ProbeTarget]) -> Result<()>,
    pub start: for<'a> fn(EngineContext<'a>) -> Result<Box<dyn EngineFactory + 'a>>,
}

/// What an engine is given for the length of a trace.
#[derive(Clone, Copy)]
pub struct EngineContext<'a> {
    pub backend: &'a dyn Backend,
    /// The same backend, if it is the one with eBPF.
    pub bpf: Option<&'a BpfBackend>,
    /// Only an engine with a helper gets a recorder.
    pub recorder: Option<&'a Recorder>,
    pub functions: &'a FunctionSet<'a>,
    pub diagnostics: &'a Diagnostics,
    pub follows_children: bool,
    pub splits_by_test: bool,
    pub callees: CalleeMode,
    pub probes_gpu_drivers: bool,
}

impl<'a> EngineContext<'a> {
    /// Returns the backend, for an engine that cannot work without eBPF.
    pub fn require_bpf(&self) -> Result<&'a BpfBackend> {
        self.bpf.ok_or("it needs eBPF").or_fail("start the engine")
    }
}

/// Which of the functions that the traced functions call are timed too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CalleeMode {
    /// Those that take long enough to be worth their cost.
    Auto,
    All,
    None,
}
