//! perfx measures what calls ask of a GPU. These tests use a fake driver and a fake `torch.cuda`.

use std::fs;

use perfx_tests::fake_gpu::{CUDA, driver};
use perfx_tests::launched::Launched;
use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::python::Python;
use perfx_tests::tracer::{Tracer, perfx};
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::support::assertions::{assert_counts, assert_parts_add_up, assert_warns};
use crate::support::json::{is_within, number, place, share};
use crate::support::processes::{start_service, wait_until};
use crate::support::schema::assert_fits_the_schema;

const COUNTS: &str = "kernel_launches graph_launches syncs to_device_copies to_device_bytes to_host_copies to_host_bytes \
    on_device_copies on_device_bytes undirected_copies undirected_bytes allocations allocated_bytes pinnings pinned_bytes frees";

fn loaded(minor: u32, path: &str) -> Workload {
    let mut workload = Workload::start(&Python::conda(minor), "gpu_calls");
    workload.ask(&format!("gpu_calls.load('{path}')"));
    workload
}

/// Returns the result, and the share of the time that was spent in the driver by the workload's own clock.
fn trace(workload: &mut Workload, options: &str, name: &str) -> (Value, f64) {
    let tracer = Tracer::attach(workload.pid, &format!("--func gpu_calls.step {options}"));
    let planted = number(&workload.ask(&format!("gpu_calls.run('{name}', 5)")));
    let result = tracer.stop().json();
    assert_fits_the_schema(&result);
    (result, planted)
}

#[test]
fn each_driver_call_is_counted_once_with_its_bytes() {
    let in_cuda = [5, 1, 4, 2, 1_200, 2, 530, 2, (1 << 33) + 8, 4, 67, 2, (1 << 32) + 4, 1, 64, 1_u64];
    let in_hip = [4, 1, 2, 2, 1_200, 1, 30, 2, 408, 1, 7, 1, 1 << 32, 1, 64, 1];
    for (library, name, expected) in
        [(CUDA, "every_cuda_call", in_cuda), ("libamdhip64.so.6", "every_hip_call", in_hip)]
    {
        let (_folder, path) = driver(library);
        for (engine, minor) in [("watch", 10), ("hook", 13)] {
            let (result, _) = trace(&mut loaded(minor, &path), &format!("--engine {engine}"), name);
            let metrics = &result["functions"][0]["metrics"];
            for (key, expected) in COUNTS.split_whitespace().zip(expected) {
                let found = &metrics[format!("gpu_{key}")];
                assert_eq!(
                    json!([found["count"], found["min"], found["max"]]),
                    json!([5, expected, expected]),
                    "{key} in {library}"
                );
            }
            assert_eq!(metrics["process_gpu_launches"]["total"], 5 * (expected[0] + expected[1]));
            assert!(metrics["gpu_time_ns"].is_null(), "no time of a launch is given as a kernel's");
        }
    }
}

#[test]
fn a_wait_for_the_gpu_does_not_pass_for_computing() {
    let (_folder, path) = driver(CUDA);
    let log = tempfile::NamedTempFile::new().unwrap();
    for (engine, sleeps) in [("watch", 0), ("hook", 1)] {
        let mut workload = loaded(12, &path);
        workload.ask(&format!("gpu_calls.configure(sleeps={sleeps})"));
        for (name, class, cause) in [
            ("kernels", "gpu", "gpu_wait"),
            ("reads_the_loss", "gpu", "gpu_wait"),
            ("copies", "transfer", "gpu_copy"),
            ("copies_from_pinned_memory", "transfer", "gpu_copy"),
            ("prefetches", "gpu", "gpu_wait"),
            ("lock_step", "synchronization", "gpu_wait"),
            ("backward", "gpu", "workers"),
            ("computes", "cpu", "gpu_wait"),
        ] {
            let (result, planted) =
                trace(&mut workload, &format!("--engine {engine} --calls {}", log.path().display()), name);
            let function = &result["functions"][0];
            let context = format!(
                "{name} under {engine}: {planted} {} {}",
                function["explanation"]["parts"], function["bottleneck"]
            );
            assert_eq!(function["bottleneck"]["class"], class, "{context}");
            // The thread can be preempted inside the driver, and perfx counts that time as `runqueue`.
            let found = share(function, &[cause]);
            assert!(
                found <= planted + 0.1 && found + share(function, &["runqueue"]) >= planted - 0.1,
                "{context}"
            );
            let total = |key: &str| number(&function["metrics"][key]["total"]);
            match name {
                "backward" => assert_eq!(
                    [total("gpu_kernel_launches"), total("process_gpu_launches")].map(|all| all as u64),
                    [0, 100]
                ),
                "computes" => {}
                _ => {
                    assert!(
                        place(&function["explanation"]["waiting_lines"][0]).starts_with("call gpu_calls.py")
                    );
                    let in_driver = if sleeps == 0 { "gpu_spin_ns" } else { "other_wait_ns" };
                    assert!(total(in_driver) > 0.8 * found * total("wall_ns"), "{context}");
                }
            }
            for line in fs::read_to_string(log.path()).unwrap().lines() {
                assert_parts_add_up(&serde_json::from_str(line).unwrap());
            }
        }
    }
}

