//! Tests the run loop and the tracking of processes, with no kernel program and no privilege.

mod harness;

use std::time::Duration;

use perfx_common::process::{Loss, window};
use perfx_results::model::{Ending, Warning};

use self::harness::{Harness, Server, WORK, until};
use crate::process::Pid;
use crate::trace::backend::{Backend, EventKind, Gates};
use crate::trace::ids::ProcessKey;
use crate::trace::session::SessionSummary;

fn traced_pids(summary: &SessionSummary) -> Vec<Pid> {
    summary.stats.functions[&WORK].by_process.keys().copied().collect()
}

fn sorted<const N: usize>(mut pids: [Pid; N]) -> [Pid; N] {
    pids.sort();
    pids
}

#[test]
fn a_trace_arms_once_and_disarms_when_its_duration_is_over() {
    let server = Server::start();
    let mut harness = Harness::new();
    harness.config.duration = Some(Duration::from_millis(30));
    let (summary, _) = harness.trace(server.pid, async {});

    let log = harness.engines.log(server.pid);
    assert_eq!((log.windows.len(), log.is_armed), (1, false));
    assert_eq!(harness.backend.window(server.key), Some(window::CLOSED));
    assert_eq!(summary.ending, Ending::Duration);
    assert!(summary.duration_ns >= 30_000_000);
    let exposure = summary.stats.functions[&WORK].exposure;
    assert_eq!(exposure.seen, exposure.life);
    assert_eq!(summary.warnings, []);
}

#[test]
fn the_roots_exit_ends_the_trace_and_leaves_its_call_open() {
    let mut server = Server::start();
    let harness = Harness::new();
    let (summary, _) = harness.trace(server.pid, async {
        harness.backend.start_call(server.key, WORK);
        server.stop();
    });

    assert_eq!(summary.ending, Ending::TargetExit);
    assert_eq!(summary.stats.functions[&WORK].open_call_count, 1);
    assert_eq!(harness.backend.processes().keys(), []);
}

#[test]
fn a_fork_is_traced_and_the_time_before_its_probes_counts_as_unseen() {
    let mut server = Server::start();
    let harness = Harness::new();
    let mut worker = server.pid;
    let (summary, _) = harness.trace(server.pid, async {
        worker = server.tell("fork");
        harness.backend.send(ProcessKey::in_own_namespace(worker), EventKind::Born { parent: server.key });
        harness.until_armed(worker).await;
        harness.end_trace();
    });

    assert_eq!(summary.ending, Ending::Count);
    assert_eq!(traced_pids(&summary), sorted([server.pid, worker]));
    let by_process = &summary.stats.functions[&WORK].by_process;
    assert_eq!(by_process[&server.pid].seen, by_process[&server.pid].life);
    assert!(by_process[&worker].seen.wall_ns < by_process[&worker].life.wall_ns);
    assert!(!harness.engines.log(worker).is_armed);
}

#[test]
fn without_following_children_a_fork_gets_no_engine() {
    let mut server = Server::start();
    let mut harness = Harness::new();
    harness.config.follows_children = false;
    let mut worker = server.pid;
    let (summary, _) = harness.trace(server.pid, async {
        worker = server.tell("fork");
        harness.backend.send(ProcessKey::in_own_namespace(worker), EventKind::Born { parent: server.key });
        harness.backend.lose(Loss::TableFull, 1);
        until(|| harness.status.latest().lost.contains(&("table_full", 1))).await;
        harness.end_trace();
    });

    assert_eq!(traced_pids(&summary), [server.pid]);
    assert_eq!(harness.engines.log(worker).attachments, 0);
}

#[test]
fn an_exec_ends_the_open_call_and_gives_the_process_a_new_engine_in_a_later_window() {
    let mut server = Server::start();
    let harness = Harness::new();
    let (summary, _) = harness.trace(server.pid, async {
        harness.backend.start_call(server.key, WORK);
        server.tell("exec");
        harness.backend.send(server.key, EventKind::Executed);
        until(|| harness.engines.log(server.pid).windows.len() == 2).await;
        harness.end_trace();
    });

    let log = harness.engines.log(server.pid);
    assert_eq!(log.attachments, 2);
    assert!(
        log.windows[0] < log.windows[1],
        "a call from before the exec must not pass for one of the new program"
    );
    assert_eq!(summary.stats.functions[&WORK].open_call_count, 1);
    assert_eq!(summary.stats.cost.hits, 1);
}

