//! When the target or perfx has fewer rights or resources than usual, perfx is exact or says what it lacks.

use std::fs;
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};

use crate::hard_targets::setup::{
    WATCH_AND_HOOK, assert_exact_with, attach_with, exact_or_refused, start_target, trace_arguments,
    try_to_attach,
};
use crate::support::assertions::{assert_counts, assert_refused};
use crate::support::processes::start_in_container;
use crate::support::users::{NOBODY, as_user, public_copy};

/// The system calls that `workloads/driver.py` needs to read a request, evaluate it and reply.
const ALLOWED: [i64; 7] = [
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_futex,
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_clock_gettime,
];

fn as_nobody() -> Option<Workload> {
    let copy = public_copy();
    fs::copy(workload::folder().join("process_quirks.py"), copy.path().join("process_quirks.py")).unwrap();
    let mut command = as_user(NOBODY, "", &Python::system()?.executable);
    Some(Workload::spawn(command.arg(copy.path().join("driver.py")).args(["service", "process_quirks"])))
}

#[test]
fn a_target_in_an_empty_read_only_root_can_only_be_watched() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().display();
    let prepare = format!("mount -t tmpfs -o ro,noexec none {root} && exec \"$0\"");
    let (mut workload, outer_pid) = start_in_container(&prepare, &Python::conda(13));
    workload.ask(&format!("os.chroot('{root}'), os.chdir('/')"));
    assert_refused(&try_to_attach(outer_pid, "hook"), &["nowhere to load the helper", "watch engine"]);
    assert_counts(&mut workload, attach_with(outer_pid, "watch"));
}

#[test]
fn a_capability_that_root_lacks_is_named() {
    let Some(mut workload) = as_nobody() else { return };
    // Each case lists the capabilities to drop, and then the capability that perfx's refusal must name under
    // watch and under hook. `None` means that the trace must work.
    let cases = [
        ("-bpf,-perfmon,-sys_resource,-kill", [None, None]),
        ("-sys_ptrace", [Some("CAP_SYS_PTRACE"); 2]),
        ("-sys_admin,-bpf", [Some("CAP_BPF"), None]),
        ("-sys_admin,-perfmon", [Some("CAP_PERFMON"), None]),
        ("-dac_override,-dac_read_search", [None, Some("CAP_DAC_OVERRIDE")]),
    ];
    for (dropped, expected) in cases {
        for (engine, missing) in WATCH_AND_HOOK.into_iter().zip(expected) {
            let mut command = Command::new("setpriv");
            command.arg(format!("--bounding-set={dropped}")).arg(paths::perfx());
            command.args(trace_arguments(workload.pid, engine).split(' ')).arg("--no-save");
            match (exact_or_refused(&mut workload, &mut command), missing) {
                (None, None) => {}
                (Some(said), Some(missing)) if said.contains(missing) => {}
                (said, _) => panic!("{engine} with {dropped}: {said:?}"),
            }
        }
    }
}

#[test]
fn an_allow_list_on_any_thread_never_gets_the_target_killed() {
    for (minor, how) in [(10, "allow_only"), (12, "confine_a_thread"), (14, "confine_a_thread")] {
        let mut workload = start_target(&Python::conda(minor));
        workload.ask(&format!("process_quirks.{how}({ALLOWED:?})"));
        assert_refused(&try_to_attach(workload.pid, "hook"), &["seccomp", "watch engine"]);
        assert_exact_with(&mut workload, "watch");
    }
}

#[test]
fn an_allow_list_that_comes_after_the_helper_does_no_harm() {
    for minor in [11, 13] {
        let mut workload = start_target(&Python::conda(minor));
        let tracer = attach_with(workload.pid, "hook");
        workload.ask("(source := compile(open(service.__file__).read(), service.__file__, 'exec')) and 0");
        workload.ask(&format!("process_quirks.allow_only({ALLOWED:?})"));
        // Running the module again makes the helper send perfx a request, and wait for the answer.
        workload.ask("exec(source, vars(service))");
        assert_counts(&mut workload, tracer);
        assert_eq!(workload.ask("service.first(), self_checking.is_hooked()")[1], false);
    }
}

fn assert_only_watched(limit: &str, text: &str) {
    let Some(mut workload) = as_nobody() else { return };
    workload.ask(&format!("process_quirks.use_up('{limit}')"));
    assert_refused(&try_to_attach(workload.pid, "hook"), &[text, "watch engine"]);
    assert_exact_with(&mut workload, "watch");
}

#[test]
fn a_target_that_can_open_no_file_can_only_be_watched() {
    assert_only_watched("RLIMIT_NOFILE", "open files");
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_target_that_can_start_no_thread_can_only_be_watched() {
    assert_only_watched("RLIMIT_NPROC", "start a thread");
}

fn with_open_files(limit: usize, workload: &Workload, engine: &str) -> Command {
    let mut command = Command::new("prlimit");
    command.arg(format!("--nofile={limit}")).arg(paths::perfx());
    command.args(trace_arguments(workload.pid, engine).split(' ')).arg("--no-save");
    command
}

/// Traces under several limits on open files, which `limits` chooses from the number that a trace needs.
/// Wherever perfx runs out of descriptors, it must say so.
fn try_limits(limits: impl Fn(usize) -> Vec<usize>) {
    for engine in WATCH_AND_HOOK {
        let mut workload = start_target(&Python::conda(12));
        workload.ask("[service.hang() for _ in range(10)]");
        let tracer = attach_with(workload.pid, engine);
        let needed = fs::read_dir(format!("/proc/{}/fd", tracer.pid())).unwrap().count();
        tracer.stop();
        for limit in limits(needed) {
            let mut command = with_open_files(limit, &workload, engine);
            if let Some(said) = exact_or_refused(&mut workload, &mut command) {
                assert!(said.contains("ulimit -n"), "{engine} with {limit} of {needed}: {said}");
            }
        }
    }
}

#[test]
fn a_low_limit_on_open_files_is_raised_or_named() {
    try_limits(|needed| vec![8, needed / 2, needed, needed + 24]);
    let mut workload = start_target(&Python::conda(12));
    workload.ask("[service.hang() for _ in range(200)]");
    let mut command = Command::new("prlimit");
    command.arg("--nofile=64:").arg(paths::perfx()).args(trace_arguments(workload.pid, "watch").split(' '));
    assert_counts(&mut workload, Tracer::armed(command.arg("--no-save")));
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn every_limit_on_open_files_is_enough_or_named() {
    try_limits(|needed| (4..needed + 24).collect());
}
