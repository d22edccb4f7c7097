//! Waits for threads that are being born. One that is half made has copied its parent's
//! watchpoints as they were, and can be neither listed nor switched until it is whole.

use std::fs;
use std::time::{Duration, Instant};

use crate::process::{Pid, Process};

const POLL: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_millis(50);
/// More CPU time than it takes to make a thread.
const CLONE_NS: u64 = 300_000;

/// Its CPU time so far, if it is running or held in the kernel. One that sleeps is in no `clone`.
fn busy_since(process: &Process, thread: Pid) -> Option<u64> {
    let read = |file| fs::read(process.pid.path(&format!("task/{thread}/{file}"))).ok();
    let stat = read("stat")?;
    let state = stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2)?;
    let runtime_ns = || String::from_utf8(read("schedstat")?).ok()?.split(' ').next()?.parse().ok();
    b"RD".contains(state).then(|| runtime_ns().unwrap_or(0))
}

/// True once every birth that had begun is over. False if a thread has not got on in time.
pub fn wait(process: &Process) -> bool {
    let (start, threads) = (Instant::now(), process.threads().into_iter());
    let mut busy: Vec<(Pid, u64)> =
        threads.filter_map(|thread| Some((thread, busy_since(process, thread)?))).collect();
    while !busy.is_empty() && start.elapsed() < PATIENCE {
        std::thread::sleep(POLL);
        busy.retain(|&(thread, before_ns)| {
            busy_since(process, thread).is_some_and(|now_ns| now_ns.saturating_sub(before_ns) < CLONE_NS)
        });
    }
    busy.is_empty()
}
