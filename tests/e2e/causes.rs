//! Planted causes are found, measured and named.

use std::fs;
use std::path::PathBuf;

use perfx_tests::depth::Depth;
use perfx_tests::python::Python;
use perfx_tests::tracer::{Tracer, perfx};
use perfx_tests::workload::Workload;
use serde_json::Value;

use crate::checks::{is_within, number, place, share};
use crate::native;
use crate::results::assert_fits_the_schema;

/// Each workload, with its class and its cause.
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

/// A heavy run tries each of these versions under both engines.
fn builds() -> impl Iterator<Item = (&'static str, Python)> {
    let mut builds = vec![("hook", 10), ("hook", 14)];
    if Depth::current() == Depth::Heavy {
        builds.extend([("watch", 10), ("watch", 12), ("hook", 12), ("watch", 14)]);
    }
    builds.into_iter().map(|(engine, minor)| (engine, Python::conda(minor)))
}

/// The result for `causes.handle`, and the planted share by the workload's own clocks.
fn trace(workload: &mut Workload, options: &str, run: &str) -> (Value, f64) {
    let tracer = Tracer::attach(workload.pid, &format!("--func causes.handle --no-subprocesses {options}"));
    let planted = number(&workload.ask(&format!("causes.run({run})")));
    let result = tracer.stop().json();
    assert_fits_the_schema(&result);
    (result["functions"][0].clone(), planted)
}

pub fn assert_parts_add_up(call: &Value) {
    let sum = |keys: &str| keys.split(' ').map(|key| call[key].as_u64().unwrap()).sum::<u64>();
    let waits = "gil_wait_ns lock_wait_ns io_wait_ns sleep_ns other_wait_ns";
    assert_eq!(sum("cpu_ns runqueue_ns suspended_ns") + sum(waits), sum("wall_ns"), "{call}");
    assert!(
        sum("network_wait_ns disk_wait_ns") <= sum("io_wait_ns")
            && sum("worker_wait_ns") <= sum("other_wait_ns")
    );
}

#[test]
fn each_planted_cause_gets_its_class_and_its_share() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("calls.jsonl");
    for (engine, python) in builds().chain(Python::system().map(|stripped| ("watch", stripped))) {
        let mut workload = Workload::start(&python, "causes");
        for (name, class, cause) in PLANTED {
            let options = format!("--engine {engine} --calls {}", log.display());
            let (function, planted) = trace(&mut workload, &options, &format!("'{name}', 10"));
            let (verdict, found) = (&function["bottleneck"], share(&function, &[cause]));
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
        let mut workload = Workload::start(&Python::conda(minor), "causes");
        for (name, _, cause) in PLANTED {
            let (function, _) =
                trace(&mut workload, &format!("--engine {engine}"), &format!("'{name}', 200, 50"));
            let (contrast, line) = (
                &function["explanation"]["slow_vs_typical"],
                workload.ask(&format!("causes.line_of('{name}')")),
            );
            let context = format!("{name} under {engine} on 3.{minor}: {contrast}");
            assert_eq!(contrast["lines"][0]["cause"], cause, "{context}");
            assert_eq!(place(&contrast["lines"][0]), format!("strike causes.py:{line}"), "{context}");
            assert!(
                contrast["summary"].as_str().unwrap().contains(&format!(" at causes.py:{line}")),
                "{context}"
            );
        }
    }
}

#[test]
fn the_console_gives_the_verdict_and_slower_than_picks_the_slow_calls() {
    let mut workload = Workload::start(&Python::conda(12), "causes");
    let line = workload.ask("causes.line_of('lock')");
    let arguments = format!("trace --pid {} --func causes.handle --slower-than 25ms", workload.pid);
    let mut tracer = Tracer::armed(&mut perfx(&arguments));
    workload.ask("causes.run('lock', 12, 3)");
    assert!(tracer.wait_for("slow: ").ends_with(&format!("of lock wait at causes.py:{line}")));
    let report = tracer.stop().stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for text in [
        "Bottleneck: lock - lock wait took",
        &format!("Advice: causes.py:{line}, in Lock.strike, has"),
        "the 4 calls over 25.0 ms took",
        &format!("of that was lock wait at causes.py:{line}"),
        &format!("causes.py:{line} Lock.strike: lock wait (4 times)"),
    ] {
        assert!(report.contains(text), "no {text:?} in {report}");
    }
}

#[test]
fn waiting_for_a_native_worker_is_no_lock() {
    let (_folder, path) = native::library();
    for (engine, python) in
        [("watch", Python::conda(10)), ("hook", Python::conda(13)), ("hook", Python::free_threaded())]
    {
        let mut workload = native::loaded(&python, &path);
        let tracer = Tracer::attach(workload.pid, &format!("--func foreign.delegates --engine {engine}"));
        workload.ask("[foreign.delegates() for _ in range(10)]");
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
fn a_busy_stranger_does_not_make_an_idle_worker_look_busy() {
    let mut workload = Workload::start(&Python::conda(13), "located");
    let tracer = Tracer::attach(workload.pid, "--func located.waits_for_a_sleeper");
    workload.ask("located.beside_a_stranger()");
    let verdict = &tracer.stop().json()["functions"][0]["bottleneck"];
    assert!(
        verdict["class"] == "unknown" && verdict["evidence"].to_string().contains("idle workers"),
        "{verdict}"
    );
}

/// A cgroup of the test's own, with a CPU quota.
pub struct Limited(pub PathBuf);

impl Limited {
    /// The quota is for each 100 ms.
    pub fn create(name: &str, quota_us: u32) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let first_version = own.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == "cpu").then(|| format!("cpu{path}"))
        });
        let (parent, file) =
            first_version.map_or((String::new(), "cpu.max"), |parent| (parent, "cpu.cfs_quota_us"));
        let folder =
            PathBuf::from(format!("/sys/fs/cgroup/{parent}/perfx-test-{name}-{}", std::process::id()));
        let group = fs::create_dir(&folder).ok().map(|()| Self(folder))?;
        fs::write(group.0.join(file), quota_us.to_string()).ok().map(|()| group)
    }
}

impl Drop for Limited {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_cgroups_quota_shows_as_throttling() {
    let Some(group) = Limited::create("throttled", 20_000) else {
        return perfx_tests::skip("no cgroup with a CPU quota can be made here");
    };
    let mut workload = Workload::start(&Python::conda(12), "causes");
    fs::write(group.0.join("cgroup.procs"), workload.pid.to_string()).unwrap();
    let tracer = Tracer::attach(workload.pid, "--func causes.spin");
    workload.ask("[causes.spin(0.05) for _ in range(4)]");
    let result = tracer.stop().json();
    let (function, quota) = (&result["functions"][0], &result["processes"][0]["cpu_quota"]);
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
    let mut workload = Workload::start(&Python::conda(12), "located");
    for (arguments, work, reason) in [
        ("--func located.naps --timing-only", "located.naps()", "--timing-only"),
        ("--func located.handler", "located.run_handlers()", "--engine hook"),
    ] {
        let tracer = Tracer::attach(workload.pid, arguments);
        workload.ask(work);
        let result = tracer.stop().json();
        assert_fits_the_schema(&result);
        let (function, metrics) = (&result["functions"][0], &result["functions"][0]["metrics"]);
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
