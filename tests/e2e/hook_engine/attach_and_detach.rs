//! The hook engine attaches to a running process, does no harm in it, and leaves it as it was.

use std::fs;
use std::process::Command;

use perfx_tests::attach_cycles;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Finished, Tracer};
use perfx_tests::workload::Workload;
use rustix::process::Signal;
use serde_json::json;

use crate::support::assertions::{assert_counts, assert_refused, assert_warns};
use crate::support::json::number;
use crate::support::processes::{start_in_container, wait_until};

const KILL: u32 = 0x8000_0000;
const HOOK_FIRST: &str = "--func service.first --engine hook";

fn start(minor: u32) -> Workload {
    Workload::start(&Python::conda(minor), "service self_checking nested_calls")
}

fn attempt(pid: u32) -> Finished {
    tracer::run(&format!("trace --pid {pid} {HOOK_FIRST} --duration 1ms"))
}

fn is_opening(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap().starts_with(&format!("{} ", libc::SYS_openat))
}

fn has_helper(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("perfx-helper")
}

fn files_left_behind(pid: u32) -> usize {
    let files = ["/run", "/var/cache", "/dev"].into_iter().flat_map(fs::read_dir).flatten().flatten();
    files.filter(|file| file.file_name().to_string_lossy().starts_with(&format!("perfx-hook-{pid}-"))).count()
}

#[test]
fn an_idle_target_is_hooked_and_left_as_it_was() {
    let view =
        "nested_calls.describe_failure(service.fails), sorted(sys.modules), len(os.listdir('/proc/self/fd'))";
    for python in [Python::all(), &[Python::free_threaded(), Python::named("3.11.0")]].concat() {
        let mut workload = Workload::start(&python, "service self_checking nested_calls");
        let before = workload.ask(view);
        let tracer = Tracer::attach(workload.pid, &format!("{HOOK_FIRST} --func service.fails"));
        assert_eq!(
            (workload.ask(view), workload.ask("self_checking.is_hooked()")),
            (before.clone(), json!(true)),
            "{}",
            python.label
        );
        assert_counts(&mut workload, tracer);
        assert_eq!(
            (workload.ask(view), workload.ask("self_checking.is_hooked()")),
            (before, json!(false)),
            "{}",
            python.label
        );
        assert_eq!(files_left_behind(workload.pid), 0);
    }
}

#[test]
fn a_sleep_that_the_attach_interrupts_keeps_its_length() {
    let mut workload = start(10);
    workload.send("nested_calls.timed(service.nap, 1.5)");
    assert_eq!(attempt(workload.pid).code, Some(0));
    assert!(number(&workload.reply()) >= 1.5e9);
}

#[test]
fn pep_768_needs_no_ptrace() {
    for python in [Python::conda(14), Python::conda(15), Python::free_threaded()] {
        let mut workload = Workload::start(&python, "service self_checking ctypes");
        // A process can have only one ptrace tracer. This PTRACE_TRACEME makes the test the workload's
        // tracer, so perfx cannot use ptrace.
        assert_eq!(workload.ask("ctypes.CDLL(None).ptrace(0, 0, 0, 0)"), 0);
        for _ in 0..2 {
            workload.ask("self_checking.spin()");
            let tracer = Tracer::attach(workload.pid, HOOK_FIRST);
            workload.ask("0");
            workload.reply();
            assert_counts(&mut workload, tracer);
        }
    }
}

#[test]
fn a_target_that_holds_the_gil_is_given_up_on_with_nothing_changed() {
    let mut workload = start(12);
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    workload.ask("service.hang()");
    workload.send(&format!("self_checking.hold_the_gil('{}')", pipe.display()));
    wait_until(|| fs::read_to_string(format!("/proc/{}/syscall", workload.pid)).unwrap().starts_with("257 "));
    assert_refused(&attempt(workload.pid), &["gave up", "watch engine"]);
    fs::write(pipe, "").unwrap();
    assert_eq!(workload.reply(), true);
    wait_until(|| workload.ask("len(os.listdir('/proc/self/task'))") == 2);
    assert!(!has_helper(workload.pid) && files_left_behind(workload.pid) == 0);
}

