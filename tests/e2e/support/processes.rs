//! Starts common workloads, and waits for or interferes with processes.

use std::process::Command;
use std::time::{Duration, Instant};

use perf_event::events::Breakpoint;
use perf_event::{Builder, Counter};
use perfx_tests::line_reader::TIMEOUT;
use perfx_tests::python::{self, Python};
use perfx_tests::workload::{self, Workload};

/// Starts the usual workload on one version, for behaviour that does not depend on the version.
pub fn start_service() -> Workload {
    Workload::start(&Python::conda(python::QUICK_MINOR), "service shapes.kinds")
}

/// Polls `condition` until it holds. Use this only where there is no message or reply to wait for.
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Takes up to `most` of a thread's debug registers, as a debugger would.
pub fn take_registers(thread: u32, most: usize) -> Vec<Counter> {
    let open = |_| Builder::new(Breakpoint::write(0x1000, 4)).observe_pid(thread.cast_signed()).build().ok();
    (0..most).map_while(open).collect()
}

/// Runs `workloads/driver.py` in new pid and mount namespaces, and returns it with its pid as seen from
/// outside. `prepare` is a shell script that ends by executing the interpreter, which is `$0`.
pub fn start_in_container(prepare: &str, python: &Python) -> (Workload, u32) {
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork", "--mount-proc", "sh", "-c", &format!("{prepare} \"$1\" service")]);
    python.environment(command.arg(&python.executable).arg(workload::folder().join("driver.py")));
    let workload = Workload::spawn(&mut command);
    assert_eq!(workload.pid, 1);
    let children = Command::new("pgrep").args(["-P", &workload.child.id().to_string()]).output().unwrap();
    (workload, String::from_utf8(children.stdout).unwrap().trim().parse().unwrap())
}

pub fn start_uneven_traffic() -> Workload {
    Workload::start(&Python::conda(12), "traffic")
}
