//! The watch engine puts hardware watchpoints on the reference counts of code objects.

mod engine;
pub mod plan;

use self::engine::WatchFactory;
use super::spec::{Capabilities, EngineSpec};
use crate::cpython::{Code, CodeKind, Runtime};

pub static SPEC: EngineSpec = EngineSpec {
    name: "watch",
    capabilities: Capabilities {
        has_helper: false,
        uses_watchpoints: true,
        times_blocks: false,
        sees_suspensions: false,
    },
    maps: &["WATCHED_CALLS", "RAISING", "SITES"],
    uprobe_programs: &[],
    describe_cost: |_| "touches nothing; two traps a traced call",
    check_interpreter: |_, runtime| plan::check_interpreter(runtime),
    obstacle,
    check_targets: |runtime, targets| plan::make(runtime, targets).map(drop),
    start: |context| Ok(Box::new(WatchFactory::new(context)?)),
};

fn obstacle(runtime: &Runtime, code: &Code, has_function: bool) -> Option<String> {
    if code.is_immortal {
        return Some("its code is immortal, so watchpoints cannot fire on it".to_owned());
    }
    match (code.kind, runtime.version.minor) {
        (CodeKind::Function, _) | (CodeKind::Coroutine, 11) => None,
        (CodeKind::Coroutine, ..11) => {
            Some("it is a coroutine, which the watch engine times from Python 3.11".to_owned())
        }
        (CodeKind::Coroutine, _) if has_function => None,
        (CodeKind::Coroutine, _) => {
            Some("it is a nested coroutine, with no one function object to watch".to_owned())
        }
        (CodeKind::AsyncGenerator, _) => {
            Some("it is an async generator, whose steps the watch engine cannot see".to_owned())
        }
        (kind, _) => Some(format!("it is a {}, whose steps the watch engine cannot see", kind.name())),
    }
}
