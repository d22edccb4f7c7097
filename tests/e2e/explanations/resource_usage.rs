//! perfx measures the memory, garbage collections, I/O and counters of each call, and of the whole process.

use perf_event::Builder;
use perf_event::events::Hardware;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::support::assertions::assert_refused;
use crate::support::json::{is_within, number};
use crate::support::schema::assert_fits_the_schema;

/// Traces the workload while it evaluates `work`. Returns the result and the value of `work`.
fn trace(python: &Python, arguments: &str, work: &str) -> (Value, Value) {
    let mut workload = Workload::start(python, "resource_usage planted_causes");
    let tracer = Tracer::attach(workload.pid, arguments);
    let truth = workload.ask(work);
    let result = tracer.stop().json();
    assert_fits_the_schema(&result);
    (result, truth)
}

#[test]
fn page_faults_and_resident_memory_are_measured() {
    for engine in ["watch", "hook"] {
        let arguments =
            format!("--func resource_usage.touches --func resource_usage.frees --engine {engine}");
        let (result, faults) = trace(
            &Python::conda(12),
            &arguments,
            "[resource_usage.faults_of(resource_usage.touches, 10_000), resource_usage.frees()][0]",
        );
        let [touches, frees] = [0, 1].map(|index| &result["functions"][index]["metrics"]);
        let counted = &touches["page_faults"];
        assert!(is_within(&counted["total"], number(&faults), 0.002), "{faults} {counted}");
        let resolution = number(&touches["rss_change_bytes"]["resolution"]);
        for (metrics, expected) in [(touches, 40.96e6), (frees, -40.96e6)] {
            assert!(
                (number(&metrics["rss_change_bytes"]["total"]) - expected).abs() <= 2.0 * resolution,
                "{}",
                metrics["rss_change_bytes"]
            );
        }
        let process = &result["processes"][0];
        assert!(
            is_within(&process["peak_rss_bytes"], number(&touches["rss_bytes"]["max"]), 0.05),
            "{process}"
        );
        assert!(is_within(&process["rss_bytes"], number(&frees["rss_bytes"]["max"]), 0.1), "{process}");
    }
}

#[test]
fn bytes_are_exact() {
    let (result, _) = trace(&Python::conda(12), "--func resource_usage.moves", "resource_usage.move_bytes()");
    let call = &result["functions"][0]["slowest_calls"][0];
    assert_eq!(
        json!([call["written_bytes"], call["read_bytes"], call["storage_read_bytes"]]),
        json!([8192, 3000, 0])
    );
    assert!(number(&call["storage_written_bytes"]) >= 8192.0, "{call}");
    match result["functions"][0]["metrics"]["socket_sent_bytes"]["unavailable"].as_str() {
        Some(reason) => perfx_tests::skip(reason),
        None => {
            assert_eq!(json!([call["socket_sent_bytes"], call["socket_received_bytes"]]), json!([700, 500]));
        }
    }
}

#[test]
fn collections_are_the_collecting_threads_own() {
    let work = "resource_usage.collect_beside_a_bystander()";
    let counts = |function: &Value| {
        json!(
            [0, 1, 2]
                .map(|generation| &function["metrics"][format!("gc_gen{generation}_collections")]["total"])
        )
    };
    for python in Python::versions().into_iter().chain(Python::system()) {
        let (result, truth) =
            trace(&python, "--func resource_usage.collects --func resource_usage.bystander", work);
        assert!(truth.as_array().unwrap().iter().map(number).sum::<f64>() > 10.0);
        assert_eq!(
            [0, 1].map(|index| counts(&result["functions"][index])),
            [truth, json!([0, 0, 0])],
            "{}",
            python.label
        );
    }
    let (result, _) = trace(&Python::free_threaded(), "--func resource_usage.collects --engine hook", work);
    assert!(
        result["functions"][0]["metrics"]["gc_gen0_collections"]["unavailable"]
            .as_str()
            .unwrap()
            .contains("free-threaded")
    );
}

