//! Which engine can trace what, and what to say when one cannot.

use perfx_results::error::{Error, Result};

use super::{Aim, Engine, interpreter_uprobes, watch};
use crate::cpython::selection::Selection;
use crate::cpython::{Code, Kind, Runtime};
use crate::process::Process;

impl Engine {
    fn price(self, runtime: &Runtime) -> &'static str {
        match self {
            Self::Watch => "touches nothing; two traps a traced call",
            Self::Hook if runtime.version.minor >= 12 => {
                "runs a helper in the process; two uprobe hits a traced call"
            }
            Self::Hook => {
                "runs a helper in the process; two uprobe hits a traced call, and every call slows a little"
            }
            Self::Usdt | Self::Uprobe => "runs nothing in the process; two uprobe hits on every Python call",
        }
    }
}

pub fn check_interpreter(engine: Engine, process: &Process, runtime: &Runtime) -> Result<()> {
    match engine {
        Engine::Watch => watch::plan::check_interpreter(runtime),
        Engine::Hook => Ok(()),
        Engine::Usdt | Engine::Uprobe => interpreter_uprobes::points(engine, process, runtime).map(drop),
    }
}

/// Why `engine` cannot time `code`, on an interpreter that suits it.
pub fn obstacle(engine: Engine, runtime: &Runtime, code: &Code, has_function: bool) -> Option<String> {
    if engine != Engine::Watch {
        return None;
    }
    match (code.kind, runtime.version.minor) {
        _ if code.is_immortal => Some("its code is immortal, so watchpoints cannot fire on it".to_owned()),
        (Kind::Function, _) | (Kind::Coroutine, 11) => None,
        (Kind::Coroutine, ..11) => {
            Some("it is a coroutine, which the watch engine times from Python 3.11".to_owned())
        }
        (Kind::Coroutine, _) => (!has_function)
            .then(|| "it is a nested coroutine, with no one function object to watch".to_owned()),
        (Kind::AsyncGenerator, _) => {
            Some("it is an async generator, whose steps the watch engine cannot see".to_owned())
        }
        (kind, _) => Some(format!("it is a {}, whose steps the watch engine cannot see", kind.name())),
    }
}

pub fn check(
    engine: Engine,
    process: &Process,
    runtime: &Runtime,
    aims: &[Aim],
    name: impl Fn(u16) -> String,
) -> Result<()> {
    check_interpreter(engine, process, runtime)?;
    for Aim { function, copy } in aims {
        if let Some(obstacle) = obstacle(engine, runtime, &copy.code, copy.function.is_some()) {
            return Err(Error::refusal(
                format!("cannot watch {}: {obstacle}", name(*function)),
                "trace a function that it calls",
            ));
        }
    }
    let copies = aims.iter().map(|aim| &aim.copy);
    if engine == Engine::Hook
        && runtime
            .main_interpreter()
            .is_some_and(|main| copies.clone().any(|copy| ![0, main.gil_holder].contains(&copy.gil_holder)))
    {
        return Err(Error::refusal(
            "the hook engine does not reach subinterpreters",
            "trace a function of the main interpreter",
        ));
    }
    if engine == Engine::Watch { watch::plan::make(runtime, aims).map(drop) } else { Ok(()) }
}

/// Blocks need a helper, and before 3.12 one that was there when their module was compiled.
pub fn check_blocks(engine: Engine, selection: &Selection, attached_to: Option<&Runtime>) -> Result<()> {
    match attached_to {
        _ if selection.blocks.is_empty() => Ok(()),
        Some(runtime) if runtime.version.minor < 12 => Err(Error::refusal(
            format!("on Python {}, --block works only in a command that perfx launches", runtime.version),
            "use `perfx trace --block ... -- COMMAND`, or trace the function that holds the lines",
        )),
        _ if engine == Engine::Hook => Ok(()),
        _ => Err(Error::refusal(
            format!("the {} engine cannot time a block", engine.name()),
            "trace the function that holds the lines",
        )),
    }
}

/// Adds the other engines that can serve the request to a refusal, with what each costs.
pub fn with_alternatives(mut refusal: Error, runtime: &Runtime, can_serve: impl Fn(Engine) -> bool) -> Error {
    let offer = |engine: Engine| format!("--engine {} ({})", engine.name(), engine.price(runtime));
    let offers: Vec<String> =
        Engine::ALL.into_iter().filter(|&engine| can_serve(engine)).map(offer).collect();
    if !offers.is_empty() {
        refusal.fix = format!("use {}; or {}", offers.join(" or "), refusal.fix);
    }
    refusal
}
