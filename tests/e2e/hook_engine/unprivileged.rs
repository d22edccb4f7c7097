//! An ordinary user gets exact counts from the hook engine, even where eBPF and perf events are refused.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use perfx_tests::python::{self, Python};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use perfx_tests::{paths, skip};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::assertions::assert_counts;
use crate::support::json::{contains_text, counts, losses, number, outline};
use crate::support::schema::assert_fits_the_schema;
use crate::support::users::{NOBODY, as_user, public_copy};

const BPF: u32 = 321;
const PERF_EVENT_OPEN: u32 = 298;

const APP: &str = "\
import asyncio, os, subprocess, sys, threading, time
def fails(): raise ValueError
def step():
    time.sleep(0.01)
    try: fails()
    except ValueError: pass
async def waits(): await asyncio.sleep(0)
def run():
    for _ in range(5): step()
run()
if len(sys.argv) == 1:
    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    if not os.fork():
        run()
        os._exit(0)
    os.wait()
    subprocess.run([sys.executable, __file__, 'child'], check=True)
    asyncio.run(waits())
";
const SELECTORS: &str =
    "--func __main__.run --func __main__.step --func __main__.fails --func __main__.waits";

/// Makes a command that runs `program` as nobody, in `folder`, under a seccomp filter that refuses these
/// system calls. The one capability lets that user read the test's interpreters and workloads.
fn as_nobody(python: &Python, folder: &TempDir, refused: &[u32], program: &Path) -> Command {
    fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    let first = if refused.is_empty() { program } else { &python.executable };
    let mut command = as_user(NOBODY, ",+dac_read_search", first);
    if !refused.is_empty() {
        let numbers: Vec<String> = refused.iter().map(u32::to_string).collect();
        command.arg(workload::folder().join("refuse_syscalls.py")).arg(numbers.join(",")).arg(program);
    }
    python.environment(&mut command);
    command.current_dir(folder).env("PERFX_STORE", folder.path().join("store"));
    command
}

/// Runs a trace that writes `result.json` in `folder`, and returns that result.
fn run_to_the_end(command: &mut Command, folder: &TempDir) -> Value {
    let finished = Tracer::spawn(command).wait();
    assert_eq!(finished.code, Some(0), "{finished:?}");
    assert_eq!(finished.stderr.matches("root would add").count(), 1, "{}", finished.stderr);
    let path = folder.path().join("result.json");
    assert_eq!(fs::metadata(&path).unwrap().uid(), NOBODY);
    let result = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert_fits_the_schema(&result);
    result
}

/// Traces [`APP`], checks all that does not depend on privileges, and returns the metrics of `step`.
fn trace_app(mut perfx: Command, python: &Python, folder: &TempDir) -> Value {
    fs::write(folder.path().join("app.py"), APP).unwrap();
    perfx.args(format!("trace {SELECTORS} --output result.json --").split(' '));
    let result = run_to_the_end(perfx.arg(&python.executable).arg("app.py"), folder);
    let expected = json!({
        "__main__.run": [4, 0], "__main__.step": [20, 0], "__main__.fails": [20, 20], "__main__.waits": [1, 0]
    });
    assert_eq!((counts(&result), losses(&result)), (expected, vec![]), "{}", python.executable.display());
    assert_eq!(outline(&result["tree"]), "run 4(step 20(fails 20)), waits 1");
    let step = &result["functions"][1];
    assert!(contains_text(&step["explanation"]["unavailable"], "root"), "{step}");
    let metrics = &step["metrics"];
    assert!(number(&metrics["wall_ns"]["min"]) >= 10e6, "{metrics}");
    assert!(number(&metrics["cpu_ns"]["median"]) < 2e6, "{metrics}");
    metrics.clone()
}

fn may_open_perf_events() -> bool {
    fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse::<i32>().unwrap() <= 2
}

#[test]
fn a_user_with_no_capability_traces_a_command() {
    let Some(python) = Python::system() else { return };
    let folder = public_copy();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let mut perfx = as_user(NOBODY, "", &folder.path().join("perfx"));
    perfx.current_dir(&folder).env("PERFX_STORE", folder.path().join("store"));
    let metrics = trace_app(perfx, &python, &folder);
    if !may_open_perf_events() {
        return skip("with perf_event_paranoid above 2, an ordinary user sees no context switch");
    }
    assert!(number(&metrics["blocked_ns"]["median"]) >= 9e6, "{metrics}");
}

