//! The results that the snapshots are made from: the files in the workspace's tests/samples, and edited
//! copies that cover the cases which those files lack.

use std::fs;
use std::path::Path;

use perfx_common::telemetry::Cause;
use perfx_results::model::breakdown::Place;
use perfx_results::model::device::{Absence, INVENTORY_FORMAT, Inventory};
use perfx_results::model::diagnosis::{Check, Diagnosis, Status};
use perfx_results::model::dump::{self, Dump, Frame, ProcessDump, TaskDump, TaskState, ThreadDump};
use perfx_results::model::listing::{Listed, Listing};
use perfx_results::model::profile::{self, Profile, Ranked, Sampled};
use perfx_results::model::{Ending, Pid, Target, VERSION, WarningList};
use serde_json::{Value, from_value, json};

/// Reads one of the files in the workspace's tests/samples.
pub fn sample(name: &str) -> Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/samples/{name}.json"));
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Sets each key of `changes` in the object `target`.
fn update(target: &mut Value, changes: &Value) {
    for (key, value) in changes.as_object().unwrap() {
        target[key] = value.clone();
    }
}

/// The distribution of one call that had this value.
fn distribution(value: u64) -> Value {
    json!({"count": 1, "total": value, "min": value, "max": value, "mean": value, "median": value,
        "p90": value, "p95": value, "p99": value, "stddev": 0.0,
        "histogram": {"values": [value], "counts": [1]}})
}

fn process_rows() -> Value {
    json!([
        {"pid": 10, "calls": 1200, "errors": 2, "coverage": 1.0, "wall_ns": distribution(2_000_000)},
        {"pid": 11, "calls": 34, "errors": 0, "coverage": 0.4, "wall_ns": distribution(3_000_000)},
        {"pid": null, "calls": 0, "errors": 0, "coverage": null, "wall_ns": {"unavailable": "no call ended"}},
    ])
}

fn devices() -> Value {
    let gauge = |scope: &str, unit: &str, value: f64| json!({"scope": scope, "unit": unit, "count": 2, "min": value, "mean": value, "max": value, "last": value});
    let mut energy = gauge("device", "joules", 41.25);
    energy["window_ns"] = 2_000_000_000.into();
    let mut utilization = gauge("device", "percent", 35.0);
    update(
        &mut utilization,
        &json!({"window_ns": 166_000_000, "max": 70.0, "series": [[0, 35.0], [1_000_000_000, 70.0]],
            "missed": {"count": 1, "reason": "it fell off the bus"}}),
    );
    json!([
        {"kind": "cpu", "backend": "cpu", "id": "cpu", "name": "A CPU",
            "properties": {"cores": 2, "l2_cache_bytes": 1_048_576, "vendor": "Acme"},
            "metrics": {"energy_joules": energy, "clock_hertz": gauge("device", "hertz", 2.7e9),
                "temperature_celsius": gauge("device", "celsius", 61.5)}},
        {"kind": "gpu", "backend": "nvidia", "id": "GPU-1", "name": "A card", "properties": {},
            "metrics": {"utilization_percent": utilization,
                "process_memory_bytes": gauge("process", "bytes", 3e9),
                "resets_count": gauge("device", "count", 1.256),
                "power_watts": {"unavailable": "it has no sensor"},
                "temperature_celsius": {"unavailable": "it has no sensor"}}},
        {"kind": "npu", "backend": "accel", "id": "npu0", "name": "An NPU", "properties": {}, "metrics": {},
            "unavailable": "its driver did not answer"},
    ])
}

/// A trace with every caveat: lower bounds, lost events, a mixed verdict, a CPU quota and a name
/// that needs escaping. It also has GPU figures, hardware counters and devices.
pub fn censored_trace() -> Value {
    let mut trace = sample("trace-v1");
    let function = &mut trace["functions"][0];
    update(
        function,
        &json!({"name": "app.<b>|x\u{1b}", "calls": 1234, "errors": 2, "cpu_coverage": 0.07,
            "notes": ["the wrapper app.wrapper is left out"],
            "censored": {"longest_window_ns": 50_000_000, "cut_calls": 3, "longest_cut_ns": 48_000_000},
            "open_call_count": 2,
            "open_calls": [{"pid": 10, "thread": null, "age_ns": 90_000_000, "age_is_lower_bound": true}],
            "processes": process_rows()}),
    );
    function["slowest_calls"][0]["error"] = true.into();
    function["slowest_calls"][0]["suspended_ns"] = 20_000_000.into();
    function["bottleneck"]["class"] = "mixed".into();
    function["bottleneck"]["missing"] =
        "where the workers' own time goes: trace the function that they run".into();
    let metrics = &mut function["metrics"];
    for (key, value) in [
        ("gpu_kernel_launches", 120),
        ("gpu_launch_ns", 600_000),
        ("gpu_syncs", 2),
        ("gpu_sync_ns", 4_000_000),
        ("gpu_to_host_copies", 1),
        ("gpu_to_host_bytes", 4_096),
        ("gpu_to_host_ns", 30_000),
        ("gpu_allocations", 3),
        ("gpu_allocated_bytes", 2_000_000),
        ("gpu_spin_ns", 100_000),
        ("process_gpu_launches", 130),
        ("process_gpu_sync_ns", 5_000_000),
        ("compilation_ns", 70_000),
        ("other_threads_cpu_ns", 900_000),
    ] {
        metrics[key] = distribution(value);
    }
    metrics["cycles"] = distribution(800_000);
    update(&mut metrics["cycles"], &json!({"multiplexed": true, "running_share": 0.5}));
    metrics["ipc"] = distribution(2);
    update(
        &mut trace["processes"][0],
        &json!({"affinity": [1], "cpu_quota": {"cpus": 0.5, "throttled_periods": 4, "throttled_ns": 9_000_000}}),
    );
    trace["devices"] = devices();
    trace["target"]["exit_status"] = 3.into();
    trace["lost"]["ring_buffer_full"] = 12_345.into();
    trace["warnings"] = json!(["perfx fell behind and lost 12345 calls. Trace fewer functions"]);
    trace
}

