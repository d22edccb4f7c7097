//! Set-ups and assertions that several tests share.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use perf_event::events::Breakpoint;
use perf_event::{Builder, Counter};
use perfx_tests::lines::PATIENCE;
use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::{Finished, Tracer};
use perfx_tests::workload::{self, Workload};
use serde_json::Value;
use tempfile::TempDir;

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn is_within(found: &Value, expected: f64, tolerance: f64) -> bool {
    found.as_f64().is_some_and(|found| (found - expected).abs() <= expected * tolerance)
}

/// The causes of loss that occurred, as `cause=count`.
pub fn losses(result: &Value) -> Vec<String> {
    let lost = result["lost"].as_object().unwrap().iter().filter(|(_, count)| **count != 0);
    lost.map(|(cause, count)| format!("{cause}={count}")).collect()
}

pub const NOBODY: u32 = 65_534;

/// For behaviour that does not depend on the version.
pub fn service() -> Workload {
    Workload::start(&Python::conda(12), "service shapes.kinds")
}

/// One build for each way that the watch rules work.
pub fn each_rule() -> [Python; 4] {
    [10, 11, 12, 14].map(Python::conda)
}

/// Traces `service.first` while the workload calls it 50 times.
pub fn assert_counts(workload: &mut Workload, tracer: Tracer) -> Value {
    workload.ask("service.repeat(service.first, 50)");
    let result = tracer.stop().json();
    assert_eq!(result["functions"][0]["calls"], 50, "{result}");
    assert_eq!(losses(&result), [""; 0]);
    result
}

pub fn assert_warns(result: &Value, text: &str) {
    assert!(result["warnings"].to_string().contains(text), "no {text:?} in {}", result["warnings"]);
}

/// Exit code 2, no result, no probe armed, and each of `texts` in the message.
pub fn assert_refused(finished: &Finished, texts: &[&str]) {
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(2), ""), "{}", finished.stderr);
    assert!(!finished.stderr.contains("perfx: tracing"));
    for text in texts {
        assert!(finished.stderr.contains(text), "no {text:?} in {}", finished.stderr);
    }
}

/// A folder that any user can read, with the binary and the workloads in it.
pub fn public_copy() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(paths::perfx(), folder.path().join("perfx")).unwrap();
    for file in ["driver.py", "service.py"] {
        fs::copy(workload::folder().join(file), folder.path().join(file)).unwrap();
    }
    folder
}

/// Runs `program` as a user who has only these `capabilities`.
pub fn as_user(user: u32, capabilities: &str, program: &Path) -> Command {
    let mut command = Command::new("setpriv");
    command.args([format!("--reuid={user}"), format!("--regid={user}")]).arg("--clear-groups");
    command
        .args([format!("--inh-caps=-all{capabilities}"), format!("--ambient-caps=-all{capabilities}")])
        .arg(program);
    command
}

/// Waits for something that offers no handshake of its own.
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Takes up to `most` of a thread's debug registers, as a debugger would.
pub fn take_registers(thread: u32, most: usize) -> Vec<Counter> {
    let open = |_| Builder::new(Breakpoint::write(0x1000, 4)).observe_pid(thread.cast_signed()).build().ok();
    (0..most).map_while(open).collect()
}
