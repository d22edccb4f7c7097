//! The helper is loaded into a process before the process's first call, and leaves nothing behind there.

use std::fs;
use std::path::Path;
use std::process::Command;

use perfx_tests::launched::Launched;
use perfx_tests::python::Python;
use perfx_tests::tracer::{Tracer, perfx};
use perfx_tests::workload::{self, Workload};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::support::assertions::{assert_counts, assert_refused};
use crate::support::json::counts;
use crate::support::processes::wait_until;

const HOOK_FIRST: &str = "--func service.first --engine hook";
/// This script imports only built-in modules, and ends at once.
const SHORT_SCRIPT: &str = "\
import posix
def step(): pass
for _ in range(20): step()
print(posix.getpid(), flush=True)
";

fn with_short_script() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("short.py"), SHORT_SCRIPT).unwrap();
    folder
}

fn assert_exact_launch(python: &Python, folder: &Path, words: &[&str]) {
    let launched = Launched::spawn(python, "--func __main__.step --max-overhead off", |command| {
        command.args(words).current_dir(folder);
        command.envs(["TRACES", "METRICS", "LOGS"].map(|kind| (format!("OTEL_{kind}_EXPORTER"), "none")));
    });
    let result = launched.finish().json();
    let found = json!([result["functions"][0]["calls"], result["functions"][0]["coverage"]]);
    assert_eq!(found, json!([20, 1.0]), "{words:?}: {}", result["warnings"]);
    assert!(!result["warnings"].to_string().contains("process"), "{words:?}: {}", result["warnings"]);
}

#[test]
fn a_python_that_ignores_its_environment_is_traced_from_its_first_call() {
    let folder = with_short_script();
    for python in [Python::conda(9), Python::conda(11), Python::conda(15), Python::free_threaded()] {
        let executable = python.executable.to_str().unwrap();
        assert_exact_launch(&python, folder.path(), &[executable, "-I", "short.py"]);
        assert_exact_launch(&python, folder.path(), &[executable, "-E", "-S", "-c", SHORT_SCRIPT]);
    }
}

#[test]
fn a_launch_is_traced_from_its_first_call_through_any_wrapper() {
    let python = Python::with_libraries();
    let folder = with_short_script();
    let executable = python.executable.to_str().unwrap();
    let instrument = python.executable.with_file_name("opentelemetry-instrument");
    let respawn = "import subprocess, sys; subprocess.run(sys.argv[1:], env={}, check=True)";
    let wrappers: [&[&str]; 6] = [
        &["env", "-i"],
        &["env", "-i", "/lib64/ld-linux-x86-64.so.2"],
        &["sh", "-c", "PYTHONPATH=/nowhere \"$@\"; true", "sh"],
        &[executable, "-c", respawn],
        &[instrument.to_str().unwrap()],
        &["unshare", "--pid", "--fork", "env", "-i"],
    ];
    for wrapper in wrappers {
        assert_exact_launch(&python, folder.path(), &[wrapper, &[executable, "short.py"]].concat());
    }
}

#[test]
fn a_program_that_embeds_python_is_traced_from_its_first_call() {
    let python = Python::conda(10);
    let folder = with_short_script();
    let home = python.evaluate("sys.prefix");
    let mut compiler = Command::new("cc");
    compiler.arg(workload::folder().join("embedder.c")).arg("-o").arg(folder.path().join("server"));
    compiler.args([format!("{home}/lib/libpython3.10.so"), format!("-Wl,-rpath,{home}/lib")]);
    assert!(compiler.status().unwrap().success());
    let home = format!("PYTHONHOME={home}");
    assert_exact_launch(&python, folder.path(), &["env", "-i", &home, "./server", "-S", "short.py"]);
}

#[test]
fn a_python_that_ignores_its_environment_sees_nothing_new() {
    let view = "sys.path, sorted(sys.modules), sorted(os.environ), os.listdir('/proc/self/task') == [str(os.getpid())], \
                sorted(os.listdir('/proc/self/fd')), [line for line in open('/proc/self/status') if 'Tracer' in line]";
    let python = Python::conda(13);
    let add = |command: &mut Command| {
        command.arg("-i").arg(&python.executable).arg("-I").arg(workload::folder().join("driver.py"));
    };
    let mut bare = Command::new("env");
    add(&mut bare);
    let mut launched =
        Launched::spawn(&python, "--func driver.in_the_script", |command| add(command.arg("env")));
    assert_eq!(launched.ask(view), Workload::spawn(&mut bare).ask(view));
    assert_eq!(launched.ask("in_the_script()"), 1);
    assert_eq!(counts(&launched.finish().json()), json!({"driver.in_the_script": [1, 0]}));
}

#[test]
fn a_stopped_or_killed_perfx_holds_no_new_python_back() {
    let python = Python::conda(12);
    let mut launched = Launched::start(&python, "--func service.first", "service subprocess");
    let perfx = rustix::process::Pid::from_child(&launched.workload.child);
    // Only a helper could make a new Python wait for perfx, so the test checks that a new Python gets none
    // once perfx is stopped or killed.
    let has_helper = "subprocess.call([sys.executable, '-I', '-c', \
                      'exit(\"perfx-helper\" in open(\"/proc/self/maps\").read())'])";
    assert_eq!(launched.ask(has_helper), 1);
    for signal in [Signal::STOP, Signal::KILL] {
        rustix::process::kill_process(perfx, signal).unwrap();
        wait_until(|| launched.ask(has_helper) == 0);
    }
}