#[test]
fn a_launch_is_exact_where_seccomp_refuses_bpf_and_perf_events() {
    for python in Python::for_engine("hook") {
        let folder = TempDir::new().unwrap();
        let perfx = as_nobody(&python, &folder, &[BPF, PERF_EVENT_OPEN], paths::perfx());
        let metrics = trace_app(perfx, &python, &folder);
        assert!(metrics["blocked_ns"]["unavailable"].is_string(), "{metrics}");
    }
}

#[test]
fn a_command_whose_own_filter_kills_for_memfd_create_is_traced_unharmed() {
    let python = Python::conda(python::QUICK_MINOR);
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("app.py"), APP).unwrap();
    let confine = format!(
        "import ctypes, os, sys; sys.path.append({:?}); import self_checking; ctypes.CDLL(None).prctl(38, 1, 0, 0, 0); \
         assert self_checking.install_seccomp_filter({}, 0x80000000) == 0; \
         os.execv(sys.executable, [sys.executable, 'app.py'])",
        workload::folder().to_str().unwrap(),
        libc::SYS_memfd_create,
    );
    let mut perfx = as_nobody(&python, &folder, &[], paths::perfx());
    perfx.args("trace --func __main__.step --output result.json --".split(' '));
    let result = run_to_the_end(perfx.arg(&python.executable).args(["-c", &confine]), &folder);
    assert_eq!((counts(&result), losses(&result)), (json!({"__main__.step": [20, 0]}), vec![]));
}

#[test]
fn a_user_attaches_to_their_own_process_twice_and_follows_its_forks() {
    if fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.trim() != "0") {
        return skip("Yama lets an ordinary user attach only to their own descendants");
    }
    let python = Python::conda(python::QUICK_MINOR);
    for refused in [&[][..], &[BPF, PERF_EVENT_OPEN]] {
        let folder = TempDir::new().unwrap();
        let mut target = as_nobody(&python, &folder, refused, &python.executable);
        let mut workload = Workload::spawn(target.arg(workload::folder().join("driver.py")).arg("service"));
        let arguments =
            format!("trace --pid {} --func service.first --engine hook --format json", workload.pid);
        let attach =
            || Tracer::armed(as_nobody(&python, &folder, refused, paths::perfx()).args(arguments.split(' ')));
        assert_counts(&mut workload, attach());

        let tracer = attach();
        workload.ask("[service.call_in_a_child(10) for _ in range(3)]");
        let result = tracer.stop().json();
        assert_eq!((counts(&result), losses(&result)), (json!({"service.first": [30, 0]}), vec![]));
    }
}

#[test]
fn calls_are_split_by_test_without_ebpf() {
    let python = Python::conda(python::TOOLS_MINOR);
    let folder = TempDir::new().unwrap();
    let suite = "import pytest\ndef work(): pass\n@pytest.mark.parametrize('count', [3, 5])\n\
        def test_it(count):\n    for _ in range(count): work()\n";
    fs::write(folder.path().join("test_suite.py"), suite).unwrap();
    for options in ["-q", "-n2"] {
        let mut perfx = as_nobody(&python, &folder, &[BPF, PERF_EVENT_OPEN], paths::perfx());
        perfx.env("PYTHONPATH", python::tools_folder());
        perfx.args("trace --func test_suite.work --output result.json --".split(' '));
        perfx.arg(&python.executable).args(["-m", "pytest", "-p", "no:cacheprovider", options]);
        let result = run_to_the_end(&mut perfx, &folder);
        let tests = result["functions"][0]["tests"].as_array().unwrap().iter();
        let mut found: Vec<String> = tests.map(|one| format!("{} {}", one["test"], one["calls"])).collect();
        found.sort();
        assert_eq!(found, [r#""test_suite.py::test_it[3]" 3"#, r#""test_suite.py::test_it[5]" 5"#]);
    }
}
