//! perfx copes with a target that is stuck or keeps changing, and with being stopped or killed itself.

use std::fs;
use std::process::Command;
use std::time::Instant;

use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer, is_in_state, perfx, send, while_frozen};
use perfx_tests::workload::Workload;
use rustix::process::Signal;
use serde_json::json;

use crate::hard_targets::setup::{
    WATCH_AND_HOOK, assert_exact_with, attach_with, start_target, trace_arguments, try_to_attach,
};
use crate::support::assertions::assert_warns;
use crate::support::json::{losses, number};
use crate::support::processes::{start_in_container, take_registers, wait_until};

fn wait_for_system_call(pid: u32, call: i64) {
    wait_until(|| {
        fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap().starts_with(&format!("{call} "))
    });
}

#[test]
fn a_target_that_sleeps_for_an_hour_or_holds_the_gil_shows_the_call_that_it_is_in() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let cases = [
        ("service.nap", "3600".to_owned(), libc::SYS_clock_nanosleep, &WATCH_AND_HOOK[..]),
        ("self_checking.hold_the_gil", format!("'{}'", pipe.display()), libc::SYS_openat, &["watch"]),
    ];
    for (function, argument, call, engines) in cases {
        let mut workload = start_target(&Python::conda(14));
        workload.send(&format!("{function}({argument})"));
        wait_for_system_call(workload.pid, call);
        for engine in engines {
            let trace = format!("trace --pid {} --func {function} --engine {engine}", workload.pid);
            let result = tracer::run(&format!("{trace} --duration 1ms --format json")).json();
            let function = &result["functions"][0];
            assert_eq!(json!([function["calls"], function["open_call_count"]]), json!([0, 1]), "{engine}");
        }
    }
}

#[test]
fn threads_that_come_and_go_while_the_helper_is_loaded_are_counted() {
    for python in [Python::conda(10), Python::conda(13), Python::free_threaded()] {
        let mut workload = start_target(&python);
        workload.ask("(settle := service.churn(200))");
        let tracer = Tracer::attach(workload.pid, "--func service.marked --engine hook");
        let counted = workload.ask("settle()");
        let result = tracer.stop().json();
        assert_eq!(result["functions"][0]["errors"], counted, "{}: {}", python.label, result["lost"]);
    }
}

/// Without a GIL, events that are switched off during a pause can go off after its end, and calls are then missed.
#[test]
fn a_paused_helper_keeps_a_functions_events_without_a_gil() {
    let mut workload = start_target(&Python::free_threaded());
    let events = "service.first() or sys.monitoring.get_local_events(4, service.first.__code__)";
    let tracer = Tracer::attach(workload.pid, "--func service.first --engine hook");
    let while_tracing = workload.ask(events);
    assert_ne!(while_tracing, 0);
    tracer.signal(Signal::TSTP);
    wait_until(|| is_in_state(tracer.pid(), 'T'));
    assert_eq!(workload.ask(events), while_tracing);
}

/// Starts `workloads/driver.py` as pid 1 of a new pid namespace, where a test can choose the next pid. Its
/// first child gets pid 500. When that pid is reused, a perfx inside the namespace sees the same pid again. A
/// perfx outside sees a new pid, but the process has the same key in perfx's eBPF maps.
fn with_own_pids() -> (Workload, u32) {
    let (mut workload, outer_pid) = start_in_container("exec \"$0\"", &Python::conda(12));
    workload.ask("(fork := __import__('process_quirks').fork_with_pid), (work := lambda: service.repeat(service.first, 7))");
    workload.ask("(finish := fork(500, work))");
    (workload, outer_pid)
}

fn only_child(pid: u32) -> u32 {
    fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().parse().unwrap()
}

/// Starts perfx inside the target's namespaces, and returns it with its pid as the test sees it. A shell runs
/// between nsenter and perfx, because nsenter would otherwise stop itself when the test stops perfx.
fn trace_from_inside(outer_pid: u32, arguments: &str) -> (Tracer, u32) {
    let mut command = Command::new("nsenter");
    command.args([
        "--target",
        &outer_pid.to_string(),
        "--pid",
        "--mount",
        "sh",
        "-c",
        "\"$0\" \"$@\"; exit $?",
    ]);
    let tracer = Tracer::armed(command.arg(paths::perfx()).args(arguments.split(' ')).arg("--no-save"));
    let pid = only_child(only_child(tracer.pid()));
    (tracer, pid)
}

#[test]
fn another_process_that_gets_the_targets_pid_is_not_traced() {
    for engine in WATCH_AND_HOOK {
        let (mut workload, outer_pid) = with_own_pids();
        let (tracer, pid) = trace_from_inside(outer_pid, &trace_arguments(500, engine));
        while_frozen(pid, || workload.ask("finish(), fork(500, work)(), (finish := fork(500, work))"));
        assert_eq!(tracer.wait().json()["functions"][0]["calls"], 7, "{engine}");
        let maps = fs::read_to_string(format!("/proc/{}/maps", only_child(outer_pid))).unwrap();
        assert!(!maps.contains("perfx-helper") && workload.ask("finish()") == 0);
    }
}

