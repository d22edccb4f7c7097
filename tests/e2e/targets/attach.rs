//! `perfx trace --pid` attaches to targets that are hard to reach, and leaves nothing behind.

use std::fs;
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use rustix::process::Signal;

use crate::support::assertions::assert_counts;
use crate::support::builds::one_build_per_watch_rule;
use crate::support::json::number;
use crate::support::processes::{start_in_container, start_service, take_registers};

#[test]
fn as_many_functions_are_watched_as_the_debug_registers_allow() {
    for python in Python::versions() {
        let capacity = match python.minor {
            ..=10 => 3,
            11 => 2,
            _ => 4,
        };
        let names = &["fails", "first", "second", "third"][..capacity];
        let mut workload = Workload::start(&python, "service");
        let tracer =
            Tracer::attach(workload.pid, &format!("--func service.{}", names.join(" --func service.")));
        workload.ask("service.fail(5), [service.repeat(f, n) for n, f in enumerate((service.first, service.second, service.third), 6)]");
        let result = tracer.stop().json();
        let calls: Vec<u64> =
            result["functions"].as_array().unwrap().iter().filter_map(|one| one["calls"].as_u64()).collect();
        assert_eq!(
            (calls.as_slice(), result["functions"][0]["errors"].as_u64()),
            (&[5, 6, 7, 8][..capacity], Some(5))
        );
    }
}

#[test]
fn threads_that_start_during_the_attach_are_counted() {
    for python in one_build_per_watch_rule() {
        // A thread that starts during the attach inherits watchpoints, and perfx also gives it a set of its
        // own if that fits in its debug registers. With one function the second set fits, and with two it may
        // not.
        for extra in ["", "--func service.first"] {
            let mut workload = Workload::start(&python, "service");
            workload.ask("(settle := service.churn(200))");
            let tracer = Tracer::attach(workload.pid, &format!("--func service.marked {extra}"));
            let counted = workload.ask("settle()");
            let result = tracer.stop().json();
            assert_eq!(
                result["functions"][0]["errors"], counted,
                "{} {extra}: {}",
                python.label, result["lost"]
            );
        }
    }
}

#[test]
fn a_container_whose_interpreter_has_been_deleted() {
    let python = Python::conda(10);
    let built = tempfile::tempdir().unwrap();
    let home = python.evaluate("sys.prefix");
    let embedder = built.path().join("python");
    let mut compiler = Command::new("cc");
    compiler.arg(workload::folder().join("embedder.c")).arg("-o").arg(&embedder);
    assert!(compiler.arg(format!("{home}/lib/libpython3.10.so")).status().unwrap().success());

    // The first interpreter is linked statically, and the second is in a shared library.
    for python in [python.clone(), Python { executable: embedder, ..python }] {
        let private = tempfile::tempdir().unwrap();
        let at = private.path().display();
        let prepare = format!(
            "mount -t tmpfs none {at} && mkdir {at}/bin {at}/lib && cp \"$0\" {at}/bin && cp {home}/lib/libpython3*.so* {at}/lib && \
             LD_LIBRARY_PATH={at}/lib:{home}/lib PYTHONHOME={home} exec {at}/bin/python"
        );
        let (mut workload, outer_pid) = start_in_container(&prepare, &python);
        workload.ask(&format!("os.system('rm -r {at}/bin {at}/lib')"));
        assert!(fs::read_to_string(format!("/proc/{outer_pid}/maps")).unwrap().contains("(deleted)"));

        let result = assert_counts(&mut workload, Tracer::attach(outer_pid, "--func service.first"));
        assert_eq!(result["functions"][0]["slowest_calls"][0]["thread"], 1);
    }
}

#[test]
fn perfx_works_inside_the_targets_container() {
    let (mut workload, outer_pid) = start_in_container("exec \"$0\"", &Python::conda(12));
    let mut command = Command::new("nsenter");
    command.args(["--target", &outer_pid.to_string(), "--pid", "--mount"]).arg(paths::perfx());
    let tracer =
        Tracer::armed(command.args("trace --pid 1 --func service.nap --count 3 --format json".split(' ')));
    workload.ask("service.repeat(service.nap, 3, 0.01)");
    assert!(number(&tracer.wait().json()["functions"][0]["metrics"]["blocked_ns"]["min"]) > 5e6);
}

#[test]
fn a_process_whose_name_is_not_text() {
    let mut workload = start_service();
    workload.ask(r"os.write(os.open('/proc/self/comm', os.O_WRONLY), b'a) \xff\nTgid: 1')");
    let tracer = Tracer::attach(workload.pid, "--func service.first");
    assert_counts(&mut workload, tracer);
}

#[test]
fn two_traces_can_run_at_once() {
    let mut workload = start_service();
    let tracers = [(); 2].map(|()| Tracer::attach(workload.pid, "--func service.first"));
    workload.ask("service.repeat(service.first, 50)");
    for tracer in tracers {
        assert_eq!(tracer.stop().json()["functions"][0]["calls"], 50);
    }
}

#[test]
fn a_killed_perfx_leaves_nothing_behind() {
    let mut workload = start_service();
    let tracer = Tracer::attach(workload.pid, "--func service.first --func service.second");
    let newer_thread = workload.ask("service.hang()").as_u64().unwrap() as u32;
    let free = |threads: [u32; 2]| threads.map(|thread| take_registers(thread, 4).len());
    assert_eq!(free([workload.pid, newer_thread]), [2, 2]);
    tracer.signal(Signal::KILL);
    tracer.wait();
    assert_eq!(free([workload.pid, newer_thread]), [4, 4]);
    assert_eq!(workload.ask("service.repeat(service.first, 10) or 'alive'"), "alive");
}
