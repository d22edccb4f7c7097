//! The library functions in which a thread waits for workers.

use perfx_results::model::breakdown::Place;

/// What a library function waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// The function waits for workers, which may be threads or processes.
    Workers,
    /// The function waits for workers that are known to be processes.
    Processes,
    /// The function waits for a message from another process. That process may be a worker, or the
    /// one that hands out the work.
    Message,
}

/// Each row has the end of a file's path, functions in that file, and what they wait for.
const WAIT_FUNCTIONS: [(&str, &[&str], Awaited); 11] = [
    ("/threading.py", &["join", "start"], Awaited::Workers),
    ("/queue.py", &["join"], Awaited::Workers),
    ("/concurrent/futures/_base.py", &["result", "exception", "wait", "as_completed"], Awaited::Workers),
    ("/multiprocessing/pool.py", &["wait", "next", "join"], Awaited::Workers),
    ("/joblib/parallel.py", &["_retrieve", "retrieve"], Awaited::Workers),
    ("/multiprocessing/process.py", &["join"], Awaited::Processes),
    ("/multiprocessing/queues.py", &["join"], Awaited::Processes),
    ("/subprocess.py", &["wait", "communicate"], Awaited::Processes),
    ("/torch/utils/data/dataloader.py", &["_try_get_data"], Awaited::Processes),
    ("/multiprocessing/queues.py", &["get"], Awaited::Message),
    ("/multiprocessing/connection.py", &["recv", "recv_bytes", "poll", "wait"], Awaited::Message),
];

/// Returns what the function at `place` waits for, if it is a known one.
pub fn awaited_at(place: &Place) -> Option<Awaited> {
    let name = place.function.rsplit('.').next()?;
    let (.., awaited) = WAIT_FUNCTIONS
        .iter()
        .find(|(suffix, names, _)| place.file.ends_with(suffix) && names.contains(&name))?;
    Some(*awaited)
}
