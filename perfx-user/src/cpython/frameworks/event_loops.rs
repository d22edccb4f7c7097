//! The functions by which a stack shows that its thread runs an event loop, and whether it is in a callback.

use perfx_results::model::breakdown::Place;

/// Each row has the end of a file's path, and functions in that file.
type Functions = [(&'static str, &'static [&'static str])];

/// These functions run a loop. Under uvloop, the innermost of them is the caller of each callback.
const RUNNERS: &Functions = &[
    ("/asyncio/base_events.py", &["run_until_complete", "run_forever", "_run_once"]),
    ("/asyncio/runners.py", &["run"]),
    ("/uvloop/__init__.py", &["run"]),
    ("/uvicorn/_compat.py", &["asyncio_run"]),
];
/// asyncio's own loop runs each callback through this.
const CALLBACK: &Functions = &[("/asyncio/events.py", &["_run"])];
/// A runner calls into these files for its own ends.
const LOOP_FILES: [&str; 3] = ["/asyncio/", "/selectors.py", "/uvloop/"];
/// A callback inside one of these is starting the program, or is waiting for perfx itself. It is no stall.
const EXEMPT: &Functions = &[
    ("<frozen importlib._bootstrap>", &["_find_and_load"]),
    ("/uvicorn/config.py", &["load"]),
    ("/starlette/routing.py", &["lifespan"]),
    ("/perfx/_trace.py", &["__enter__", "__exit__"]),
];

/// A coroutine in this function awaits a timer, and this variable has its delay in seconds.
const SLEEP: (&Functions, &str) = (&[("/asyncio/tasks.py", &["sleep"])], "delay");

/// Returns the variable with the timer's delay, if the function at `place` awaits one.
pub fn timer_variable(place: &Place) -> Option<&'static str> {
    is_among(place, SLEEP.0).then_some(SLEEP.1)
}

/// What a thread's event loop is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopState {
    /// The loop is waiting for events, or is busy with its own work or with the program's start.
    Between,
    /// The loop is running a callback, to which this many of the innermost frames belong.
    InCallback(usize),
}

fn is_among(place: &Place, functions: &Functions) -> bool {
    let name = place.function.rsplit('.').next().unwrap_or_default();
    functions.iter().any(|(suffix, names)| place.file.ends_with(suffix) && names.contains(&name))
}

/// Reads a stack, whose innermost frame is first. Returns `None` if its thread runs no event loop.
pub fn loop_state(stack: &[Place]) -> Option<LoopState> {
    let inner = &stack[..stack.iter().position(|place| is_among(place, RUNNERS))?];
    let is_callback = |called: &Place| {
        let is_asyncios_loop = stack[inner.len()].file.ends_with("/base_events.py");
        is_among(called, CALLBACK)
            || !is_asyncios_loop && !LOOP_FILES.iter().any(|file| called.file.contains(file))
    };
    if inner.last().is_some_and(is_callback) && !inner.iter().any(|place| is_among(place, EXEMPT)) {
        Some(LoopState::InCallback(inner.len()))
    } else {
        Some(LoopState::Between)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(frames: &[(&str, &str)]) -> Option<LoopState> {
        let place = |&(file, function): &(&str, &str)| Place {
            function: function.into(),
            file: file.into(),
            line: 1,
        };
        loop_state(&frames.iter().map(place).collect::<Vec<_>>())
    }

    #[test]
    fn a_callback_is_told_from_the_loops_own_waiting_under_asyncio_and_uvloop() {
        let view = ("/srv/app.py", "view");
        let run_once = ("/lib/asyncio/base_events.py", "BaseEventLoop._run_once");
        let runner = ("/lib/asyncio/runners.py", "Runner.run");
        assert_eq!(state(&[view]), None);
        assert_eq!(state(&[("/lib/selectors.py", "select"), run_once, runner]), Some(LoopState::Between));
        assert_eq!(
            state(&[view, ("/lib/asyncio/events.py", "Handle._run"), run_once]),
            Some(LoopState::InCallback(2))
        );
        assert_eq!(state(&[runner, view]), Some(LoopState::Between));
        assert_eq!(state(&[view, runner]), Some(LoopState::InCallback(1)));
        assert_eq!(
            state(&[view, ("/env/uvicorn/config.py", "Config.load"), runner]),
            Some(LoopState::Between)
        );
    }
}
