//! The steps that every engine's hit goes through, before and after the engine's own rule.

use perfx_common::calls::CallTracker;
use perfx_common::process::{Loss, Trap};

use crate::call_tables::KernelTables;
use crate::state::{config, losses, processes, threads};
use crate::telemetry::{helper, marks, resources};
use crate::{bpf, clock};

/// The program's own running time is measured for only one hit in this many, because reading the clock is a
/// good part of a hit's cost.
const TIMING_INTERVAL: u64 = 16;

pub type KernelTracker = CallTracker<'static, KernelTables>;

/// Counts a hit in a traced process, and runs `rule` if that process's probes are armed.
///
/// `rule` gets the thread's tracker and the number of the window. It returns `None` if it cannot tell what
/// the hit means. The hit may then have been an end, so a new generation begins, and the calls that were in
/// flight are not reported.
#[inline(always)]
pub fn handle(trap: Trap, rule: impl FnOnce(&mut KernelTracker, u32) -> Option<()>) -> u32 {
    let now_ns = bpf::now_ns();
    let Some(thread) = threads::current() else { return 0 };
    let process = thread.process;
    let Some(stats) = processes::stats(process) else { return 0 };
    if let Some(window) = processes::open_window(process) {
        marks::set_in_hit(thread, true);
        clock::catch_up(thread, now_ns);
        if config::is_telemetry_on() {
            helper::read_activity(thread);
            resources::on_hit(thread, stats, now_ns, u64::MAX);
        }
        let mut tracker =
            CallTracker::new(KernelTables { process }, thread, now_ns, stats.generation(window));
        if rule(&mut tracker, window).is_none() {
            bpf::add(&mut stats.missed_hits, 1);
            losses::count(Loss::UnexpectedState);
        }
        marks::set_in_hit(tracker.thread, false);
    }
    count(&mut stats.hits[trap as usize], &mut stats.program_ns, now_ns);
    0
}

/// Counts a hit that began at `began_ns`, and adds an estimate of the program's running time to `time_ns`.
#[inline(always)]
pub fn count(hits: &mut u64, time_ns: &mut u64, began_ns: u64) {
    bpf::add(hits, 1);
    if hits.is_multiple_of(TIMING_INTERVAL) {
        bpf::add(time_ns, TIMING_INTERVAL * (bpf::now_ns() - began_ns));
    }
}
