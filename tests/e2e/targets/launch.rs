//! `perfx trace -- COMMAND` sees the command's first call, and does not change how the command behaves.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use perfx_tests::launched::Launched;
use perfx_tests::python::Python;
use perfx_tests::tracer;
use perfx_tests::workload::Workload;
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::json::counts;
use crate::support::processes::wait_until;
use crate::support::schema::assert_fits_the_schema;
use crate::support::users::{NOBODY, public_copy};

const APP: &str = "\
import os
def early(): pass
early()
class Base:
    def method(self): pass
class Heir(Base): pass
Heir().method()
from library import borrowed
borrowed()
def unused(): pass
print(os.getpid(), flush=True)
";
const LIBRARY: &str = "def at_import(): pass\nat_import()\ndef borrowed(): pass\n";

fn project(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
        fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    folder
}

#[test]
fn the_very_first_call_is_seen_however_python_is_started() {
    let names = ["app.early", "app.Heir.method", "app.borrowed", "app.unused", "library.at_import"];
    let expected: Value =
        names.iter().map(|name| (name.to_string(), json!([u8::from(*name != "app.unused"), 0]))).collect();
    for python in Python::for_engine("hook") {
        let executable = python.executable.to_str().unwrap();
        let script = format!("#!{executable}\nimport app\n");
        let wrapper = format!("#!/bin/sh\n{executable} app.py; true\n");
        let folder =
            project(&[("app.py", APP), ("library.py", LIBRARY), ("script", &script), ("wrapper", &wrapper)]);
        for words in [&[executable, "app.py"][..], &[executable, "-m", "app"], &["./script"], &["./wrapper"]]
        {
            let launched =
                Launched::spawn(&python, &format!("--func {}", names.join(" --func ")), |command| {
                    command.args(words).current_dir(&folder);
                });
            let result = launched.finish().json();
            assert_eq!(counts(&result), expected, "{words:?}");
            assert!(
                result["functions"].as_array().unwrap().iter().all(|one| one["coverage"] == 1.0),
                "{words:?}: {result}"
            );
            assert_eq!(result["target"]["exit_status"], 0);
        }
    }
}

#[test]
fn the_command_sees_nothing_new_and_its_own_sitecustomize_runs() {
    let folder = project(&[("sitecustomize.py", "mark = 'theirs'\n")]);
    let probe = "sys.path, sorted(sys.modules), getattr(sys.modules.get('sitecustomize'), 'mark', None), \
                 getattr(sys, '_is_gil_enabled', int)(), \
                 [line[-8:] for line in open('/proc/self/status') if line.startswith(('SigBlk', 'SigIgn'))], \
                 open('/proc/self/limits').read(), sorted(os.listdir('/proc/self/fd'))";
    for python in [Python::conda(9), Python::conda(13), Python::free_threaded()] {
        for path in [folder.path().to_str().unwrap(), ""] {
            let add = |command: &mut Command| {
                command.arg(perfx_tests::workload::folder().join("driver.py")).env("PYTHONPATH", path);
            };
            let mut bare = python.command();
            add(&mut bare);
            let mut launched = Launched::spawn(&python, "--func driver.in_the_script", |command| {
                add(command.arg(&python.executable));
            });
            let seen = launched.ask(probe);
            assert_eq!(seen, Workload::spawn(&mut bare).ask(probe), "{}", python.label);
            assert_eq!(seen[2] == "theirs", !path.is_empty());
            assert_fits_the_schema(&launched.finish().json());
        }
    }
}

#[test]
fn signals_go_to_the_command() {
    let mut launched = Launched::start(&Python::conda(12), "--func service.first", "service signal");
    let perfx = Pid::from_child(&launched.workload.child);
    launched.ask("signal.signal(signal.SIGUSR1, lambda *_: print(7, service.first() or '', flush=True))");
    rustix::process::kill_process(perfx, Signal::USR1).unwrap();
    assert_eq!(launched.workload.reply(), 7);
    rustix::process::kill_process(perfx, Signal::TERM).unwrap();
    wait_until(|| launched.has_reported());
    let result = launched.finish().json();
    assert_eq!(
        json!([result["ended_by"], result["target"]["exit_status"], result["functions"][0]["calls"]]),
        json!(["signal", 143, 1])
    );
}

#[test]
fn a_signal_to_the_whole_group_arrives_once() {
    let mut launched = Launched::start(&Python::conda(12), "--func service.first", "service signal");
    let perfx = Pid::from_child(&launched.workload.child);
    launched.ask("signal.pthread_sigmask(signal.SIG_BLOCK, both := {signal.SIGINT, signal.SIGUSR2})");
    for _ in 0..3 {
        rustix::process::kill_process_group(perfx, Signal::INT).unwrap();
        assert_eq!(launched.ask("signal.sigwait(both)"), libc::SIGINT);
        // perfx passes signals on in order. So if it had passed on a second SIGINT, that would arrive before
        // this SIGUSR2.
        rustix::process::kill_process(perfx, Signal::USR2).unwrap();
        assert_eq!(launched.ask("signal.sigwait(both)"), libc::SIGUSR2);
    }
}

