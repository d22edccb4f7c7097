//! Measures the cost of the engines that use uprobes.

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;

use super::statistics::Estimate;
use super::{number, row, stop};

/// Prints the costs for which the project has set no target.
pub fn others() {
    let call = "overhead_timing.empty_call_ns(200)";
    let usdt = Python::with_usdt();
    let cases = [
        ("any call under usdt", usdt, "--func overhead_timing.grow --engine usdt", call),
        (
            "any call under uprobe",
            Some(Python::conda(10)),
            "--func overhead_timing.grow --engine uprobe",
            call,
        ),
        ("a native call", Some(Python::conda(13)), "--native libc:getppid", "overhead_timing.native_ns(200)"),
        (
            "a coroutine under watch",
            Some(Python::conda(13)),
            "--func overhead_timing.empty_coroutine",
            "overhead_timing.coroutine_ns(200)",
        ),
    ];
    for (name, python, arguments, work) in cases {
        let Some(mut workload) = python.map(|python| Workload::start(&python, "overhead_timing")) else {
            continue;
        };
        let added = |_| {
            let before = number(&workload.ask(work));
            let tracer = Tracer::attach(workload.pid, arguments);
            let after = number(&workload.ask(work));
            stop(tracer);
            (after - before) / 1e3
        };
        row(&format!("µs added to {name}"), &Estimate::of((0..9).map(added).collect()).to_string(), "", "");
    }
}