/// A trace of `called` functions that were only timed, and of one more that was never called.
pub fn trace_of_many_functions(called: u64) -> Value {
    let mut trace = sample("result-v1");
    let template = trace["functions"][0].take();
    let untimed = json!({"unavailable": "the calls were only timed"});
    let function = |index: u64| {
        let mut function = template.clone();
        let wall = distribution(1_000_000 * index);
        update(
            &mut function,
            &json!({"name": format!("app.f{index}"), "calls": index, "notes": [], "slowest_calls": [],
                "processes": process_rows(),
                "metrics": {"wall_ns": wall, "self_ns": wall, "cpu_ns": untimed, "runqueue_ns": untimed,
                    "blocked_ns": untimed, "context_switches": untimed}}),
        );
        function
    };
    let mut functions: Vec<Value> = (0..=called).map(function).collect();
    functions[0]["metrics"]["wall_ns"] = json!({"unavailable": "no call was seen from start to end"});
    update(
        &mut functions[1],
        &json!({"coverage": 0.5, "open_call_count": 1,
            "bottleneck": {"class": "lock", "evidence": [], "recommendations": []}}),
    );
    trace["functions"] = functions.into();
    trace["tree"] = json!([]);
    trace
}

/// A benchmark that also had a pass under the tracer, and has outliers, a commit and devices.
pub fn explained_benchmark() -> Value {
    let mut benchmark = sample("benchmark-v1");
    let traced = sample("trace-v1")["functions"][0].take();
    let function = &mut benchmark["functions"][0];
    update(function, &json!({"bottleneck": traced["bottleneck"], "explanation": traced["explanation"]}));
    function["metrics"]["blocked_ns"] = distribution(500_000);
    function["metrics"]["gpu_time_ns"] = distribution(250_000);
    function["benchmark"]["outliers"] = json!([{"process": 0, "iteration": 1, "wall_ns": 1_400_000.0}]);
    update(&mut benchmark["environment"], &json!({"git_commit": "0123456789abcdef", "git_dirty": true}));
    benchmark["devices"] = devices();
    benchmark["warnings"] = json!(["the machine is under load"]);
    benchmark
}

/// A comparison of two saved results, with one comparison of each verdict.
pub fn comparison_of_every_verdict() -> Value {
    let mut result = sample("comparison-v1");
    let template = result["comparisons"][0].take();
    let changes = [
        json!({"verdict": "unchanged", "metric": "peak_memory_bytes", "ratio": 1.0, "test": "test_a.py::test_b"}),
        json!({"verdict": "inconclusive", "metric": "p99_wall_ns", "interval": null,
            "current_is_lower_bound": true,
            "note": "the guard cut the slowest calls out of the current trace, so its percentiles are only lower bounds"}),
        json!({"verdict": "improved", "metric": "calls", "ratio": 0.05, "caller": "app.view"}),
        json!({"function": "app.<a> & \"b\"\n"}),
    ];
    let comparisons = changes.iter().map(|changes| {
        let mut comparison = template.clone();
        comparison.as_object_mut().unwrap().remove("against");
        update(&mut comparison, changes);
        comparison
    });
    result["comparisons"] = comparisons.collect();
    result["functions"] = json!([]);
    result["warnings"] = json!(["the two results are from different machines", "a < b"]);
    result
}

fn one_warning(code: &str, text: &str) -> WarningList {
    let mut warnings = WarningList::default();
    warnings.push_stored(code, text.to_owned());
    warnings
}

