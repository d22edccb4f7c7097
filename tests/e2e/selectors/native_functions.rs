//! `--native` traces functions in shared libraries.

use std::process::Command;

use perfx_tests::launched::Launched;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::Workload;
use serde_json::json;
use tempfile::TempDir;

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::builds::each_mechanism;
use crate::support::json::{counts, losses, number, outline};
use crate::support::native_library::{build_native_library, start_with_native_library};

#[test]
fn every_way_out_of_a_function_is_seen() {
    let (_folder, path) = build_native_library();
    let mut workload = start_with_native_library(&Python::conda(12), &path);
    for (name, argument, least_ns) in [
        ("nap", "2000", 2e6),
        ("jumps_within", "2000", 2e6),
        ("jumps_away", "2000", 2e6),
        ("branches", "None", 0.0),
    ] {
        let tracer = Tracer::attach(workload.pid, &format!("--native libsample:{name}"));
        workload.ask(&format!("native_calls.repeat('{name}', 30, {argument})"));
        let result = tracer.stop().json();
        let function = &result["functions"][0];
        assert_eq!(
            json!([function["calls"], function["open_calls"], losses(&result)]),
            json!([30, [], []]),
            "{name}"
        );
        assert!((least_ns..least_ns + 1e6).contains(&number(&function["metrics"]["wall_ns"]["min"])));
        assert_eq!(function["notes"].to_string().contains("jumping into"), name == "jumps_away");
    }
}

#[test]
fn native_calls_are_in_the_same_tree() {
    let (_folder, path) = build_native_library();
    // usdt is left out. It is tested on Debian 11's Python, whose ctypes needs a library that later Debian
    // releases lack.
    for (engine, python) in each_mechanism().into_iter().filter(|(engine, _)| *engine != "usdt") {
        let mut workload = start_with_native_library(&python, &path);
        let arguments = format!(
            "--func native_calls.outer --func native_calls.inner --native sample:calls_back --engine {engine}"
        );
        let tracer = Tracer::attach(workload.pid, &arguments);
        workload.ask("native_calls.outer(), native_calls.outer()");
        assert_eq!(
            outline(&tracer.stop().json()["tree"]),
            "outer 2(calls_back 2(inner 2))",
            "{engine} on {}",
            python.label
        );
    }
}

#[test]
fn a_library_that_is_loaded_later_is_probed() {
    let (_folder, path) = build_native_library();
    let work = format!("native_calls.load('{path}'), native_calls.repeat('nap', 7, 0)");
    for python in [10, 13].map(Python::conda) {
        let mut launched = Launched::start(&python, "--native libsample.so:nap", "native_calls");
        launched.ask(&format!("{work}, native_calls.repeat_in_a_child('nap', 5, 0)"));
        let result = launched.finish().json();
        assert_eq!(
            json!([result["functions"][0]["calls"], result["functions"][0]["coverage"]]),
            json!([12, 1.0])
        );
    }

    let mut workload = Workload::start(&Python::conda(12), "native_calls");
    let by_path = Tracer::attach(workload.pid, &format!("--native {path}:nap"));
    let mut by_name = Tracer::attach(workload.pid, "--native libsample.so:branches");
    workload.ask(&work);
    assert_eq!(by_path.stop().json()["functions"][0]["calls"], 7);
    by_name.wait_for("libsample.so:branches is at");
    workload.ask("native_calls.repeat('branches', 7)");
    let result = by_name.stop().json();
    assert!(
        result["functions"][0]["calls"] == 7 && number(&result["functions"][0]["coverage"]) < 1.0,
        "{result}"
    );
    assert_warns(&result, "before its probes were armed");
}

#[test]
fn a_tail_call_into_another_library_is_counted_before_and_after_greenlet_comes() {
    let (_folder, path) = build_native_library();
    let mut launched =
        Launched::start(&Python::conda(12), &format!("--native {path}:jumps_away"), "native_calls");
    let calls = "native_calls.repeat('jumps_away', 3, 0)";
    launched.ask(&format!("native_calls.load('{path}'), {calls}, __import__('greenlet'), {calls}"));
    let result = launched.finish().json();
    let function = &result["functions"][0];
    assert_eq!(json!([function["calls"], function["coverage"]]), json!([6, 1.0]), "{result}");
}

#[test]
fn libc_functions_count_the_programs_calls_and_not_the_helpers() {
    let arguments = "--native libc:clock_nanosleep --native libc:pthread_cond_timedwait --func service.nap";
    let mut launched = Launched::start(&Python::conda(12), arguments, "service");
    launched.ask("service.repeat(service.nap, 3, 0.001)");
    assert_eq!(outline(&launched.finish().json()["tree"]), "nap 3(clock_nanosleep 3)");
}

#[test]
fn a_rust_function_is_found_by_its_path() {
    let folder = TempDir::new().unwrap();
    let source = folder.path().join("rusty.rs");
    let path = format!("{}/librusty.so", folder.path().display());
    let code = "#[inline(never)] fn twice(n: u32) -> u32 { std::hint::black_box(n) * 2 }
                #[no_mangle] pub extern \"C\" fn entry(n: u32) -> u32 { twice(n) + twice(n + 1) }";
    std::fs::write(&source, code).unwrap();
    let Ok(built) =
        Command::new("rustc").args(["-O", "--crate-type=cdylib", "-o", &path]).arg(source).status()
    else {
        return perfx_tests::skip("rustc is not on PATH");
    };
    assert!(built.success());
    let mut workload = start_with_native_library(&Python::conda(12), &path);
    let tracer = Tracer::attach(workload.pid, "--native rusty:entry --native rusty:rusty::twice");
    workload.ask("native_calls.repeat('entry', 4)");
    assert_eq!(counts(&tracer.stop().json()), json!({"rusty:entry": [4, 0], "rusty:rusty::twice": [8, 0]}));
}

#[test]
fn functions_that_cannot_be_traced_are_refused() {
    let (_folder, path) = build_native_library();
    let workload = start_with_native_library(&Python::conda(12), &path);
    let cases = [
        ("libsample:branchs", "did you mean branches"),
        ("libc:strlen", "picks one of several"),
        ("libsample:jumps_through_a_pointer", "only a return probe"),
    ];
    for (selector, text) in cases {
        assert_refused(
            &tracer::run(&format!("trace --pid {} --native {selector}", workload.pid)),
            &[text, "fix:"],
        );
    }
    let finished = tracer::run(&format!("trace --pid {} --native libnone:f --duration 1ms", workload.pid));
    assert!(finished.code == Some(2) && finished.stderr.contains("no process was seen"), "{finished:?}");
}
