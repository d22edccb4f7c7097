//! perfx handles unusual interpreters, ways of packaging them, and names.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use perfx_tests::launched::Launched;
use perfx_tests::python::{self, EMBEDDERS, Python};
use perfx_tests::tracer::{Tracer, is_in_state};
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};

use crate::hard_targets::setup::{
    WATCH_AND_HOOK, assert_exact_with, attach_with, start_target, try_to_attach,
};
use crate::support::assertions::{assert_counts, assert_refused};
use crate::support::json::{counts, losses};
use crate::support::processes::wait_until;

/// Starts a program in `folder` that embeds Python, through a copy of the shared libpython beside it.
fn embedded(minor: u32, folder: &Path) -> Workload {
    let python = Python::conda(minor);
    let home = python.evaluate("sys.prefix");
    let name = format!("libpython3.{minor}.so.1.0");
    fs::copy(format!("{home}/lib/{name}"), folder.join(&name)).unwrap();
    let mut compiler = Command::new("cc");
    compiler.arg(workload::folder().join("embedder.c")).arg(folder.join(name));
    assert!(compiler.arg("-o").arg(folder.join("server")).status().unwrap().success());
    for file in ["driver.py", "service.py", "process_quirks.py"] {
        fs::copy(workload::folder().join(file), folder.join(file)).unwrap();
    }
    let mut command = Python { executable: folder.join("server"), ..python }.command();
    command.env("LD_LIBRARY_PATH", format!("{}:{home}/lib", folder.display())).env("PYTHONHOME", home);
    Workload::spawn(command.arg(folder.join("driver.py")).args(["service", "process_quirks"]))
}

#[test]
fn a_deployment_replaces_the_program_its_libpython_and_its_source() {
    let folder = tempfile::tempdir().unwrap();
    let mut workload = embedded(12, folder.path());
    let line = workload.ask("service.first.__code__.co_firstlineno");
    let newer = python::conda_folder("3.13");
    for (file, replacement) in [
        ("server", newer.join("bin/python")),
        ("libpython3.12.so.1.0", newer.join("lib/libpython3.13.so")),
        ("service.py", workload::folder().join("self_checking.py")),
    ] {
        fs::remove_file(folder.path().join(file)).unwrap();
        fs::copy(replacement, folder.path().join(file)).unwrap();
    }
    for engine in WATCH_AND_HOOK {
        assert_eq!(assert_exact_with(&mut workload, engine)["functions"][0]["line"], line);
    }
}

#[test]
fn the_interpreter_and_the_c_library_are_mapped_more_than_once() {
    let folder = tempfile::tempdir().unwrap();
    let idle_copy = python::conda_folder("3.13").join("lib/libpython3.13.so");
    let pythons = Python::system().into_iter().chain([Python::conda(10)]);
    for mut workload in pythons.map(|python| start_target(&python)).chain([embedded(12, folder.path())]) {
        let copies = "process_quirks.map_again(1), process_quirks.map_again(5)";
        assert_eq!(workload.ask(&format!("process_quirks.load_apart('{}')", idle_copy.display())), 2);
        assert!(workload.ask(copies)[1].as_u64() >= Some(4));
        for engine in WATCH_AND_HOOK {
            assert_exact_with(&mut workload, engine);
        }
        assert_eq!(workload.finish(), Some(0));
    }
}

#[test]
fn a_program_whose_main_thread_has_ended_is_refused() {
    let mut workload = start_target(&Python::conda(12));
    workload.ask("process_quirks.end_the_main_thread()");
    wait_until(|| is_in_state(workload.pid, 'Z'));
    for engine in WATCH_AND_HOOK {
        assert_refused(&try_to_attach(workload.pid, engine), &["main thread", "fix:"]);
    }
    assert_eq!(workload.ask("1"), 1);
}

#[test]
fn a_debug_build_is_counted_exactly() {
    let Some(python) = Python::debian("python3.11d") else { return };
    let mut workload = Workload::start(&python, "service");
    assert_eq!(workload.ask("hasattr(sys, 'gettotalrefcount')"), true);
    for engine in WATCH_AND_HOOK {
        let tracer = Tracer::attach(
            workload.pid,
            &format!("--func service.first --func service.fails --engine {engine}"),
        );
        workload.ask("service.fail(20), service.repeat(service.first, 50)");
        let result = tracer.stop().json();
        assert_eq!(counts(&result), json!({"service.first": [50, 0], "service.fails": [20, 20]}), "{engine}");
        assert_eq!(losses(&result), [""; 0]);
    }
    // A clean exit shows that none of the debug build's assertions has failed.
    assert_eq!(workload.finish(), Some(0));
}

#[test]
fn pypy_is_named_and_left_alone() {
    let home = python::debian_folder().join("usr");
    if !home.join("bin/pypy3").exists() {
        return perfx_tests::skip("Debian 12's PyPy is not installed");
    }
    let pypy = Python { executable: home.join("bin/pypy3"), ..Python::conda(9) };
    let run = |command: &mut Command| {
        command.env("LD_LIBRARY_PATH", home.join("lib/x86_64-linux-gnu"));
        command.arg(workload::folder().join("driver.py")).arg("service");
    };
    let mut command = pypy.command();
    run(&mut command);
    let workload = Workload::spawn(&mut command);
    for engine in WATCH_AND_HOOK {
        assert_refused(&try_to_attach(workload.pid, engine), &["runs PyPy", "CPython 3.9"]);
    }
    let mut launched =
        Launched::spawn(&pypy, "--func service.first", |command| run(command.arg(&pypy.executable)));
    assert_eq!(launched.ask("service.nap(0.2), sys.implementation.name")[1], "pypy");
    let finished = launched.finish();
    assert!(finished.code == Some(2) && finished.stderr.contains("PyPy"), "{finished:?}");
}

