//! Decides whether a thread was waiting for worker threads or processes. The kernel sees only a sleep, a pipe
//! or a lock, so this also uses the thread's Python stack and who ended the wait.

use perfx_common::telemetry::Cause;
use perfx_common::telemetry::waits::{WaitInfo, flag};
use perfx_results::model::explanation::WorkerWaits;

use crate::trace::backend::bpf::telemetry::sampler::PERIOD_NS;
use crate::trace::pipeline::symbolize::Awaited;

/// Returns what one wait says about the workers, or `None` if it was not a wait for workers. `awaited`
/// comes from the stack on which the thread waited.
pub fn classify(wait: &WaitInfo, blocked_ns: u64, awaited: Option<Awaited>) -> Option<WorkerWaits> {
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
    // The thread that ended the wait may only have relayed the result of a child process. If that thread did
    // the work itself, the wait is charged to threads, even if a child process ran meanwhile.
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
        // One sample can stand for more time than a short wait lasted.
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

    /// Returns how many samples are attributed to worker processes, for a wait during which a child was
    /// busy.
    fn worker_samples(cause: Cause, flags: u16, awaited: Option<Awaited>) -> Option<u64> {
        let wait = WaitInfo { cause: cause as u16, flags, child_samples: 10, ..WaitInfo::default() };
        Some(classify(&wait, WAIT_NS, awaited)?.processes_cpu_ns / PERIOD_NS)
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
            assert_eq!(worker_samples(cause, flags, awaited), expected, "{cause:?} {flags} {awaited:?}");
        }
    }

    #[test]
    fn a_worker_that_waits_for_its_next_task_is_not_waiting_for_workers() {
        let wait = WaitInfo { cause: Cause::OtherIo as u16, ..WaitInfo::default() };
        assert!(classify(&wait, WAIT_NS, Some(Awaited::Message)).is_none());
    }
}
