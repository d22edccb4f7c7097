//! The engines, each of which is one way to see the calls of Python functions start and end.

#[cfg(test)]
pub mod fake;
pub mod hook;
pub mod interface;
mod interpreter_uprobes;
mod kind;
mod spec;
pub mod watch;

pub use self::interface::{
    DisarmReason, EngineFactory, EngineStatus, FoundFunctions, Helper, OpenCallState, Probed,
};
pub use self::kind::EngineKind;

pub use {self::kind::EngineKind as Engine, super::function_set::ProbeTarget as Aim}; // TEMPORARY
// TEMPORARY
pub mod capabilities {
    use crate::cpython::{Code, Runtime};
    pub fn check_interpreter(
        engine: super::EngineKind,
        process: &crate::process::Process,
        runtime: &Runtime,
    ) -> perfx_results::error::Result<()> {
        engine.check_interpreter(process, runtime)
    }
    pub fn obstacle(engine: super::EngineKind, runtime: &Runtime, code: &Code, has: bool) -> Option<String> {
        engine.obstacle(runtime, code, has)
    }
}
pub use self::spec::{Capabilities, EngineContext};
