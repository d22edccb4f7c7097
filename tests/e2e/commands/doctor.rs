//! `perfx doctor` says truthfully what works on this machine, and for this target.

use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::Workload;
use serde_json::Value;

use crate::support::processes::{start_service, take_registers};
use crate::support::users::{NOBODY, as_user, public_copy};

fn check(stdout: &str, name: &str) -> Value {
    let diagnosis: Value = serde_json::from_str(stdout).unwrap();
    diagnosis["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap().clone()
}

#[test]
fn a_working_machine_and_target_pass() {
    let workload = start_service();
    let _debugger = take_registers(workload.pid, 1);
    let finished = tracer::run(&format!("doctor --pid {} --format json", workload.pid));
    assert_eq!(finished.code, Some(0));
    for name in [
        "privileges",
        "kernel",
        "scheduler events",
        "watchpoints",
        "uprobes",
        "hook engine",
        "software counters",
        "interpreter",
    ] {
        assert_eq!(check(&finished.stdout, name)["status"], "ok");
    }
    assert_eq!(check(&finished.stdout, "debug registers")["detail"], "3 of 4 are free");
    let has_counters = perf_event::Builder::new(perf_event::events::Hardware::INSTRUCTIONS).build().is_ok();
    assert!(has_counters || check(&finished.stdout, "hardware counters")["status"] == "unavailable");
}

#[test]
fn a_target_that_cannot_be_traced_fails() {
    let workload = Workload::start(&Python::named("3.8"), "service");
    let finished = tracer::run(&format!("doctor --pid {}", workload.pid));
    assert_eq!(finished.code, Some(2));
    assert!(finished.stdout.contains("FAIL interpreter") && finished.stdout.contains("unsupported"));
}

#[test]
fn without_privileges_nothing_is_claimed() {
    let copy = public_copy();
    let finished =
        Tracer::spawn(as_user(NOBODY, "", &copy.path().join("perfx")).args(["doctor", "--format", "json"]))
            .wait();
    assert_eq!(finished.code, Some(2));
    assert!(check(&finished.stdout, "privileges")["fix"].as_str().unwrap().contains("sudo"));
    assert_eq!(check(&finished.stdout, "watchpoints")["status"], "unavailable");
    assert_eq!(check(&finished.stdout, "without eBPF")["status"], "ok");
}
