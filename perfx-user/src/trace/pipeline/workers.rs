//! Tells a wait for workers from the sleep, the pipe or the lock through which a library waits.

use perfx_common::telemetry::Cause;
use perfx_common::telemetry::waits::{Wait, flag};
use perfx_results::model::breakdown::Place;
use perfx_results::model::explanation::WorkerWaits;

use crate::trace::backend::bpf::telemetry::sampler::PERIOD_NS;

/// What a library function waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// Workers, which may be threads or processes.
    Workers,
    Processes,
    /// A message from another process, which may be a worker or the one that hands out the work.
    Message,
}

/// The end of a file's path, functions there, and what they wait for.
const WAITING_FUNCTIONS: [(&str, &[&str], Awaited); 11] = [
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

pub fn awaited_at(Place { function, file, .. }: &Place) -> Option<Awaited> {
    let name = function.rsplit('.').next()?;
    let found =
        WAITING_FUNCTIONS.iter().find(|(ending, names, _)| file.ends_with(ending) && names.contains(&name));
    found.map(|(.., awaited)| *awaited)
}

/// What one wait tells of the workers. `None` if it was no wait for workers.
pub fn describe(wait: &Wait, blocked_ns: u64, awaited: Option<Awaited>) -> Option<WorkerWaits> {
    let has = |flag| wait.flags & flag != 0;
    let blocked_on = Cause::numbered(wait.cause);
    let children_cpu_ns = wait.child_samples.saturating_mul(PERIOD_NS);
    let is_for_workers = match (blocked_on, awaited) {
        (Cause::Gil | Cause::Disk, _) => false,
        (Cause::Workers, _) | (_, Some(Awaited::Workers | Awaited::Processes)) => true,
        (_, Some(Awaited::Message)) => has(flag::BY_CHILD) || children_cpu_ns >= blocked_ns / 2,
        (Cause::Lock, None) => has(flag::BY_WORKER),
        (Cause::OtherIo, None) => has(flag::BY_CHILD),
        (_, None) => false,
    };
    if !is_for_workers {
        return None;
    }
    let mut waits = WorkerWaits::default();
    // If a thread did the work itself, a child process that ran meanwhile has nothing to do with it.
    let may_be_relayed =
        has(flag::BY_CHILD) || has(flag::BY_UNSEEN_THREAD) && children_cpu_ns > wait.expected_ns;
    if has(flag::HANDED_OVER) && !may_be_relayed && awaited != Some(Awaited::Processes) {
        waits.busy_threads_ns = wait.expected_ns.min(blocked_ns);
        return Some(waits);
    }
    let is_for_processes = blocked_on == Cause::Workers
        || awaited == Some(Awaited::Processes)
        || has(flag::BY_CHILD)
        || children_cpu_ns > 0;
    if is_for_processes {
        waits.for_processes_ns = blocked_ns;
        waits.processes_cpu_ns = children_cpu_ns;
        // A sample can stand for more than a short wait lasted.
        waits.busy_processes_ns = children_cpu_ns.min(blocked_ns + PERIOD_NS);
    } else if blocked_on == Cause::Sleep {
        waits.polled_ns = blocked_ns;
    }
    Some(waits)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAIT_NS: u64 = 10 * PERIOD_NS;

    /// The CPU time that is put down to worker processes, in samples, while a child is busy.
    fn beside_a_child(cause: Cause, flags: u16, awaited: Option<Awaited>) -> Option<u64> {
        let wait = Wait { cause: cause as u16, flags, child_samples: 10, ..Wait::default() };
        Some(describe(&wait, WAIT_NS, awaited)?.processes_cpu_ns / PERIOD_NS)
    }

    #[test]
    fn a_busy_child_counts_only_for_a_wait_that_is_tied_to_it() {
        let by_child = flag::HANDED_OVER | flag::BY_CHILD;
        for (cause, flags, awaited, expected) in [
            (Cause::Sleep, 0, Some(Awaited::Workers), Some(10)),
            (Cause::Sleep, 0, None, None),
            (Cause::OtherIo, flag::BY_CHILD, None, Some(10)),
            (Cause::OtherIo, 0, None, None),
            (Cause::Network, flag::BY_CHILD, Some(Awaited::Message), Some(10)),
            (Cause::Network, flag::BY_CHILD, None, None),
            (Cause::Lock, by_child, Some(Awaited::Workers), Some(10)),
            (Cause::Lock, flag::HANDED_OVER, Some(Awaited::Workers), Some(0)),
            (Cause::Lock, flag::HANDED_OVER | flag::BY_UNSEEN_THREAD, Some(Awaited::Workers), Some(10)),
            (Cause::Lock, by_child, None, None),
            (Cause::Gil, 0, Some(Awaited::Processes), None),
        ] {
            assert_eq!(beside_a_child(cause, flags, awaited), expected, "{cause:?} {flags} {awaited:?}");
        }
    }

    #[test]
    fn a_worker_that_waits_for_its_next_task_is_not_waiting_for_workers() {
        let wait = Wait { cause: Cause::OtherIo as u16, ..Wait::default() };
        assert!(describe(&wait, WAIT_NS, Some(Awaited::Message)).is_none());
    }
}
