//! Each workload here has one known cause of slowness, which perfx must find, measure and name.

use std::fs;

use perfx_tests::depth::Depth;
use perfx_tests::python::Python;
use perfx_tests::tracer::{Tracer, perfx};
use perfx_tests::workload::Workload;
use serde_json::Value;

use crate::support::assertions::assert_parts_add_up;
use crate::support::cgroups::QuotaCgroup;
use crate::support::json::{is_within, number, place, share};
use crate::support::native_library::{build_native_library, start_with_native_library};
use crate::support::schema::assert_fits_the_schema;

/// The name of each workload, with the class of bottleneck and the cause that perfx must report for it.
const PLANTED: [(&str, &str, &str); 10] = [
    ("compute", "cpu", "compute"),
    ("gil", "gil", "gil"),
    ("lock", "lock", "lock"),
    ("socket", "io", "network"),
    ("fsync", "io", "disk"),
    ("sleep", "sleep", "sleep"),
    ("starvation", "scheduler", "runqueue"),
    ("faults", "memory", "memory"),
    ("garbage", "gc", "gc"),
    ("workers", "cpu", "workers"),
];

/// Lists the engines and versions to test. A heavy run tries each version under both engines.
fn builds() -> impl Iterator<Item = (&'static str, Python)> {
    let mut builds = vec![("hook", 10), ("hook", 14)];
    if Depth::current() == Depth::Heavy {
        builds.extend([("watch", 10), ("watch", 12), ("hook", 12), ("watch", 14)]);
    }
    builds.into_iter().map(|(engine, minor)| (engine, Python::conda(minor)))
}

/// Traces `planted_causes.handle`. Returns the result, and the share of the time that the planted cause took
/// by the workload's own clocks.
fn trace(workload: &mut Workload, options: &str, run: &str) -> (Value, f64) {
    let tracer =
        Tracer::attach(workload.pid, &format!("--func planted_causes.handle --no-subprocesses {options}"));
    let planted = number(&workload.ask(&format!("planted_causes.run({run})")));
    let result = tracer.stop().json();
    assert_fits_the_schema(&result);
    (result["functions"][0].clone(), planted)
}

#[test]
fn each_planted_cause_gets_its_class_and_its_share() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("calls.jsonl");
    for (engine, python) in builds().chain(Python::system().map(|stripped| ("watch", stripped))) {
        let mut workload = Workload::start(&python, "planted_causes");
        for (name, class, cause) in PLANTED {
            let options = format!("--engine {engine} --calls {}", log.display());
            let (function, planted) = trace(&mut workload, &options, &format!("'{name}', 10"));
            let verdict = &function["bottleneck"];
            let found = share(&function, &[cause]);
            let context = format!(
                "{name} under {engine} on {}: {planted} {}",
                python.label, function["explanation"]["parts"]
            );
            assert_eq!(verdict["class"], class, "{context} {verdict}");
            assert!((found - planted).abs() <= 0.1, "{context}");
            assert!(
                verdict["evidence"].as_array().unwrap().len() >= 2
                    && verdict["recommendations"][0].is_string()
            );
            let calls = fs::read_to_string(&log).unwrap();
            assert_eq!(
                calls
                    .lines()
                    .inspect(|call| assert_parts_add_up(&serde_json::from_str(call).unwrap()))
                    .count(),
                10
            );
        }
        let (function, _) = trace(&mut workload, &format!("--engine {engine}"), "'half', 10");
        assert_eq!(function["bottleneck"]["class"], "mixed", "{}", function["bottleneck"]);
        assert!(function["bottleneck"]["missing"].is_string());
    }
}

#[test]
fn one_slow_call_in_fifty_is_put_down_to_its_cause_and_its_line() {
    let builds = [("watch", 14), ("hook", 12), ("watch", 10)];
    for (engine, minor) in builds.into_iter().take(if Depth::current() == Depth::Heavy { 3 } else { 1 }) {
        let mut workload = Workload::start(&Python::conda(minor), "planted_causes");
        for (name, _, cause) in PLANTED {
            let (function, _) =
                trace(&mut workload, &format!("--engine {engine}"), &format!("'{name}', 200, 50"));
            let contrast = &function["explanation"]["slow_vs_typical"];
            let line = workload.ask(&format!("planted_causes.line_of('{name}')"));
            let context = format!("{name} under {engine} on 3.{minor}: {contrast}");
            assert_eq!(contrast["lines"][0]["cause"], cause, "{context}");
            assert_eq!(
                place(&contrast["lines"][0]),
                format!("trigger planted_causes.py:{line}"),
                "{context}"
            );
            assert!(
                contrast["summary"].as_str().unwrap().contains(&format!(" at planted_causes.py:{line}")),
                "{context}"
            );
        }
    }
}