#[test]
fn a_driver_that_is_loaded_during_the_trace_is_probed() {
    let (_folder, path) = driver(CUDA);
    let mut workload = Workload::start(&Python::conda(12), "gpu_calls");
    let tracer = Tracer::attach(workload.pid, "--func gpu_calls.step --func gpu_calls.loads_and_launches");
    workload.ask(&format!("gpu_calls.loads_and_launches('{path}')"));
    let is_probed = "gpu_calls.ctypes.string_at(gpu_calls.driver.cuLaunchKernel, 1)[0] == 0xcc";
    wait_until(|| workload.ask(is_probed) == true);
    workload.ask("gpu_calls.run('kernels', 3), gpu_calls.run('too_large_a_batch', 1)");
    let result = tracer.stop().json();
    let [step, loading] = [0, 1].map(|index| &result["functions"][index]["metrics"]["gpu_kernel_launches"]);
    // The first call of `step` can begin while the last uprobes are being set, and then has no GPU figures.
    assert!(
        [2, 3].contains(&step["count"].as_u64().unwrap()) && step["min"] == 20 && step["max"] == 20,
        "{step}"
    );
    assert!(loading["unavailable"].as_str().unwrap().contains("loaded and probed"), "{loading}");
    assert_warns(&result, "the GPU figures lack");

    let mut launched = Launched::start(&Python::conda(12), "--func gpu_calls.step", "gpu_calls");
    launched.ask(&format!("gpu_calls.load('{path}'), gpu_calls.run('kernels', 3)"));
    assert_eq!(launched.finish().json()["functions"][0]["metrics"]["gpu_kernel_launches"]["total"], 60);
}

#[test]
fn the_console_shows_the_activity_and_without_the_probes_it_is_unavailable() {
    let (_folder, path) = driver(CUDA);
    let mut workload = loaded(12, &path);
    let tracer = Tracer::armed(&mut perfx(&format!("trace --pid {} --func gpu_calls.step", workload.pid)));
    workload.ask("gpu_calls.run('kernels', 5)");
    let report = tracer.stop().stdout;
    for text in ["launches: 20, queued in", "waiting for the GPU", "all threads"] {
        assert!(report.contains(text), "no {text:?} in {report}");
    }
    let reason = |result: &Value| result["functions"][0]["metrics"]["gpu_sync_ns"]["unavailable"].clone();
    assert_eq!(reason(&trace(&mut workload, "--gpu false", "kernels").0), "`gpu` is false");

    let mut plain = start_service();
    let tracer = Tracer::attach(plain.pid, "--func service.first");
    assert_eq!(reason(&assert_counts(&mut plain, tracer)), "no CUDA or HIP library was loaded");
}

#[test]
fn a_killed_perfx_leaves_a_thread_in_the_driver_unharmed() {
    let (_folder, path) = driver(CUDA);
    let mut workload = loaded(12, &path);
    let tracer = Tracer::attach(workload.pid, "--func gpu_calls.step");
    workload
        .send("gpu_calls.launch(1, 300_000_000), print(1, flush=True), gpu_calls.call('cuCtxSynchronize')");
    workload.reply();
    drop(tracer);
    assert_eq!(workload.reply(), json!([null, null, 0]));
    assert_eq!(workload.ask("gpu_calls.step('every_cuda_call')"), Value::Null);
}

#[test]
fn a_benchmark_waits_for_the_device_and_the_gate_has_a_threshold_for_it() {
    let project = Project::with(&[]);
    fs::copy(paths::root().join("tests/fakes/torch.py"), project.path("torch.py")).unwrap();
    let measure = |kernel_ms: u32, options: &str| {
        // The function's own time far exceeds that of its kernels, as in a small model.
        let step = format!("time.sleep(0.004); torch.cuda.launch({kernel_ms} / 1000, 5_000_000)");
        project.write(
            "model.py",
            format!("import time, torch\ndef step(): {step}\ndef queues(): torch.cuda.launch(0.02)"),
        );
        project
            .run(&format!(
                "benchmark --timing-only --warmup 1 --iterations 4 --processes 2 --format json {options}"
            ))
            .json()
    };
    let queued = measure(0, "model:queues");
    assert!(
        number(&queued["functions"][0]["metrics"]["wall_ns"]["min"]) >= 20e6,
        "the clock stopped too soon"
    );

    let before = measure(10, "model:step");
    let after = measure(13, "model:step");
    assert_fits_the_schema(&before);
    let metrics = &before["functions"][0]["metrics"];
    assert!(is_within(&metrics["gpu_time_ns"]["median"], 10e6, 0.01), "{}", metrics["gpu_time_ns"]);
    assert!(is_within(&metrics["peak_gpu_memory_bytes"]["max"], 5e6, 0.0));
    assert!(
        measure(10, "model:step --gpu false")["functions"][0]["metrics"]["gpu_time_ns"]["unavailable"]
            .is_string()
    );

    project.write("before.json", before.to_string());
    project.write("after.json", after.to_string());
    for (threshold, code) in [(10, 1), (50, 0)] {
        project.write(
            "pyproject.toml",
            format!("[tool.perfx.regression]\nruntime_threshold = 900\ngpu_threshold = {threshold}"),
        );
        let compared = project.run("compare before.json after.json");
        assert_eq!(compared.code, Some(code), "{compared:?}");
    }
}
