//! The functions in which a coroutine waits for work that it has handed to other tasks or to a thread.
//!
//! Such a coroutine awaits a plain future, so its chain of awaits does not lead to the work. These rows say
//! which of its variables does.

/// A function's part in a hand-off. Each text is an expression over the function's variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handoff {
    /// The function waits for the task, or for the set or list of tasks, that the expression gives.
    ToTasks(&'static str),
    /// The function waits for the thread whose [`Self::Worker`] has the object that the expression gives.
    ToThread(&'static str),
    /// The function runs a job in a worker thread. The first expression that can be read identifies the job.
    Worker(&'static [&'static str]),
    /// The function only lets the event loop run its other tasks.
    ToLoop,
}

const ANYIO: &str = "/anyio/_backends/_asyncio.py";
const ASGIREF: &str = "/asgiref/sync.py";

/// Each row has the end of a file's path, a function in that file, and its part.
const HANDOFFS: &[(&str, &str, Handoff)] = &[
    // This is the await of a task that is written in Python, such as those of nest_asyncio.
    ("/asyncio/futures.py", "__await__", Handoff::ToTasks("self")),
    ("/asyncio/tasks.py", "__sleep0", Handoff::ToLoop),
    ("/asyncio/tasks.py", "_wait", Handoff::ToTasks("fs")),
    // From 3.12 `wait_for` awaits its argument directly, and needs no hand-off.
    ("/asyncio/tasks.py", "wait_for", Handoff::ToTasks("fut")),
    ("/asyncio/taskgroups.py", "__aexit__", Handoff::ToTasks("self._tasks")),
    ("/asyncio/threads.py", "to_thread", Handoff::ToThread("func_call")),
    ("/concurrent/futures/thread.py", "run", Handoff::Worker(&["self.fn", "self.task[0]"])),
    ("/starlette/middleware/base.py", "call_next", Handoff::ToTasks("task_group._tasks")),
    (ANYIO, "__aexit__", Handoff::ToTasks("self._tasks")),
    (ANYIO, "run_sync_in_worker_thread", Handoff::ToThread("future")),
    (ANYIO, "_run_job", Handoff::Worker(&["future"])),
    // Earlier releases of anyio run the job in the thread's own loop.
    (ANYIO, "run", Handoff::Worker(&["future"])),
    (ASGIREF, "__call__", Handoff::ToThread("task_context")),
    (ASGIREF, "thread_handler", Handoff::Worker(&["task_context"])),
];

impl Handoff {
    /// Returns the part of the function with this qualified name, if it has one.
    pub fn of(file: &str, function: &str) -> Option<Self> {
        let name = function.rsplit('.').next()?;
        let (.., handoff) =
            HANDOFFS.iter().find(|(suffix, known, _)| file.ends_with(suffix) && *known == name)?;
        Some(*handoff)
    }
}
