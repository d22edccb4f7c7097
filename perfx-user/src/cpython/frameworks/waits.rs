//! The library functions that show what a suspended task waits for.

use perfx_results::model::dump::TaskState;

/// Each row has the end of a file's path, functions in that file, and what they wait for.
const WAITS: &[(&str, &[&str], TaskState)] = &[
    ("/asyncio/tasks.py", &["sleep"], TaskState::Sleep),
    ("/asyncio/locks.py", &["acquire"], TaskState::Lock),
    ("/asyncio/locks.py", &["wait"], TaskState::Event),
    ("/asyncio/queues.py", &["get", "put"], TaskState::Queue),
    ("/asyncio/streams.py", &["_wait_for_data", "_drain_helper"], TaskState::Network),
    (
        "/asyncio/selector_events.py",
        &["sock_accept", "sock_connect", "sock_recv", "sock_recv_into", "sock_recvfrom", "sock_sendall"],
        TaskState::Network,
    ),
];

/// Returns what a task waits for whose innermost frame runs the function with this qualified name.
pub fn task_wait(file: &str, function: &str) -> Option<TaskState> {
    let name = function.rsplit('.').next()?;
    let (.., wait) =
        WAITS.iter().find(|(suffix, names, _)| file.ends_with(suffix) && names.contains(&name))?;
    Some(*wait)
}