#[test]
fn code_that_is_freed_during_the_attach_is_not_touched() {
    for minor in [11, 12, 13] {
        let mut workload = start(minor);
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
        workload.ask("service.hang()");
        workload.send(&format!("self_checking.free_while_holding_the_gil(service, '{}')", pipe.display()));
        wait_until(|| is_opening(workload.pid));
        let mut tracer = Tracer::spawn(&mut tracer::perfx(&format!(
            "trace --pid {} --format json {HOOK_FIRST}",
            workload.pid
        )));
        wait_until(|| fs::read_dir(format!("/proc/{}/task", workload.pid)).unwrap().count() == 3);
        fs::write(pipe, "").unwrap();
        workload.reply();
        tracer.wait_for("perfx: tracing");
        assert_counts(&mut workload, tracer);
        assert_eq!(
            workload.ask("self_checking.compute(), len([eval('lambda: 0') for _ in range(999)])"),
            json!([true, 999])
        );
    }
}

#[test]
fn a_call_late_in_shutdown_does_no_harm() {
    for minor in [10, 13] {
        let mut workload = Workload::start(&Python::conda(minor), "service self_checking greenlet");
        let tracer = Tracer::attach(workload.pid, HOOK_FIRST);
        workload.ask("self_checking.call_at_the_very_end(service.first)");
        assert_eq!(workload.finish(), Some(0));
        assert_eq!(tracer.wait().json()["functions"][0]["calls"], 1);
    }
}

#[test]
fn another_tools_slot_is_left_to_it() {
    for (minor, text) in [(9, "frame evaluator"), (11, "frame evaluator"), (13, "'rival'")] {
        let mut workload = start(minor);
        workload.ask("(still_works := self_checking.pose_as_another_tool())");
        assert_refused(&attempt(workload.pid), &[text, "watch engine"]);
        assert_eq!(workload.ask("still_works()"), true);
    }
}

#[test]
fn a_tool_that_takes_the_evaluator_later_keeps_it_and_the_result_says_so() {
    let mut workload = start(10);
    let tracer = Tracer::attach(workload.pid, HOOK_FIRST);
    workload.ask("(still_works := self_checking.pose_as_another_tool())");
    let result = tracer.stop().json();
    assert_warns(&result, "took the frame evaluator");
    assert!(number(&result["functions"][0]["coverage"]) < 1.0 && workload.ask("still_works()") == true);
}

#[test]
fn a_second_perfx_is_refused_and_watch_works_beside_hook() {
    let mut workload = start(13);
    let tracers =
        [Tracer::attach(workload.pid, HOOK_FIRST), Tracer::attach(workload.pid, "--func service.first")];
    assert_refused(&attempt(workload.pid), &["another perfx"]);
    workload.ask("service.repeat(service.first, 50)");
    for tracer in tracers {
        assert_eq!(tracer.stop().json()["functions"][0]["calls"], 50);
    }
}

#[test]
fn what_a_killed_perfx_leaves_removes_itself_or_is_reused() {
    for (minor, is_called_between) in [(10, false), (11, true), (13, false), (14, true)] {
        let mut workload = start(minor);
        let tracer = Tracer::attach(workload.pid, "--func service.second --engine hook");
        tracer.signal(Signal::KILL);
        tracer.wait();
        if is_called_between {
            assert_eq!(workload.ask("service.second(), self_checking.is_hooked()")[1], false);
        }
        let tracer = Tracer::attach(workload.pid, HOOK_FIRST);
        workload.ask("service.second()");
        assert_counts(&mut workload, tracer);
        assert_eq!(files_left_behind(workload.pid), 0);
    }
}

#[test]
fn attaching_detaching_and_being_killed_do_no_harm() {
    for (python, seed) in Python::for_engine("hook").iter().zip(1..) {
        attach_cycles::run(python, 9, 3, seed);
    }
}

#[test]
fn deep_recursion_on_3_11_still_works() {
    let mut workload = start(11);
    let tracer = Tracer::attach(workload.pid, HOOK_FIRST);
    assert_eq!(workload.ask("sys.setrecursionlimit(10**6), nested_calls.deep(200_000)")[1], 200_000);
    assert_eq!(
        workload.ask("nested_calls.deep(50_000, lambda: len(nested_calls.nested_list_text(8000)))"),
        66_002
    );
    assert!(!assert_counts(&mut workload, tracer)["warnings"].to_string().contains("had to step aside"));
}

