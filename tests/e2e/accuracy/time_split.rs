//! perfx divides each call into CPU time, time in the run queue and blocked time.

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;

use crate::support::json::{is_within, number};
use crate::support::processes::start_service;

#[test]
fn computing_and_sleeping_are_told_apart() {
    for python in Python::versions() {
        let mut workload = Workload::start(&python, "service");
        let tracer = Tracer::attach(workload.pid, "--func service.compute_then_sleep");
        workload.ask("service.repeat(service.compute_then_sleep, 21)");
        let metrics = &tracer.stop().json()["functions"][0]["metrics"];

        assert!(is_within(&metrics["cpu_ns"]["median"], 5e6, 0.1), "{}", metrics["cpu_ns"]);
        assert!(is_within(&metrics["blocked_ns"]["median"], 10e6, 0.1), "{}", metrics["blocked_ns"]);
        assert!(number(&metrics["context_switches"]["min"]) >= 1.0);
        let total = |metric: &str| metrics[metric]["total"].as_u64().unwrap();
        assert_eq!(total("wall_ns"), total("cpu_ns") + total("runqueue_ns") + total("blocked_ns"));
    }
}

#[test]
fn waiting_for_a_cpu_is_runqueue_time() {
    let mut workload = start_service();
    let tracer = Tracer::attach(workload.pid, "--func service.compute");
    let kernels_figure = number(&workload.ask("service.starved(0.3)"));
    let metrics = &tracer.stop().json()["functions"][0]["metrics"];

    assert!(kernels_figure > 100e6, "the rival did not compete");
    assert!(is_within(&metrics["runqueue_ns"]["total"], kernels_figure, 0.1), "{}", metrics["runqueue_ns"]);
    assert!(number(&metrics["blocked_ns"]["total"]) < 0.02 * kernels_figure, "{}", metrics["blocked_ns"]);
}