#[test]
fn names_in_each_width_of_string_and_a_folder_that_is_not_utf_8() {
    let names = [("café", "größe"), ("модуль", "функция"), ("𠀀𠀁", "𠮷田")];
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join(OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir(&folder).unwrap();
    fs::copy(workload::folder().join("driver.py"), folder.join("driver.py")).unwrap();
    for (module, function) in names {
        fs::write(
            folder.join(format!("{module}.py")),
            format!("def {function}():\n    pass\n{function}()\n"),
        )
        .unwrap();
    }
    let paths = names.map(|(module, function)| format!("{module}.{function}"));
    let selectors = format!("--func {}", paths.join(" --func "));
    let calls = paths.join("(), ") + "()";
    let run = |command: &mut Command| {
        command.env("PYTHONUTF8", "1").arg(folder.join("driver.py")).args(names.map(|(module, _)| module));
    };
    let check = |result: Value, calls: u32| {
        assert_eq!(
            counts(&result),
            paths.iter().map(|path| (path.clone(), json!([calls, 0]))).collect::<Value>()
        );
        for function in result["functions"].as_array().unwrap() {
            let module = function["name"].as_str().unwrap().split('.').next().unwrap();
            assert!(function["file"].as_str().unwrap().ends_with(&format!("caf\u{fffd}/{module}.py")));
            assert_eq!(function["coverage"], 1.0);
        }
    };
    for python in [10, 14].map(Python::conda) {
        let mut command = python.command();
        run(&mut command);
        let mut workload = Workload::spawn(&mut command);
        for engine in WATCH_AND_HOOK {
            let tracer = Tracer::attach(workload.pid, &format!("{selectors} --engine {engine}"));
            workload.ask(&calls);
            check(tracer.stop().json(), 1);
        }
        let mut launched =
            Launched::spawn(&python, &selectors, |command| run(command.arg(&python.executable)));
        launched.ask(&calls);
        check(launched.finish().json(), 2);
    }
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_bundle_made_by_pyinstaller() {
    let folder = tempfile::tempdir().unwrap();
    let mut builder = Python::named(EMBEDDERS).command();
    builder.args("-m PyInstaller --log-level ERROR --onefile --hidden-import service".split(' '));
    builder
        .arg(workload::folder().join("driver.py"))
        .current_dir(&folder)
        .env("PYINSTALLER_CONFIG_DIR", folder.path());
    assert!(builder.output().unwrap().status.success());
    let mut command = Command::new(folder.path().join("dist/driver"));
    let mut workload = Workload::spawn(command.arg("service").env("TMPDIR", folder.path()));
    // The process that was started only unpacks the bundle. Its child runs Python.
    assert_ne!(workload.child.id(), workload.pid);
    for engine in WATCH_AND_HOOK {
        let tracer = attach_with(workload.child.id(), engine);
        assert_counts(&mut workload, tracer);
    }
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn an_interpreter_on_musl() {
    if !python::conda_folder(python::MUSL).exists() {
        return perfx_tests::skip("there is no Python on musl");
    }
    let python = Python::named(python::MUSL);
    let mut workload = Workload::start(&python, "service");
    assert!(fs::read_to_string(format!("/proc/{}/maps", workload.pid)).unwrap().contains("musl"));
    for engine in WATCH_AND_HOOK {
        // In the second trace, the helper is already loaded.
        for _ in 0..2 {
            assert_exact_with(&mut workload, engine);
        }
        let tracer = Tracer::attach(workload.pid, &format!("--func service.fails --engine {engine}"));
        workload.ask(
            "(thread := service.threading.Thread(target=service.fail, args=[7])).start(), thread.join()",
        );
        let result = tracer.stop().json();
        // musl gives a thread a small stack, and this build's frames are large, so the helper may stop
        // tracing the thread ("step aside"). docs/internals/hook.md states that limit.
        let has_stepped_aside = engine == "hook" && result["warnings"].to_string().contains("step aside");
        assert!(has_stepped_aside || counts(&result) == json!({"service.fails": [7, 7]}), "{result}");
    }
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn uwsgi_with_workers_and_threads() {
    let python = Python::named(EMBEDDERS);
    let mut client = Workload::start(&python, "uwsgi_app");
    let master = client.ask("uwsgi_app.serve()").as_u64().unwrap() as u32;
    for engine in WATCH_AND_HOOK {
        let tracer = Tracer::attach(master, &format!("--func uwsgi_app.application --engine {engine}"));
        assert_eq!(client.ask("uwsgi_app.send(100)"), 100);
        let result = tracer.stop().json();
        assert_eq!((counts(&result), losses(&result)), (json!({"uwsgi_app.application": [100, 0]}), vec![]));
    }
}