#[test]
fn the_depth_of_a_stack_is_found_with_no_system_call_and_no_proc() {
    // In a pid namespace of its own, the test can choose the next thread ids. glibc stores a thread's id
    // beside a pointer. From id 4096 on, the helper could mistake that pointer and id for the start and size
    // of the thread's stack.
    let hide_proc = "echo 4090 >/proc/sys/kernel/ns_last_pid && mount -t tmpfs none /proc && exec \"$0\"";
    // The first case recurses too deeply for a stack of unknown size, but fits well in the real stacks. So
    // the helper keeps tracing only if it has found their sizes.
    for (on_main, in_threads, steps_aside) in [(500, 80, false), (5_000, 1_000, true)] {
        let (mut workload, outer_pid) = start_in_container(hide_proc, &Python::conda(11));
        workload.ask(
            "[globals().update({name: __import__(name)}) for name in ('nested_calls', 'self_checking', 'process_quirks', 'recursion')]",
        );
        let tracer = Tracer::attach(outer_pid, HOOK_FIRST);
        workload.ask("sys.setrecursionlimit(10**6)");
        assert_eq!(
            workload.ask(&format!(
                "self_checking.install_seccomp_filter({}, {KILL})",
                libc::SYS_sched_getaffinity
            )),
            0
        );
        // With a stack of 10,000,000 bytes, glibc's record of the thread lies across two pages.
        for size in [0, 10_000_000].into_iter().chain([1 << 20; 6]) {
            let reached =
                workload.ask(&format!("process_quirks.on_a_stack_of({size}, nested_calls.deep, 100_000)"));
            assert_eq!(reached, 100_000);
            workload.ask(&format!("process_quirks.on_a_stack_of({size}, recursion.through_c, {in_threads})"));
        }
        assert_eq!(workload.ask("nested_calls.deep(100_000)"), 100_000);
        workload.ask(&format!("recursion.through_c({on_main})"));
        let warnings = assert_counts(&mut workload, tracer)["warnings"].to_string();
        assert_eq!(warnings.contains("had to step aside"), steps_aside, "{warnings}");
    }
}

#[test]
fn a_limit_on_the_stack_that_is_lowered_between_two_traces_is_heeded() {
    let mut workload = Workload::start(&Python::conda(11), "service nested_calls resource");
    let tracer = Tracer::attach(workload.pid, HOOK_FIRST);
    assert_counts(&mut workload, tracer);
    workload.ask("resource.setrlimit(resource.RLIMIT_STACK, [1 << 20] * 2), sys.setrecursionlimit(10**6)");
    let tracer = Tracer::attach(workload.pid, HOOK_FIRST);
    assert_eq!(workload.ask("nested_calls.deep(100_000)"), 100_000);
    assert_counts(&mut workload, tracer);
}

#[test]
fn a_subscript_that_3_11_has_inlined_already_is_seen() {
    let mut workload = Workload::start(&Python::conda(11), "ways_to_call");
    workload.ask("ways_to_call.run_subscript(1000)");
    let tracer = Tracer::attach(workload.pid, "--func ways_to_call.Thing.__getitem__ --engine hook");
    workload.ask("ways_to_call.run_subscript(1000)");
    assert_eq!(tracer.stop().json()["functions"][0]["calls"], 1000);
}

#[test]
fn a_seccomp_filter_that_could_kill_is_refused_and_a_mild_one_is_not() {
    let mut workload = start(12);
    assert_eq!(
        workload.ask(&format!("self_checking.install_seccomp_filter({}, {KILL})", libc::SYS_reboot)),
        0
    );
    assert_eq!(attempt(workload.pid).code, Some(0));
    assert_eq!(
        workload.ask(&format!("self_checking.install_seccomp_filter({}, {KILL})", libc::SYS_clone3)),
        0
    );
    assert_refused(&attempt(workload.pid), &["seccomp", "clone3"]);
    assert_eq!(workload.ask("1"), 1);
}

#[test]
fn a_container_needs_one_place_that_allows_code() {
    let seal = |places: &str| {
        format!(
            "for place in {places}; do mount --rbind $place $place && mount -o remount,bind,ro $place || exit; done; exec \"$0\""
        )
    };
    let python = Python::conda(12);
    let (mut workload, outer_pid) = start_in_container(&seal("/run /var/cache"), &python);
    let result = assert_counts(&mut workload, Tracer::attach(outer_pid, HOOK_FIRST));
    assert_eq!(result["functions"][0]["processes"][0]["pid"], outer_pid);

    let (_workload, outer_pid) =
        start_in_container(&seal("/run /var/cache /dev /tmp /dev/shm /var/tmp"), &python);
    assert_refused(&attempt(outer_pid), &["nowhere to load the helper", "watch engine"]);
}

#[test]
fn a_stopped_process_stays_stopped() {
    let workload = start(12);
    assert!(Command::new("kill").args(["-STOP", &workload.pid.to_string()]).status().unwrap().success());
    let is_stopped = || fs::read_to_string(format!("/proc/{}/stat", workload.pid)).unwrap().contains(") T ");
    wait_until(is_stopped);
    assert_refused(&attempt(workload.pid), &["is stopped"]);
    assert!(is_stopped());
}