#[test]
fn a_reused_pid_is_a_new_process_that_starts_with_no_counts() {
    const IN_CONTAINER: ProcessKey = ProcessKey(1 << 32 | 7);
    let mut server = Server::start();
    let harness = Harness::new();
    let mut workers = Vec::new();
    let (summary, _) = harness.trace(server.pid, async {
        for hits in [300, 20] {
            // The session hears of the first worker's exit only with the birth of the second.
            if !workers.is_empty() {
                server.tell("kill");
            }
            let worker = server.tell("fork");
            workers.push(worker);
            harness.backend.set_foreign_key(worker, IN_CONTAINER);
            harness.backend.send(IN_CONTAINER, EventKind::Born { parent: server.key });
            harness.until_armed(worker).await;
            harness.backend.spend(IN_CONTAINER, Duration::from_micros(hits));
        }
        harness.end_trace();
    });

    assert_eq!(traced_pids(&summary), sorted([server.pid, workers[0], workers[1]]));
    assert_eq!(summary.stats.cost.hits, 320);
    assert!(!harness.engines.log(workers[0]).is_armed);
}

#[test]
fn a_fork_whose_event_was_lost_is_found_by_a_scan_and_its_time_until_then_is_unseen() {
    let mut server = Server::start();
    let harness = Harness::new();
    let mut worker = server.pid;
    let (summary, _) = harness.trace(server.pid, async {
        worker = server.tell("fork");
        harness.backend.lose(Loss::RingBufferFull, 3);
        harness.until_armed(worker).await;
        harness.end_trace();
    });

    let exposure = summary.stats.functions[&WORK].by_process[&worker];
    assert!(exposure.coverage() < 0.5, "{exposure:?}");
    assert_eq!(summary.lost[Loss::RingBufferFull as usize], 3);
}

#[test]
fn a_fork_for_which_the_kernel_has_no_room_is_warned_of_and_lowers_the_coverage() {
    let mut server = Server::start();
    let harness = Harness::new();
    let mut worker = server.pid;
    let (summary, _) = harness.trace(server.pid, async {
        harness.backend.fill();
        worker = server.tell("fork");
        harness.backend.send(server.key, EventKind::Forked);
        until(|| harness.status.latest().unseen.unprobed.wall_ns > 0).await;
        harness.end_trace();
    });

    assert_eq!(traced_pids(&summary), [server.pid]);
    assert!(
        matches!(&summary.warnings[..], [Warning::ProcessNotTraced { pid, .. }] if *pid == worker.into())
    );
    assert!(summary.stats.unseen.unprobed.wall_ns > 0);
}

#[test]
fn a_full_budget_cuts_the_open_call_and_the_probes_come_back_once_it_has_refilled() {
    let server = Server::start();
    let mut harness = Harness::new();
    harness.config.max_overhead = Some(0.05);
    let (summary, messages) = harness.trace(server.pid, async {
        harness.backend.start_call(server.key, WORK);
        until(|| {
            harness.backend.spend(server.key, Duration::from_millis(2));
            !harness.backend.disarmed_by_guard().is_empty()
        })
        .await;
        until(|| harness.engines.log(server.pid).windows.len() == 2).await;
        harness.end_trace();
    });

    let function = &summary.stats.functions[&WORK];
    assert_eq!([summary.stats.guard_gaps, function.cut_calls, function.open_call_count], [1, 1, 0]);
    assert!(
        function.exposure.life.wall_ns - function.exposure.seen.wall_ns > 900_000_000,
        "a bucket refills in a second"
    );
    assert_eq!(messages.iter().filter(|line| line.contains("--max-overhead")).count(), 1);
}
