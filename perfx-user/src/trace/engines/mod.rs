//! The engines, each of which is one way to see the calls of Python functions start and end.

#[cfg(test)]
pub mod fake;
pub mod hook;
mod interface;
mod interpreter_uprobes;
mod kind;
mod spec;
pub mod watch;

pub use self::interface::{
    DisarmReason, Engine, EngineFactory, EngineStatus, FoundFunctions, Helper, OpenCallState, Probed,
};
pub use self::kind::EngineKind;

pub use self::spec::{CalleeMode, Capabilities, EngineContext};