#[test]
fn the_console_gives_the_verdict_and_slower_than_picks_the_slow_calls() {
    let mut workload = Workload::start(&Python::conda(12), "planted_causes");
    let line = workload.ask("planted_causes.line_of('lock')");
    let arguments = format!("trace --pid {} --func planted_causes.handle --slower-than 25ms", workload.pid);
    let mut tracer = Tracer::armed(&mut perfx(&arguments));
    workload.ask("planted_causes.run('lock', 12, 3)");
    let slow = tracer.wait_for("slow: ");
    assert!(
        slow.contains(&format!("of lock wait at planted_causes.py:{line} (held at planted_causes.py:")),
        "{slow}"
    );
    let report = tracer.stop().stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for text in [
        "Bottleneck: lock - lock wait took",
        &format!("Advice: planted_causes.py:{line}, in Lock.trigger, has"),
        "the 4 calls over 25.0 ms took",
        &format!("of that was lock wait at planted_causes.py:{line}"),
        &format!("planted_causes.py:{line} Lock.trigger: lock wait (4 times)"),
    ] {
        assert!(report.contains(text), "no {text:?} in {report}");
    }
}

#[test]
fn waiting_for_a_native_worker_is_no_lock() {
    let (_folder, path) = build_native_library();
    for (engine, python) in
        [("watch", Python::conda(10)), ("hook", Python::conda(13)), ("hook", Python::free_threaded())]
    {
        let mut workload = start_with_native_library(&python, &path);
        let tracer =
            Tracer::attach(workload.pid, &format!("--func native_calls.delegates --engine {engine}"));
        workload.ask("[native_calls.delegates() for _ in range(10)]");
        let function = &tracer.stop().json()["functions"][0];
        assert_eq!(function["bottleneck"]["class"], "cpu", "{}", function["bottleneck"]);
        assert!(
            share(function, &["workers"]) > 0.5 && share(function, &["lock"]) < 0.02,
            "{}",
            function["explanation"]["parts"]
        );
        assert!(
            is_within(&function["metrics"]["other_threads_cpu_ns"]["median"], 20e6, 0.1),
            "{}",
            function["metrics"]["other_threads_cpu_ns"]
        );
    }
}

#[test]
fn an_unrelated_busy_thread_does_not_make_an_idle_worker_look_busy() {
    let mut workload = Workload::start(&Python::conda(13), "marked_lines");
    let tracer = Tracer::attach(workload.pid, "--func marked_lines.waits_for_a_sleeper");
    workload.ask("marked_lines.beside_a_busy_thread()");
    let verdict = &tracer.stop().json()["functions"][0]["bottleneck"];
    assert!(
        verdict["class"] == "unknown" && verdict["evidence"].to_string().contains("idle workers"),
        "{verdict}"
    );
}

#[test]
fn a_cgroups_quota_shows_as_throttling() {
    let Some(group) = QuotaCgroup::create("throttled", 20_000) else {
        return perfx_tests::skip("no cgroup with a CPU quota can be made here");
    };
    let mut workload = Workload::start(&Python::conda(12), "planted_causes");
    fs::write(group.0.join("cgroup.procs"), workload.pid.to_string()).unwrap();
    let tracer = Tracer::attach(workload.pid, "--func planted_causes.spin");
    workload.ask("[planted_causes.spin(0.05) for _ in range(4)]");
    let result = tracer.stop().json();
    let function = &result["functions"][0];
    let quota = &result["processes"][0]["cpu_quota"];
    assert_eq!(function["bottleneck"]["class"], "scheduler", "{}", function["bottleneck"]);
    assert!(function["bottleneck"]["recommendations"].to_string().contains("CPU limit"));
    assert_eq!(quota["cpus"], 0.2);
    assert!(
        is_within(&function["metrics"]["throttled_ns"]["total"], number(&quota["throttled_ns"]), 0.25),
        "{quota} {}",
        function["metrics"]["throttled_ns"]
    );
}

#[test]
fn what_is_not_measured_has_a_reason_and_no_verdict() {
    let mut workload = Workload::start(&Python::conda(12), "marked_lines");
    for (arguments, work, reason) in [
        ("--func marked_lines.naps --timing-only", "marked_lines.naps()", "--timing-only"),
        ("--func marked_lines.handler", "marked_lines.run_handlers()", "--engine hook"),
    ] {
        let tracer = Tracer::attach(workload.pid, arguments);
        workload.ask(work);
        let result = tracer.stop().json();
        assert_fits_the_schema(&result);
        let function = &result["functions"][0];
        let metrics = &result["functions"][0]["metrics"];
        assert_eq!(function["bottleneck"]["class"], "unknown");
        let gaps = ["sleep_ns", "page_faults", "rss_bytes", "gc_gen0_collections"]
            .map(|key| &metrics[key]["unavailable"]);
        for text in gaps
            .into_iter()
            .chain([&function["explanation"]["unavailable"], &function["bottleneck"]["missing"]])
        {
            assert!(text.as_str().is_some_and(|text| text.contains(reason)), "{function}");
        }
        assert!(
            number(&metrics["wall_ns"]["min"]) >= 30e6
                && function["slowest_calls"][0].get("sleep_ns").is_none()
        );
    }
}