#[test]
fn a_worker_that_gets_a_dead_workers_pid_is_a_new_process() {
    for (engine, is_inside) in [("watch", true), ("hook", true), ("hook", false)] {
        let (mut workload, outer_pid) = with_own_pids();
        let (tracer, pid) = if is_inside {
            trace_from_inside(outer_pid, &trace_arguments(1, engine))
        } else {
            let tracer = attach_with(outer_pid, engine);
            let pid = tracer.pid();
            (tracer, pid)
        };
        while_frozen(pid, || workload.ask("finish(), (finish := fork(500, work))"));
        wait_for_system_call(only_child(outer_pid), libc::SYS_read);
        if engine == "hook" {
            // The reload makes the helper wait for an answer from perfx. By the time perfx answers, it has
            // learnt of the new process.
            workload.ask("__import__('importlib').reload(service)");
        }
        workload.ask("finish()");
        send(pid, Signal::INT);
        let result = tracer.wait().json();
        assert_eq!(losses(&result), [""; 0]);
        if engine == "hook" {
            assert_eq!(result["functions"][0]["calls"], 14, "inside: {is_inside}");
        } else {
            assert_warns(&result, "before its probes were armed");
        }
    }
}

#[test]
fn a_child_that_ends_or_executes_with_none_of_the_functions_found_is_warned_of() {
    let execute = "os.execv('/bin/true', ['true'])";
    for (engine, ending) in [("watch", "pass"), ("watch", execute), ("hook", execute)] {
        let mut workload = start_target(&Python::conda(13));
        let tracer = attach_with(workload.pid, engine);
        // The child sleeps first, because even a process that has run for a while can import and call a
        // traced function just before it ends. So perfx must warn whatever the child's age.
        let child = format!("import os, time; time.sleep(2.1); {ending}");
        workload.ask(&format!("__import__('subprocess').call([sys.executable, '-c', {child:?}])"));
        // A child that runs no Python needs no warning.
        workload.ask("os.system('true')");
        // Under hook there is no warning: the child has had a helper from its start, and the helper would
        // have reported an import of the traced module.
        let warnings = tracer.stop().json()["warnings"].to_string();
        assert_eq!(warnings.contains("1 Python process ended"), engine != "hook", "{engine}: {warnings}");
    }
}

#[test]
fn a_child_that_is_older_than_the_trace_and_ends_with_none_of_the_functions_found_is_warned_of() {
    let mut workload = start_target(&Python::conda(13));
    let child =
        "__import__('subprocess').Popen([sys.executable, '-c', 'print(); input()'], -1, None, -1, -1)";
    workload.ask(&format!("(child := {child}).stdout.readline()"));
    // The end of multiprocessing's resource tracker needs no warning.
    let tracker = "__import__('multiprocessing.resource_tracker').resource_tracker._resource_tracker";
    workload.ask(&format!("{tracker}.ensure_running()"));
    let tracer = attach_with(workload.pid, "watch");
    workload.ask(&format!("{tracker}._stop(), child.communicate(b'\\n')"));
    assert_warns(&tracer.stop().json(), "1 Python process ended");
}

#[test]
fn calls_in_a_pid_namespace_that_perfx_has_not_found_yet_are_counted_as_lost() {
    let mut workload = start_target(&Python::conda(13));
    let tracer = attach_with(workload.pid, "hook");
    workload.ask(&format!("process_quirks.libc.unshare({})", libc::CLONE_NEWPID));
    tracer.while_frozen(|| workload.ask("service.call_in_a_child(7)"));
    assert_eq!(losses(&tracer.stop().json()), ["start_not_seen=7"]);
}

#[test]
fn a_kill_at_any_moment_of_a_watch_leaves_the_target_as_it_was() {
    const MOMENTS: u32 = 12;
    let mut workload = start_target(&Python::conda(11));
    workload.ask("self_checking.start(), [service.hang() for _ in range(20)]");
    let selectors = "--func self_checking.square --duration 20ms";
    let spawn = |pid| Tracer::spawn(&mut perfx(&format!("{} {selectors}", trace_arguments(pid, "watch"))));
    let started = Instant::now();
    spawn(workload.pid).wait().json();
    let whole = started.elapsed();
    for moment in 1..=MOMENTS {
        let tracer = spawn(workload.pid);
        std::thread::sleep(whole * moment / MOMENTS);
        tracer.signal(Signal::KILL);
        tracer.wait();
        assert_eq!(workload.ask("self_checking.check()"), json!([]));
        wait_until(|| take_registers(workload.pid, 4).len() == 4);
    }
    assert_eq!(try_to_attach(workload.pid, "watch").code, Some(0));
}

#[test]
fn ctrl_z_under_hook_silences_the_helper_and_holds_nothing_up() {
    for minor in [11, 13] {
        let mut workload = Workload::start(&Python::conda(minor), "service importlib nested_calls");
        let tracer = attach_with(workload.pid, "hook");
        tracer.signal(Signal::TSTP);
        wait_until(|| is_in_state(tracer.pid(), 'T'));
        workload.ask("service.repeat(service.first, 50)");
        // If the helper waited for perfx, this would take three seconds.
        let waited = workload.ask(
            "nested_calls.timed(importlib.reload, service) + nested_calls.timed(service.call_in_a_child, 1)",
        );
        assert!(number(&waited) < 2e9, "{waited}");
        tracer.signal(Signal::CONT);
        let result = tracer.stop().json();
        assert_eq!(json!([result["functions"][0]["calls"], result["overhead"]["gaps"]]), json!([0, 1]));
        assert!(number(&result["functions"][0]["coverage"]) < 1.0);
        assert_exact_with(&mut workload, "hook");
    }
}