/// What `perfx top` gives.
pub fn profile() -> Profile {
    let sampled = |samples: u64| Sampled { time_ns: samples * 10_000_000, samples };
    let function = |name: &str, selector: Option<&str>, samples: [u64; 4]| Ranked {
        place: Place { function: name.into(), file: "/srv/app.py".into(), line: 7 },
        selector: selector.map(str::to_owned),
        self_cpu: sampled(samples[0]),
        total_cpu: sampled(samples[1]),
        self_wall: sampled(samples[2]),
        total_wall: sampled(samples[3]),
    };
    Profile {
        format: profile::FORMAT,
        version: VERSION,
        duration_ns: 400_000_000,
        ended_by: Ending::Duration,
        environment: from_value(sample("top-v1")["environment"].take()).unwrap(),
        target: Target::process(Pid(10), None),
        processes: 1,
        sample_period_ns: 10_000_000,
        has_ebpf: true,
        cpu: sampled(22),
        wall: sampled(40),
        cpu_outside_python: sampled(1),
        functions: vec![
            function("spin", Some("app.spin"), [13, 13, 13, 13]),
            function("<lambda>", None, [8, 21, 8, 21]),
            function("wait", Some("app.wait"), [0, 0, 18, 18]),
        ],
        warnings: one_warning("stacks_truncated", "some stacks could not be read"),
    }
}

/// What `perfx dump` gives.
pub fn dump() -> Dump {
    let frame = |function: &str, file: &str| {
        Frame::from(Place { function: function.into(), file: file.into(), line: 7 })
    };
    let own = |function| frame(function, "/srv/app.py");
    let standard = |function, file| frame(function, &format!("/usr/lib/python3.12/{file}"));
    let package = |function, file| frame(function, &format!("/venv/site-packages/{file}"));
    let thread = |id, name: Option<&str>, cause, stack| ThreadDump {
        id: Some(Pid(id)),
        name: name.map(str::to_owned),
        cause,
        holds_gil: cause == Cause::Compute,
        stack,
    };
    let task = |name: &str, state, stack| TaskDump {
        name: Some(name.to_owned()),
        state,
        awaited_tasks: if state == TaskState::Tasks { vec!["Task-2".to_owned()] } else { Vec::new() },
        thread: (state == TaskState::Thread).then_some(Pid(11)),
        stack,
    };
    let fetching = vec![
        standard("Thread.run", "threading.py"),
        package("WorkerThread.run", "anyio/_backends/_asyncio.py"),
        own("fetch"),
        package("get", "requests/api.py"),
        package("Session.send", "requests/sessions.py"),
        standard("HTTPResponse.begin", "http/client.py"),
        standard("SocketIO.readinto", "socket.py"),
    ];
    let process = ProcessDump {
        pid: Pid(10),
        python: "3.12.15".to_owned(),
        threads: vec![
            thread(11, Some("worker"), Cause::Network, fetching),
            thread(12, Some("solver"), Cause::Compute, vec![own("search"); 3]),
            thread(13, None, Cause::Lock, Vec::new()),
            thread(14, None, Cause::Lock, Vec::new()),
        ],
        tasks: vec![
            task("Task-1", TaskState::Tasks, vec![own("main")]),
            task(
                "Task-2",
                TaskState::Thread,
                vec![own("handle"), standard("to_thread", "asyncio/threads.py")],
            ),
        ],
        unread_threads: 0,
        unread_tasks: 1,
    };
    Dump { format: dump::FORMAT, version: 1, processes: vec![process] }
}

/// What `perfx list` gives.
pub fn listing() -> Listing {
    let function = |name: &str, obstacle: Option<&str>| Listed {
        name: name.to_owned(),
        file: "/srv/app.py".to_owned(),
        line: 7,
        kind: "function",
        engines: vec!["hook"],
        obstacle: obstacle.map(str::to_owned),
    };
    let functions = vec![function("app.view", None), function("app.Cart.items", Some("it is a generator"))];
    Listing { pid: Pid(10), python: "3.13.1".to_owned(), functions }
}

/// What `perfx doctor` gives.
pub fn diagnosis() -> Diagnosis {
    let check = |name: &str, status, detail: &str, fix: Option<&str>| Check {
        name: name.to_owned(),
        status,
        detail: detail.to_owned(),
        fix: fix.map(str::to_owned),
    };
    let checks = vec![
        check("privileges", Status::Ok, "perfx may load eBPF programs and open perf events", None),
        check(
            "copy penalty",
            Status::Warning,
            "bulk copies run 32 times slower while a watchpoint is armed",
            Some("keep --max-overhead on, which counts this; a result says if its durations are inflated"),
        ),
        check("hardware counters", Status::Unavailable, "this machine exposes none", None),
        check("interpreter", Status::Failed, "Python 2.7 is unsupported", Some("use CPython 3.9 or later")),
    ];
    Diagnosis { checks }
}

/// What `perfx devices` gives.
pub fn inventory() -> Inventory {
    let reason = "no device in /sys/class/drm has the amdgpu driver, and there is no /dev/kfd either";
    Inventory {
        format: INVENTORY_FORMAT,
        version: VERSION,
        devices: from_value(devices()).unwrap(),
        absent: vec![Absence { kind: "gpu", backend: "amd".to_owned(), reason: reason.to_owned() }],
        warnings: one_warning("device_unavailable", "the plugin network.py did not answer"),
    }
}
