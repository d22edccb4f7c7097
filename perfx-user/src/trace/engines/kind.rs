//! The list of engines, and the checks of whether one can serve a request.

use perfx_results::error::{Error, Result};

use super::interface::EngineFactory;
use super::spec::{Capabilities, EngineContext, EngineSpec};
use super::{hook, interpreter_uprobes, watch};
use crate::cpython::selection::Selection;
use crate::cpython::{Code, Runtime};
use crate::process::Process;
use crate::trace::backend::CounterName;
use crate::trace::backend::bpf::adapter::Requirements;
use crate::trace::function_set::ProbeTarget;
use crate::trace::ids::FunctionId;
use crate::trace::privileges;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineKind {
    Watch,
    Hook,
    Usdt,
    Uprobe,
}

impl EngineKind {
    pub const ALL: [Self; 4] = [Self::Watch, Self::Hook, Self::Usdt, Self::Uprobe];

    fn spec(self) -> &'static EngineSpec {
        match self {
            Self::Watch => &watch::SPEC,
            Self::Hook => &hook::SPEC,
            Self::Usdt => &interpreter_uprobes::USDT,
            Self::Uprobe => &interpreter_uprobes::EVALUATION_LOOP,
        }
    }

    pub fn name(self) -> &'static str {
        self.spec().name
    }

    pub fn capabilities(self) -> Capabilities {
        self.spec().capabilities
    }

    /// Returns the optional eBPF maps that the engine uses.
    pub fn maps(self) -> &'static [&'static str] {
        self.spec().maps
    }

    /// Returns whether tracing `selection` with this engine is impossible without uprobes.
    pub fn needs_uprobes(self, selection: &Selection) -> bool {
        let Capabilities { has_helper, uses_watchpoints, .. } = self.capabilities();
        !(has_helper || uses_watchpoints) || !selection.natives.is_empty()
    }

    /// Returns whether tracing `selection` with this engine is impossible without eBPF.
    pub fn needs_bpf(self, selection: &Selection) -> bool {
        !self.capabilities().has_helper || !selection.natives.is_empty()
    }

    pub fn requirements<'a>(
        self,
        selection: &Selection,
        counters: Option<&'a [CounterName]>,
    ) -> Requirements<'a> {
        let replays = self.capabilities().has_helper;
        // A helper's traps are optional, so they are left out where perfx may not set a uprobe.
        let takes_traps = replays && counters.is_some() && privileges::is_administrator();
        let uses_uprobes = takes_traps || self.needs_uprobes(selection);
        Requirements {
            engine_maps: self.maps(),
            uprobe_programs: if uses_uprobes { self.spec().uprobe_programs } else { &[] },
            uses_watchpoints: self.capabilities().uses_watchpoints && selection.needs_python(),
            uses_uprobes,
            replays,
            counters,
        }
    }

    pub fn start<'a>(self, context: EngineContext<'a>) -> Result<Box<dyn EngineFactory + 'a>> {
        (self.spec().start)(context)
    }

    pub fn check_interpreter(self, process: &Process, runtime: &Runtime) -> Result<()> {
        (self.spec().check_interpreter)(process, runtime)
    }

    /// Says why the engine cannot time `code`, on an interpreter that suits it.
    pub fn obstacle(self, runtime: &Runtime, code: &Code, has_function: bool) -> Option<String> {
        (self.spec().obstacle)(runtime, code, has_function)
    }

    /// Refuses probe targets that the engine cannot trace in this process. `name_of` names a function for the
    /// error.
    pub fn check_targets(
        self,
        process: &Process,
        runtime: &Runtime,
        targets: &[ProbeTarget],
        name_of: impl Fn(FunctionId) -> String,
    ) -> Result<()> {
        self.check_interpreter(process, runtime)?;
        for ProbeTarget { function, copy } in targets {
            if let Some(obstacle) = self.obstacle(runtime, &copy.code, copy.function.is_some()) {
                return Err(Error::refusal(
                    format!("cannot watch {}: {obstacle}", name_of(*function)),
                    "trace a function that it calls",
                ));
            }
        }
        (self.spec().check_targets)(runtime, targets)
    }

    /// Refuses blocks that cannot be timed. Before 3.12 the helper must be loaded before a block's module is
    /// compiled, which rules out a running process. `attached_to` is the interpreter of such a process.
    pub fn check_blocks(self, selection: &Selection, attached_to: Option<&Runtime>) -> Result<()> {
        if selection.blocks.is_empty() {
            return Ok(());
        }
        if let Some(runtime) = attached_to.filter(|runtime| runtime.version.minor < 12) {
            return Err(Error::refusal(
                format!("on Python {}, --block works only in a command that perfx launches", runtime.version),
                "use `perfx trace --block ... -- COMMAND`, or trace the function that holds the lines",
            ));
        }
        if !self.capabilities().times_blocks {
            return Err(Error::refusal(
                format!("the {} engine cannot time a block", self.name()),
                "trace the function that holds the lines",
            ));
        }
        Ok(())
    }

    /// Adds the engines that can serve the request to a refusal's fix, with what each costs.
    pub fn offer_alternatives(
        mut refusal: Error,
        runtime: &Runtime,
        can_serve: impl Fn(Self) -> bool,
    ) -> Error {
        let offer =
            |engine: Self| format!("--engine {} ({})", engine.name(), (engine.spec().describe_cost)(runtime));
        let offers: Vec<String> =
            Self::ALL.into_iter().filter(|&engine| can_serve(engine)).map(offer).collect();
        if !offers.is_empty() {
            refusal.fix = format!("use {}; or {}", offers.join(" or "), refusal.fix);
        }
        refusal
    }
}
