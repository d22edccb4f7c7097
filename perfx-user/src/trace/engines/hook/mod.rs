//! The hook engine loads a helper into the process. Whenever a selected function starts, is suspended, is
//! resumed or ends, the helper writes an event to a ring, which [`crate::trace::recorder`] reads.

mod arena;
mod blocks;
mod engine;
mod exec_listener;
mod expressions;
mod factory;
mod folder;
mod helper_image;
mod injection;
mod mailbox;
mod pep768;
mod ptrace;
mod requests;
mod rules;
mod seccomp;
mod settings;
mod startup;
mod trampoline;

use perfx_results::error::{Error, Result};

use self::factory::HookFactory;
use super::spec::{Capabilities, EngineSpec};
use crate::cpython::Runtime;
use crate::trace::function_set::ProbeTarget;

pub static SPEC: EngineSpec = EngineSpec {
    name: "hook",
    capabilities: Capabilities {
        has_helper: true,
        uses_watchpoints: false,
        times_blocks: true,
        sees_suspensions: true,
    },
    maps: &["HELPER_THREADS"],
    uprobe_programs: &["native", "hook"],
    describe_cost,
    check_interpreter: |_, _| Ok(()),
    obstacle: |_, _, _| None,
    check_targets,
    start: |context| Ok(Box::new(HookFactory::start(context)?)),
};

fn describe_cost(runtime: &Runtime) -> &'static str {
    if runtime.version.minor >= 12 {
        "runs a helper in the process; under a microsecond a traced call"
    } else {
        "runs a helper in the process; under a microsecond a traced call, and every call slows a little"
    }
}

fn check_targets(runtime: &Runtime, targets: &[ProbeTarget]) -> Result<()> {
    if let Some(main) = runtime.main_interpreter()
        && targets.iter().any(|target| ![0, main.gil_holder].contains(&target.copy.gil_holder))
    {
        return Err(Error::refusal(
            "the hook engine does not reach subinterpreters",
            "trace a function of the main interpreter",
        ));
    }
    Ok(())
}