#[test]
fn a_pool_that_is_spawned_after_the_attach_is_traced_from_its_first_call() {
    let mut workload = Workload::start(&Python::conda(13), "process_pools");
    // The second trace finds a helper whose file the first trace has removed.
    for _ in 0..2 {
        let tracer = Tracer::attach(workload.pid, "--func process_pools.job --engine hook");
        workload.ask("process_pools.run_in_a_new_pool('spawn', 40)");
        let function = &tracer.stop().json()["functions"][0];
        assert_eq!(json!([function["calls"], function["coverage"]]), json!([40, 1.0]));
    }
}

fn hook_briefly(pid: u32) -> Command {
    perfx(&format!("trace --pid {pid} {HOOK_FIRST} --duration 1ms"))
}

/// Keeps perfx from using ptrace. A process can have only one ptrace tracer, and `PTRACE_TRACEME` makes
/// the test the workload's tracer.
fn block_ptrace(workload: &mut Workload) {
    assert_eq!(workload.ask("ctypes.CDLL(None).ptrace(0, 0, 0, 0)"), 0);
}

#[test]
fn every_exception_of_a_signal_handler_reaches_the_program() {
    let mut workload = Workload::start(&Python::conda(14), "service signal_exceptions");
    workload.ask("signal_exceptions.run()");
    for _ in 0..5 {
        assert_eq!(Tracer::spawn(&mut hook_briefly(workload.pid)).wait().code, Some(0));
    }
    assert_eq!(workload.ask("0"), json!({"has_raised": true, "lost": 0, "discarded": []}));
}

#[test]
fn pep_768_is_not_used_on_a_program_that_handles_signals() {
    let mut workload = Workload::start(&Python::conda(14), "service self_checking ctypes signal");
    workload.ask("signal.signal(signal.SIGTERM, lambda *_: sys.exit())");
    block_ptrace(&mut workload);
    workload.ask("self_checking.spin()");
    assert_refused(&Tracer::spawn(&mut hook_briefly(workload.pid)).wait(), &["being traced by process"]);
}

/// Lists the folders in which perfx has left a PEP 768 script for this process.
fn scripts_for(pid: u32) -> Vec<std::path::PathBuf> {
    let folders = ["/run", "/var/cache", "/dev"].into_iter().flat_map(fs::read_dir).flatten().flatten();
    let own = folders
        .filter(|folder| folder.file_name().to_string_lossy().starts_with(&format!("perfx-hook-{pid}-")));
    own.map(|folder| folder.path()).filter(|folder| folder.join("load.py").exists()).collect()
}

#[test]
fn a_request_that_a_killed_perfx_has_left_runs_in_silence() {
    let mut workload = Workload::start(&Python::conda(14), "service ctypes");
    workload.ask("setattr(sys, 'unraisablehook', (complaints := []).append)");
    block_ptrace(&mut workload);
    let is_idle = || fs::read_to_string(format!("/proc/{}/syscall", workload.pid)).unwrap().starts_with("0 ");
    wait_until(is_idle);
    // The second perfx cleans up the script folders that the first has left, and is then killed too.
    let mut earlier = Vec::new();
    for _ in 0..2 {
        let tracer = Tracer::spawn(&mut hook_briefly(workload.pid));
        wait_until(|| scripts_for(workload.pid).iter().any(|folder| !earlier.contains(folder)));
        earlier = scripts_for(workload.pid);
        tracer.signal(Signal::KILL);
        tracer.wait();
    }
    assert_eq!(
        workload.ask("service.first(), [str(report.exc_value) for report in complaints]")[1],
        json!([])
    );
}

#[test]
fn of_two_hook_traces_that_start_together_one_is_refused_and_later_ones_work() {
    let mut workload = Workload::start(&Python::conda(12), "service self_checking");
    let folder = TempDir::new().unwrap();
    // While the GIL is held, neither trace can find a helper that the other has loaded.
    let pipe = folder.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    workload.ask("service.hang()");
    workload.send(&format!("self_checking.hold_the_gil('{}')", pipe.display()));
    let in_open = format!("{} ", libc::SYS_openat);
    wait_until(|| {
        fs::read_to_string(format!("/proc/{}/syscall", workload.pid)).unwrap().starts_with(&in_open)
    });

    let arguments = format!("trace --pid {} {HOOK_FIRST} --format json --max-overhead off", workload.pid);
    let mut tracers = Vec::from([(); 2].map(|()| Tracer::spawn(&mut perfx(&arguments))));
    let has_exited = |tracer: &Tracer| {
        fs::read_to_string(format!("/proc/{}/stat", tracer.pid())).unwrap().contains(") Z ")
    };
    wait_until(|| tracers.iter().any(has_exited));
    fs::write(pipe, "").unwrap();
    workload.reply();
    let refused = tracers.remove(tracers.iter().position(has_exited).unwrap());
    assert_refused(&refused.wait(), &["another perfx"]);
    tracers[0].wait_for("perfx: tracing");
    assert_counts(&mut workload, tracers.remove(0));

    let later = Tracer::attach(workload.pid, HOOK_FIRST);
    assert_counts(&mut workload, later);
}

#[test]
fn a_process_with_two_copies_of_the_helper_can_be_traced() {
    let mut workload = Workload::start(&Python::conda(12), "service ctypes shutil");
    let first = Tracer::attach(workload.pid, HOOK_FIRST);
    let folder = TempDir::new().unwrap();
    let copy = folder.path().join("perfx-helper.so");
    let loaded = "next(line.split()[-1] for line in open('/proc/self/maps') if 'perfx-helper' in line)";
    workload.ask(&format!("ctypes.CDLL(shutil.copy({loaded}, '{}'))", copy.display()));
    first.stop();
    let second = Tracer::attach(workload.pid, HOOK_FIRST);
    assert_counts(&mut workload, second);
}