/// Starts a Python, named `child` in the workload, while perfx is stopped and so misses its start. The child
/// must print a line.
fn start_while_perfx_is_stopped(launched: &mut Launched, arguments: &str, environment: &str) {
    let perfx = Pid::from_child(&launched.workload.child);
    rustix::process::kill_process(perfx, Signal::STOP).unwrap();
    let is_stopped = |thread: std::io::Result<fs::DirEntry>| {
        fs::read_to_string(thread.unwrap().path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
    };
    wait_until(|| fs::read_dir(format!("/proc/{}/task", perfx.as_raw_pid())).unwrap().all(is_stopped));
    launched.ask(&format!(
        "(child := __import__('subprocess').Popen([sys.executable, {arguments}], env={environment}, stdin=-1, \
         stdout=-1)).stdout.readline()"
    ));
    rustix::process::kill_process(perfx, Signal::CONT).unwrap();
    // This makes the helper send a request and wait for the answer. The request reaches perfx after the event
    // for the child's exec, so perfx has handled both when `ask` returns.
    launched.ask("exec(compile('', 'empty.py', 'exec'), {'__name__': 'service'})");
}

#[test]
fn what_cannot_be_seen_from_its_first_call_is_not_passed_off_as_complete() {
    let python = Python::conda(12);
    let mut launched = Launched::start(&python, "--func service.first", "service");
    start_while_perfx_is_stopped(&mut launched, "'-E', '-c', 'print(); input()'", "os.environ");
    launched.ask("child.communicate(b'\\n'), setattr(service, 'first', service.second)");
    let result = launched.finish().json();
    assert_warns(&result, "1 Python process ended");
    assert!(result["functions"][0]["coverage"].as_f64() < Some(1.0));
}

#[test]
fn one_function_has_one_result_under_any_number_of_names() {
    let dispatching = "import functools\n@functools.singledispatch\ndef show(x): pass\n\
                       @show.register\ndef _(x: int): pass\n@show.register\ndef _(x: str): pass\n";
    let folder = project(&[
        ("app.py", APP),
        ("library.py", &format!("{LIBRARY}{dispatching}show(1), show(2), show('')\n")),
    ]);
    let python = Python::conda(13);
    let arguments =
        "--func library.* --func library.b* --func app.borrowed --exclude *.show --exclude none.*";
    let launched = Launched::spawn(&python, arguments, |command| {
        command.arg(&python.executable).arg("app.py").current_dir(&folder);
    });
    let result = launched.finish().json();
    assert_eq!(
        counts(&result),
        json!({"library._": [3, 0], "library.at_import": [1, 0], "library.borrowed": [1, 0]})
    );
    assert_eq!(result["functions"][2]["notes"], json!(["app.borrowed is the same code"]));
    assert_warns(&result, "--exclude none.* left nothing out");
}

#[test]
fn a_wrapper_that_replaces_the_path_delays_the_helper_but_does_not_lose_it() {
    let mut launched = Launched::start(&Python::conda(12), "--func service.first", "");
    start_while_perfx_is_stopped(&mut launched, "'-B', sys.argv[0], 'self_checking'", "{}");
    let mut ask_child = |expression: &str| {
        launched.ask(&format!(
            "os.write(child.stdin.fileno(), b'{expression}\\n') and child.stdout.readline().decode()"
        ))
    };
    wait_until(|| ask_child("self_checking.is_hooked()") == "true\n");
    ask_child("__import__(\"service\").first()");
    let function = &launched.finish().json()["functions"][0];
    assert_eq!(json!([function["calls"], function["coverage"]]), json!([1, 1.0]));
}

#[test]
fn subinterpreters_and_daemons_are_pointed_out() {
    let mut launched = Launched::start(&Python::conda(14), "--func service.first", "service introspection");
    launched.ask("introspection.start_subinterpreter()");
    let finished = launched.finish();
    assert!(!finished.stderr.contains("ImportError"), "{}", finished.stderr);
    assert_warns(&finished.json(), "uses subinterpreters");

    let mut launched = Launched::start(&Python::conda(14), "--func service.first", "service");
    let daemon = launched.ask("service.fork_worker(1)");
    assert_warns(&launched.finish().json(), &format!("{daemon} went on running"));
}

#[test]
fn a_limit_ends_the_trace_and_not_the_command() {
    let mut launched =
        Launched::start(&Python::conda(12), "--func service.first --count 5", "service self_checking");
    launched.ask("service.repeat(service.first, 9)");
    wait_until(|| launched.has_reported());
    assert_eq!(launched.ask("self_checking.is_hooked()"), false);
    assert_eq!(counts(&launched.finish().json()), json!({"service.first": [5, 0]}));
}

#[test]
fn a_command_that_fails_still_gets_its_report() {
    let mut launched = Launched::start(&Python::conda(12), "--func service.first", "service");
    launched.workload.send("service.first(), sys.exit(7)");
    let finished = launched.finish();
    assert!(finished.code == Some(3) && finished.stderr.contains("exit status 7"), "{finished:?}");
    assert_eq!(counts(&serde_json::from_str(&finished.stdout).unwrap()), json!({"service.first": [1, 0]}));
}

#[test]
fn a_launch_that_cannot_be_traced_is_refused() {
    assert_refused(&tracer::run("trace --func a.f -- /no/such/program"), &["cannot run /no/such/program"]);
    assert_refused(
        &tracer::run("trace --func a.f --format json -- true"),
        &["keeps its own stdout", "--output"],
    );
    let cases = [
        ("3.12", "service.frist", "did you mean service.first"),
        ("3.12", "other.f", "never matched"),
        ("3.8", "service.first", "never matched"),
    ];
    for (version, selector, text) in cases {
        let finished =
            Launched::start(&Python::named(version), &format!("--func {selector}"), "service").finish();
        assert!(
            finished.code == Some(2) && finished.stderr.contains(text) && finished.stdout.is_empty(),
            "{finished:?}"
        );
    }
}

#[test]
fn a_python_whose_start_was_missed_is_reached_later() {
    let mut launched = Launched::start(&Python::conda(12), "--func service.nap --count 3", "");
    start_while_perfx_is_stopped(&mut launched, "'-E', '-B', sys.argv[0], 'service'", "os.environ");
    launched.ask("os.write(child.stdin.fileno(), b'service.repeat(service.nap, 100_000, 0.01)\\n')");
    wait_until(|| launched.has_reported());
    launched.ask("child.kill()");
    let result = launched.finish().json();
    assert_eq!(counts(&result), json!({"service.nap": [3, 0]}));
    assert_warns(&result, "may have run before");
}

#[test]
fn the_command_outlives_a_killed_perfx() {
    let mut launched =
        Launched::start(&Python::conda(11), "--func service.*", "service self_checking importlib");
    launched.workload.child.kill().unwrap();
    wait_until(|| launched.ask("importlib.reload(service).first(), self_checking.is_hooked()")[1] == false);
}

#[test]
fn under_sudo_the_command_runs_as_the_invoking_user() {
    let Some(python) = Python::system() else { return };
    let copy = public_copy();
    let mut launched = Launched::spawn(&python, "--func service.first", |command| {
        command
            .env("SUDO_UID", NOBODY.to_string())
            .env("SUDO_GID", NOBODY.to_string())
            .env_remove("PYTHONPATH");
        command.arg(&python.executable).arg(copy.path().join("driver.py")).arg("service");
    });
    let identity = launched.ask("os.getresuid(), os.getgroups(), os.environ['USER'], service.first()");
    assert_eq!(identity, json!([[NOBODY, NOBODY, NOBODY], [NOBODY], "nobody", null]));
    assert_eq!(launched.finish().json()["functions"][0]["calls"], 1);
}

#[test]
fn without_sudo_only_the_tracer_becomes_root() {
    let Some(python) = Python::system() else { return };
    let copy = public_copy();
    if !std::path::Path::new("/etc/sudoers").exists() {
        return perfx_tests::skip("sudo is not installed");
    }
    // The sudo rule exists only in this mount namespace.
    fs::write(copy.path().join("sudoers"), "nobody ALL=(root) NOPASSWD: ALL\n").unwrap();
    std::os::unix::fs::chown(&copy, Some(NOBODY), None).unwrap();
    let script = format!(
        "mount --bind sudoers /etc/sudoers && exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups \
         ./perfx trace --func service.first --output result.json -- \"$0\" driver.py service"
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", &script]).arg(&python.executable).current_dir(&copy);
    let mut workload =
        Workload::spawn(command.env("CUDA_VISIBLE_DEVICES", "3").env("PATH", "/venv/bin:/usr/bin:/bin"));
    let seen =
        workload.ask("os.geteuid(), os.environ['CUDA_VISIBLE_DEVICES'], os.environ['PATH'], service.first()");
    assert_eq!(seen, json!([NOBODY, "3", "/venv/bin:/usr/bin:/bin", null]));
    assert_eq!(workload.finish(), Some(0));
    let result = copy.path().join("result.json");
    assert_eq!(result.metadata().unwrap().uid(), NOBODY);
    assert_eq!(
        counts(&serde_json::from_slice(&fs::read(result).unwrap()).unwrap()),
        json!({"service.first": [1, 0]})
    );
}
