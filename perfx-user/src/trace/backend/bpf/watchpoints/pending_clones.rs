//! Waits until the threads that a process is in the middle of creating exist.
//!
//! Half-way through `clone`, a new thread already has copies of its creator's watchpoints, enabled or
//! disabled as they were then. Until `clone` returns, perfx can neither list that thread nor enable or
//! disable its copies.

use std::fs;
use std::time::{Duration, Instant};

use crate::process::{Pid, Process};

const POLL_INTERVAL: Duration = Duration::from_millis(1);
const CLONE_TIMEOUT: Duration = Duration::from_millis(50);
/// A thread that has used this much more CPU time has finished any `clone` that it was in.
const MAX_CLONE_CPU_NS: u64 = 300_000;

/// Waits until every `clone` that has begun is over. Returns false if, at the timeout, some busy thread has
/// used too little CPU time to show that it has left `clone`.
pub fn wait_until_created(process: &Process) -> bool {
    let start = Instant::now();
    let threads = process.threads().into_iter();
    let mut busy: Vec<(Pid, u64)> =
        threads.filter_map(|thread| Some((thread, cpu_ns_if_busy(process, thread)?))).collect();
    while !busy.is_empty() && start.elapsed() < CLONE_TIMEOUT {
        std::thread::sleep(POLL_INTERVAL);
        busy.retain(|&(thread, before_ns)| {
            let now_ns = cpu_ns_if_busy(process, thread);
            now_ns.is_some_and(|now_ns| now_ns.saturating_sub(before_ns) < MAX_CLONE_CPU_NS)
        });
    }
    busy.is_empty()
}

/// Returns a thread's CPU time, if it is running or is blocked inside the kernel. A thread that is in an
/// ordinary sleep is not in `clone`.
fn cpu_ns_if_busy(process: &Process, thread: Pid) -> Option<u64> {
    let stat = fs::read(process.pid.path(&format!("task/{thread}/stat"))).ok()?;
    // The state follows the thread's name, which is in parentheses and may hold any bytes.
    let name_end = stat.iter().rposition(|&byte| byte == b')')?;
    let is_busy = matches!(stat.get(name_end + 2)?, b'R' | b'D');
    is_busy.then(|| process.thread_cpu_ns(thread).unwrap_or(0))
}
