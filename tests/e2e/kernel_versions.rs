//! These tests cover what depends on the kernel's version. None of them compares clocks, so `cargo xtask vm`
//! can run them under emulation.

use std::fs;

use perfx_tests::fake_gpu;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::support::builds::each_mechanism;
use crate::support::json::{counts, is_within, losses, number, sampled_function};
use crate::support::native_library::{build_native_library, start_with_native_library};

fn is_at_least(major: u32, minor: u32) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(|one: char| !one.is_ascii_digit()).map(|number| number.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap()) >= (major, minor)
}

#[test]
fn every_program_passes_the_verifier() {
    let finished = tracer::run("doctor --format json");
    assert_eq!(finished.code, Some(0), "{finished:?}");
    let diagnosis = finished.json();
    for name in ["kernel", "scheduler events", "scheduler records", "explanations", "watchpoints", "uprobes"]
    {
        let check = diagnosis["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
        assert_eq!(check.unwrap()["status"], "ok", "{diagnosis}");
    }
}

/// Traces two functions, and checks perfx's counts against the workload's own.
fn assert_exact(workload: &mut Workload, options: &str, context: &str) {
    let tracer = Tracer::attach(
        workload.pid,
        &format!("--func ways_to_call.plain --func ways_to_raise.sometimes {options}"),
    );
    let mut measure = |module: &str, scenarios: &[&str]| {
        let run = |scenario| workload.ask(&format!("ground_truth.measure({module}.run_{scenario}, 25)"));
        let truths: Vec<Value> = scenarios.iter().map(run).collect();
        ["calls", "errors"].map(|key| truths.iter().map(|truth| truth[key].as_u64().unwrap()).sum::<u64>())
    };
    let expected = json!({
        "ways_to_call.plain": measure("ways_to_call", &["plain", "from_c", "from_generators", "old_threads", "new_threads"]),
        "ways_to_raise.sometimes": measure("ways_to_raise", &["caught_by_the_caller", "through_c"]),
    });
    let result = tracer.stop().json();
    assert_eq!((counts(&result), losses(&result)), (expected, vec![]), "{options} on {context}");
}

#[test]
fn watch_and_hook_count_exactly() {
    let python = Python::conda(13);
    let mut workload = Workload::start(&python, "ground_truth ways_to_call ways_to_raise");
    for options in ["--engine watch", "--engine hook"] {
        assert_exact(&mut workload, options, &python.label);
    }
}

#[test]
fn each_mechanism_counts_exactly() {
    for (engine, python) in each_mechanism() {
        let mut workload = Workload::start(&python, "ground_truth ways_to_call ways_to_raise");
        // `--timing-only` loads different eBPF programs for the scheduler, so the test uses that flag on one
        // version of Python.
        let options = if python.minor == 11 { "--timing-only" } else { "" };
        assert_exact(&mut workload, &format!("--engine {engine} {options}"), &python.label);
    }
}

#[test]
fn uprobes_are_perf_events_only_on_old_kernels_and_count_either_way() {
    let (_folder, path) = build_native_library();
    let mut workload = start_with_native_library(&Python::conda(12), &path);
    let tracer = Tracer::attach(workload.pid, "--native libsample:branches --native libsample:jumps_away");
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", tracer.pid())).unwrap().flatten();
    let links: String = descriptors.filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
    let [one, many] = ["perf\n", "uprobe_multi\n"].map(|kind| links.contains(&format!("link_type:\t{kind}")));
    // perfx attaches uprobes with `perf` links before Linux 6.6, and with `uprobe_multi` links from 6.10. In
    // between, the kind of link depends on the patch release.
    assert!(one != many && (many || !is_at_least(6, 10)) && (one || is_at_least(6, 6)), "{links}");

    let on_a_thread = "__import__('concurrent.futures').futures.ThreadPoolExecutor().submit";
    workload.ask("native_calls.repeat('branches', 30), native_calls.repeat('jumps_away', 7, 0)");
    workload.ask(&format!("{on_a_thread}(native_calls.repeat, 'branches', 5).result()"));
    let result = tracer.stop().json();
    assert_eq!(counts(&result), json!({"libsample:branches": [35, 0], "libsample:jumps_away": [7, 0]}));
    assert_eq!(losses(&result), [""; 0]);
    let is_probed = "native_calls.ctypes.string_at(native_calls.library.branches, 1)[0] == 0xcc";
    assert_eq!(workload.ask(is_probed), false);
}

#[test]
fn bytes_on_sockets_are_exact_or_unavailable_before_6_3() {
    let mut workload = Workload::start(&Python::conda(12), "resource_usage planted_causes");
    let tracer = Tracer::attach(workload.pid, "--func resource_usage.moves");
    workload.ask("resource_usage.move_bytes()");
    let metrics = &tracer.stop().json()["functions"][0]["metrics"];
    let totals = |keys: [&str; 2]| json!(keys.map(|key| &metrics[key]["total"]));
    assert_eq!(totals(["written_bytes", "read_bytes"]), json!([8192, 3000]));
    if is_at_least(6, 3) {
        assert_eq!(totals(["socket_sent_bytes", "socket_received_bytes"]), json!([700, 500]));
    } else {
        assert!(metrics["socket_sent_bytes"]["unavailable"].as_str().unwrap().contains("Linux 6.3"));
    }
}

#[test]
fn counters_count_unless_doctor_says_that_they_cannot_be_read() {
    for engine in ["watch", "hook"] {
        let mut workload = Workload::start(&Python::conda(12), "resource_usage planted_causes");
        let arguments = format!("--func resource_usage.touches --counters page-faults --engine {engine}");
        let tracer = Tracer::attach(workload.pid, &arguments);
        // The test makes several calls, because a call has no counter values if the kernel drops a scheduler
        // event during it.
        let mut call = |_| {
            workload.ask("resource_usage.faults_of(resource_usage.touches, 10_000), resource_usage.frees()")
                [0]
            .clone()
        };
        let faults: Vec<Value> = (0..8).map(&mut call).collect();
        let function = &tracer.stop().json()["functions"][0];
        let counter = &function["metrics"]["page_faults_counter"];
        if let Some(reason) = counter["unavailable"].as_str() {
            assert!(reason.contains("bpf_perf_event_read_value"), "{reason}");
            assert!(tracer::run("doctor --format json").stdout.contains(reason));
            continue;
        }
        let mut calls = function["slowest_calls"].as_array().unwrap().clone();
        calls.sort_by_key(|call| call["started_at"].as_str().unwrap().to_owned());
        let counted = calls.iter().zip(&faults).filter_map(|(call, faults)| {
            call.get("page_faults_counter").map(|count| is_within(count, number(faults), 0.002))
        });
        let expected = vec![true; number(&counter["count"]) as usize];
        assert_eq!(counted.collect::<Vec<_>>(), expected, "{engine}: {faults:?} {calls:?}");
    }
}

#[test]
fn calls_into_a_gpus_driver_are_counted() {
    let (_folder, path) = fake_gpu::driver(fake_gpu::CUDA);
    let mut workload = Workload::start(&Python::conda(13), "gpu_calls");
    workload.ask(&format!("gpu_calls.load('{path}')"));
    // The watch engine is left out. In a virtual machine with Linux 6.12, the last watchpoint hit is repeated
    // each time that the kernel single-steps a uprobe's instruction.
    let tracer = Tracer::attach(workload.pid, "--func gpu_calls.step --engine hook");
    workload.ask("gpu_calls.run('every_cuda_call', 5)");
    let result = tracer.stop().json();
    let metrics = &result["functions"][0]["metrics"];
    let context = json!([counts(&result), losses(&result), result["warnings"], metrics["gpu_syncs"]]);
    let keys = ["gpu_kernel_launches", "gpu_syncs", "gpu_to_device_bytes", "gpu_to_host_bytes"];
    assert_eq!(json!(keys.map(|key| &metrics[key]["total"])), json!([25, 20, 6_000, 2_650]), "{context}");
}

#[test]
fn top_sees_a_busy_thread_and_a_sleeping_one() {
    let mut workload = Workload::start(&Python::conda(13), "marked_lines planted_causes");
    workload.ask("marked_lines.start_a_sleeper()");
    let tracer = Tracer::top(workload.pid, "--format json");
    workload.ask("planted_causes.spin(0.5)");
    let result = tracer.stop().json();
    let [busy, asleep] =
        ["planted_causes.spin", "marked_lines.sleeps_forever"].map(|name| sampled_function(&result, name));
    assert!(number(&busy["self_cpu"]["samples"]) > 0.0, "{busy}");
    assert!(asleep["total_cpu"]["samples"] == 0 && number(&asleep["self_wall"]["time_ns"]) > 0.0, "{asleep}");
}
