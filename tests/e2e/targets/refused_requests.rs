//! When a request cannot be met, perfx exits with code 2, and names the cause and the fix.

use std::process::Command;

use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Finished, Tracer};
use perfx_tests::workload::Workload;

use crate::support::assertions::assert_refused;
use crate::support::processes::{start_service, take_registers};
use crate::support::users::{NOBODY, as_user, public_copy};

fn trace(pid: u32, selectors: &str) -> Finished {
    tracer::run(&format!("trace --pid {pid} --duration 1ms --func {}", selectors.replace(' ', " --func ")))
}

#[test]
fn a_pid_that_is_no_python_process() {
    assert_refused(&trace(4_194_304, "a.f"), &["no such process: 4194304", "pgrep"]);
    let shell = Workload::spawn(Command::new("sh").args(["-c", "echo $$; read line"]));
    assert_refused(&trace(shell.pid, "a.f"), &["(sh) is not running CPython"]);

    let mut workload = start_service();
    let thread = workload.ask("service.hang()").as_u64().unwrap() as u32;
    assert_refused(&trace(thread, "a.f"), &["is a thread", &format!("--pid {}", workload.pid)]);
}

#[test]
fn builds_that_cannot_be_watched() {
    let cases = [("3.8", "3.8."), ("3.11.0", "3.11.1 or later"), ("3.14t", "free-threaded")];
    for (name, text) in cases {
        let workload = Workload::start(&Python::named(name), "service");
        assert_refused(&trace(workload.pid, "service.first"), &[text, "fix:"]);
    }
}

#[test]
fn an_unknown_version_or_layout() {
    // Writing through /proc reaches read-only data too.
    let overwrite = |symbol: &str, offset: u32, bytes: &str, texts: &[&str]| {
        let mut workload = Workload::start(&Python::conda(13), "service ctypes");
        let address =
            format!("ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, '{symbol}')) + {offset}");
        workload.ask(&format!("os.pwrite(os.open('/proc/self/mem', os.O_RDWR), bytes({bytes}), {address})"));
        for engine in ["watch", "hook"] {
            assert_refused(
                &tracer::run(&format!(
                    "trace --pid {} --duration 1ms --func service.first --engine {engine}",
                    workload.pid
                )),
                texts,
            );
        }
    };
    overwrite("Py_Version", 2, "[99]", &["Python 3.99.", "unsupported", "3.9 to 3.15"]);
    overwrite("Py_Version", 0, "[0xa1]", &["pre-release"]);
    overwrite("Py_Version", 2, "[12]", &["unknown layout"]);
    overwrite("_PyRuntime", 40, "[1]", &["unknown layout", "publishes"]);
}

#[test]
fn selectors_that_name_no_traceable_function() {
    let workload = start_service();
    let cases: [(&str, &[&str]); 13] = [
        ("service.frist", &["no such function", "did you mean service.first"]),
        ("shapes.kinds.Base.methd", &["did you mean shapes.kinds.Base.method"]),
        ("shapes.kinds.outer.midle", &["did you mean shapes.kinds.outer.middle"]),
        ("servise.first", &["servise is not imported", "did you mean service"]),
        ("kinds.outer", &["did you mean shapes.kinds"]),
        ("shapes.lazy.later", &["module shapes.lazy is not imported"]),
        ("shapes.kinds.Base", &["is a class", "perfx list"]),
        ("shapes.kinds.constant", &["its type is int"]),
        ("time.sleep", &["not a function written in Python"]),
        ("shapes.kinds.nothing*", &["no function", "perfx list"]),
        ("shapes.kinds.manager", &["it is a generator", "--engine hook (runs a helper"]),
        ("os.path.join", &["immortal"]),
        ("shapes.kinds.Heir.method shapes.kinds.Sibling.method", &["the same code"]),
    ];
    for (selectors, texts) in cases {
        assert_refused(&trace(workload.pid, selectors), &[texts, &["fix:"]].concat());
    }
}

#[test]
fn more_functions_than_registers() {
    let names = ["first", "second", "third", "fourth", "fifth"].map(|name| format!("service.{name}"));
    for (minor, capacity) in [(9, 3), (11, 2), (13, 4)] {
        let workload = Workload::start(&Python::conda(minor), "service");
        assert_refused(
            &trace(workload.pid, &names[..=capacity].join(" ")),
            &["debug registers", &format!("at most {capacity}")],
        );
    }
    let workload = start_service();
    let _debugger = take_registers(workload.pid, 3);
    assert_refused(&trace(workload.pid, &names[..2].join(" ")), &["a debugger or another perfx"]);
}

#[test]
fn a_refusal_lists_the_engines_that_can_serve_and_their_costs() {
    let Some(python) = Python::with_usdt() else { return };
    let workload = Workload::start(&python, "service");
    assert_refused(
        &trace(workload.pid, "service.*"),
        &["--engine hook (", "--engine usdt (", "--engine uprobe (", "every Python call"],
    );
}

#[test]
fn usdt_probes_that_are_absent_or_dead() {
    let usdt = |python: &Python| {
        let workload = Workload::start(python, "service");
        tracer::run(&format!("trace --pid {} --func service.first --engine usdt", workload.pid))
    };
    assert_refused(&usdt(&Python::conda(10)), &["has no function__entry", "--engine watch"]);
    match Python::system().filter(|python| {
        python.minor == 11 && python.evaluate("__import__('sysconfig').get_config_var('WITH_DTRACE')") == "1"
    }) {
        Some(python) => assert_refused(&usdt(&python), &["lists the probes", "dead"]),
        None => perfx_tests::skip("the system's Python is not a 3.11 built --with-dtrace"),
    }
}

#[test]
fn missing_privileges() {
    let workload = start_service();
    let copy = public_copy();
    let cases = [
        ("", "lacks CAP_BPF and CAP_PERFMON"),
        (",+bpf", "lacks CAP_PERFMON"),
        (",+bpf,+perfmon", "cannot read the memory"),
    ];
    for (capabilities, text) in cases {
        let mut command = as_user(NOBODY, capabilities, &copy.path().join("perfx"));
        command.args(format!("trace --pid {} --func service.first", workload.pid).split(' '));
        assert_refused(&Tracer::spawn(&mut command).wait(), &[text, "sudo"]);
    }
}

#[test]
fn bad_flags() {
    let cases = [
        ("--duration 10", "a unit"),
        ("--count 0", "--count"),
        ("--max-overhead 0", "`off`"),
        ("--func f", "pkg.mod.fn"),
    ];
    for (flag, text) in cases {
        assert_refused(&tracer::run(&format!("trace --pid 4194304 --func a.f {flag}")), &[text]);
    }
}