#[test]
fn counters_and_cpu_time_belong_to_the_right_thread() {
    for engine in ["watch", "hook"] {
        let arguments = format!(
            "--func resource_usage.works_and_naps --counters task-clock,context-switches --engine {engine}"
        );
        let (result, truth) = trace(&Python::conda(12), &arguments, "resource_usage.beside_a_busy_thread()");
        let metrics = &result["functions"][0]["metrics"];
        assert!(
            is_within(&metrics["other_threads_cpu_ns"]["total"], number(&truth[0]), 0.1),
            "{truth} {}",
            metrics["other_threads_cpu_ns"]
        );
        // A call has no counter values if the kernel dropped a scheduler event during it, so the test
        // compares the mean and not the total.
        assert_eq!(metrics["task_clock"]["multiplexed"], false, "{}", metrics["task_clock"]);
        assert!(
            is_within(&metrics["task_clock"]["mean"], number(&truth[1]) / 10.0, 0.1),
            "{truth} {}",
            metrics["task_clock"]
        );
        for call in result["functions"][0]["slowest_calls"].as_array().unwrap() {
            assert!(
                call.get("task_clock").is_none()
                    || call["context_switches_counter"] == call["context_switches"],
                "{call}"
            );
        }
        assert!(metrics.get("cycles").is_none());
    }
}

#[test]
fn hardware_counters_count_or_are_unavailable() {
    let mut workload = Workload::start(&Python::conda(12), "marked_lines");
    let own =
        Builder::new(Hardware::INSTRUCTIONS).observe_pid(workload.pid.cast_signed()).include_kernel().build();
    let tracer = Tracer::attach(workload.pid, "--func marked_lines.computes");
    let Ok(mut own) = own else {
        workload.ask("marked_lines.computes()");
        let metrics = &tracer.stop().json()["functions"][0]["metrics"];
        for key in ["cycles", "instructions", "ipc", "cache_misses", "branch_misses"] {
            assert_eq!(metrics[key], json!({"unavailable": "this machine exposes no hardware counters"}));
        }
        return perfx_tests::skip_for_hardware("this machine has no hardware counters to compare with");
    };
    own.enable().unwrap();
    // The test makes several calls, because a call has no counter values if the kernel drops a scheduler
    // event during it.
    workload.ask("[marked_lines.computes() for _ in range(10)]");
    let truth = own.read_full().unwrap();
    let metrics = &tracer.stop().json()["functions"][0]["metrics"];
    let scale = truth.time_enabled().unwrap().div_duration_f64(truth.time_running().unwrap());
    assert!(
        is_within(&metrics["instructions"]["mean"], truth.count() as f64 * scale / 10.0, 0.1),
        "{}",
        metrics["instructions"]
    );
    assert!((0.1..10.0).contains(&number(&metrics["ipc"]["median"])), "{}", metrics["ipc"]);
}

#[test]
fn the_process_has_figures_of_its_own() {
    let mut workload = Workload::start(&Python::conda(12), "marked_lines planted_causes");
    let cpu = workload.ask(
        "marked_lines.start_a_sleeper(), os.sched_setaffinity(0, {(cpu := max(os.sched_getaffinity(0)))}), cpu",
    )[2]
    .clone();
    let tracer = Tracer::attach(workload.pid, "--func marked_lines.naps");
    workload.ask("planted_causes.spin(0.2), [marked_lines.naps() for _ in range(5)]");
    let result = tracer.stop().json();
    let process = &result["processes"][0];
    assert_eq!(
        json!([process["pid"], process["threads"], process["affinity"], process["read_at_end"]]),
        json!([workload.pid, 2, [cpu], true])
    );
    let cpu_ns = number(&process["cpu_percent"]) / 100.0 * number(&process["span_ns"]);
    assert!(is_within(&json!(cpu_ns), 200e6, 0.1), "{process}");
    assert!(
        (1.0..=number(&result["environment"]["cpus"])).contains(&number(&result["environment"]["cores"]))
    );
}

#[test]
fn counters_that_make_no_sense_are_refused() {
    let workload = Workload::start(&Python::conda(12), "marked_lines");
    for (counters, text) in [
        ("cycels", "did you mean cycles"),
        ("r1,r2,r3,r4,r5,r6,r7", "the limit is 6"),
        ("cycles --timing-only", "cannot be used with"),
    ] {
        assert_refused(
            &tracer::run(&format!(
                "trace --pid {} --func marked_lines.naps --counters {counters}",
                workload.pid
            )),
            &[text],
        );
    }
}
