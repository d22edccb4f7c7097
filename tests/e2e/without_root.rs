//! A few capabilities are enough to trace.
//!
//! This test runs alone. Its perfx lacks `CAP_SYS_NICE`, so it can be preempted while it reads an eBPF map,
//! and the kernel then drops the watchpoint hits of any other trace on that CPU.

use std::fs;

use perfx_tests::python::Python;
use perfx_tests::skip;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;

use crate::support::assertions::assert_counts;
use crate::support::users::{NOBODY, as_user, public_copy};

#[test]
fn three_capabilities_are_enough_for_another_users_process() {
    let Some(python) = Python::system() else { return };
    if fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse::<i32>().unwrap() > 2
    {
        return skip("with perf_event_paranoid above 2, perf events need CAP_SYS_ADMIN");
    }
    let copy = public_copy();
    let mut workload = Workload::spawn(
        as_user(NOBODY, "", &python.executable).arg(copy.path().join("driver.py")).arg("service"),
    );
    let mut command = as_user(NOBODY - 1, ",+bpf,+perfmon,+sys_ptrace", &copy.path().join("perfx"));
    command.args(format!("trace --pid {} --func service.first --format json", workload.pid).split(' '));
    assert_counts(&mut workload, Tracer::armed(&mut command));
}
