//! Every JSON key for which perfx's first release had a value still has one.
//!
//! tests/samples/measured-v1.json lists the keys of each command's output, as that release wrote it. To
//! record the list, run these tests one at a time with that release as `PERFX_BIN`, and with
//! `PERFX_RECORD_KEYS=1`. A recording keeps only the keys that the list already has, so recording again
//! removes the keys that appear only by chance.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::Value;

use crate::support::benchmarks::QUICK_BENCHMARK;
use crate::support::exporter::Exporter;
use crate::support::processes::wait_until;

const FUNCTIONS: &str = "--func every_metric.request --func every_metric.fetch";

/// A key is not recorded if its path has one of these parts, since another machine or run may lack it.
const NOT_EVERYWHERE: [&str; 26] = [
    // These need performance counters, a CPU with the copy penalty, or a recent kernel.
    "cycles",
    "instructions",
    "ipc",
    "cache_misses",
    "branch_misses",
    "multiplexed",
    "exposure",
    "socket_received_bytes",
    "socket_sent_bytes",
    // These depend on the machine's set-up.
    "cores",
    "governor",
    "cpu_quota",
    "throttled_ns",
    "thread_settings",
    "git_commit",
    "git_dirty",
    "absent",
    // These depend on noise, or on where the samples fall.
    "outliers",
    "warnings",
    "best_model",
    "candidates",
    "step",
    "base",
    "missing",
    "recommendations",
    "inside",
];

/// These properties of the CPU and the memory come from /proc, so every machine has them.
const DEVICE_PROPERTIES: [&str; 4] = ["threads", "total_bytes", "available_bytes", "swap_bytes"];

/// Adds the path of each value that is neither null nor unavailable. The items of a list share one path,
/// unless they are the workload's functions or devices.
fn collect(value: &Value, path: &str, keys: &mut BTreeSet<String>) {
    match value {
        Value::Null => {}
        Value::Object(fields) if fields.contains_key("unavailable") => {}
        Value::Object(fields) => {
            for (key, field) in fields {
                collect(field, &format!("{path}.{key}"), keys);
            }
        }
        Value::Array(items) => {
            for item in items {
                let label = match path {
                    ".functions" => item["name"].as_str().and_then(|name| name.strip_prefix("every_metric.")),
                    ".devices" => item["kind"].as_str(),
                    _ => None,
                };
                collect(item, &format!("{path}[{}]", label.unwrap_or_default()), keys);
            }
        }
        _ => {
            keys.insert(path.to_owned());
        }
    }
}

fn is_everywhere(path: &str) -> bool {
    let parts: Vec<&str> = path.split(['.', '[', ']']).filter(|part| !part.is_empty()).collect();
    let is_of_any_machine = match parts[..] {
        ["devices", kind, ref rest @ ..] => {
            ["cpu", "memory"].contains(&kind)
                && (rest.len() == 1 || rest.iter().any(|part| DEVICE_PROPERTIES.contains(part)))
        }
        _ => true,
    };
    is_of_any_machine && !parts.iter().any(|part| NOT_EVERYWHERE.contains(part))
}

/// A compact form of a set of paths, which keeps the recorded list short. It maps each parent path to the
/// names of the keys under it, joined by spaces.
type Grouped = BTreeMap<String, String>;

fn group<'a>(keys: impl Iterator<Item = &'a String>) -> Grouped {
    let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (parent, key) in keys.filter_map(|key| key.rsplit_once('.')) {
        groups.entry(parent.to_owned()).or_default().push(key);
    }
    groups.into_iter().map(|(parent, keys)| (parent, keys.join(" "))).collect()
}

fn ungroup(groups: &Grouped) -> BTreeSet<String> {
    groups
        .iter()
        .flat_map(|(parent, keys)| keys.split(' ').map(move |key| format!("{parent}.{key}")))
        .collect()
}

fn assert_has_the_keys(command: &str, keys: &BTreeSet<String>) {
    let path = paths::root().join("tests/samples/measured-v1.json");
    let mut sample: BTreeMap<String, Grouped> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    if std::env::var_os("PERFX_RECORD_KEYS").is_some() {
        let earlier = sample.get(command).map_or_else(|| keys.clone(), ungroup);
        sample.insert(command.to_owned(), group(earlier.intersection(keys).filter(|key| is_everywhere(key))));
        fs::write(path, serde_json::to_string_pretty(&sample).unwrap() + "\n").unwrap();
        return;
    }
    let released = ungroup(&sample[command]);
    let lost = group(released.difference(keys));
    assert!(lost.is_empty(), "{command} no longer measures {lost:#?}");
}

fn assert_still_measured(command: &str, output: &Value) {
    let mut keys = BTreeSet::new();
    collect(output, "", &mut keys);
    assert_has_the_keys(command, &keys);
}

/// Runs a command that writes `file`, and checks its keys. Exit code 1, for a regression, is accepted too.
fn check(project: &Project, command: &str, arguments: &str, file: &str) {
    let finished = project.run(&format!("{arguments} --output {file}"));
    assert!(matches!(finished.code, Some(0 | 1)), "{arguments}: {}", finished.stderr);
    assert_still_measured(command, &project.json(file));
}

fn logged_calls(project: &Project) -> Value {
    project.read("calls.jsonl").lines().map(|line| line.parse::<Value>().unwrap()).collect()
}

fn start() -> (Project, Workload) {
    let project = Project::with(&["every_metric.py"]);
    let workload = Workload::start(&project.python, "every_metric");
    (project, workload)
}

#[test]
fn attached_traces_and_their_comparisons_keep_their_keys() {
    let (project, mut workload) = start();
    for engine in ["watch", "hook"] {
        let tracer = Tracer::armed(&mut project.command(&format!(
            "trace --pid {} --engine {engine} {FUNCTIONS} --max-overhead 100 --slower-than 50ms --calls calls.jsonl --output {engine}.json",
            workload.pid
        )));
        workload.ask("every_metric.serve()");
        assert_eq!(tracer.stop().code, Some(0));
        assert_still_measured(
            &format!("trace --pid --engine {engine}"),
            &project.json(&format!("{engine}.json")),
        );
        assert_still_measured(&format!("trace --pid --engine {engine} --calls"), &logged_calls(&project));
    }
    let mut twin = project.json("watch.json");
    twin["run_id"] = "another".into();
    project.write("twin.json", twin.to_string());
    check(&project, "compare traces", "compare watch.json twin.json", "out.json");
    check(&project, "merge traces", "merge watch.json twin.json", "out.json");
}

#[test]
fn launched_traces_keep_their_keys() {
    let project = Project::with(&["every_metric.py"]);
    // The watch engine may miss the first calls, so the program runs until the result file exists.
    project.write(
        "main.py",
        "import os, every_metric\nwhile not os.path.exists('out.json'): every_metric.serve()",
    );
    let python = project.python.executable.display();
    for engine in ["hook", "watch"] {
        let finished = project.run(&format!(
            "trace --engine {engine} {FUNCTIONS} --count 27 --slower-than 50ms --output out.json -- {python} -B main.py"
        ));
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        assert_still_measured(&format!("trace --engine {engine} -- COMMAND"), &project.json("out.json"));
        fs::remove_file(project.path("out.json")).unwrap();
    }
}

#[test]
fn top_list_and_devices_keep_their_keys() {
    let (project, mut workload) = start();
    check(&project, "list", &format!("list --pid {} every_metric.*", workload.pid), "out.json");
    check(&project, "devices", "devices", "out.json");
    let top = Tracer::top(workload.pid, "--format json");
    workload.ask("every_metric.serve()");
    assert_still_measured("top", &top.stop().json());
}

#[test]
fn benchmarks_and_their_comparisons_keep_their_keys() {
    let project = Project::with(&["every_metric.py"]);
    let subject = "every_metric:request --args (1,)";
    check(
        &project,
        "benchmark",
        &format!("benchmark {subject} --iterations 4 --processes 2 --warmup 1"),
        "a.json",
    );
    check(&project, "baseline", &format!("baseline {subject} --from benchmark {QUICK_BENCHMARK}"), "b.json");
    check(
        &project,
        "benchmark --vs",
        &format!("benchmark {subject} --vs every_metric:request {QUICK_BENCHMARK}"),
        "out.json",
    );
    check(&project, "compare benchmarks", "compare a.json b.json", "out.json");
    check(&project, "merge benchmarks", "merge a.json b.json", "out.json");
    let sizes = "--workload range(n) --sizes 100,1000,10000,50000 --budget 300ms --timing-only";
    check(&project, "complexity", &format!("complexity every_metric:total {sizes}"), "out.json");
    check(
        &project,
        "overhead",
        &format!("overhead {subject} --iterations 4 --processes 2 --warmup 1"),
        "out.json",
    );
}

/// Lists the name of each series, and that name with each of its labels.
fn series(exporter: &Exporter) -> BTreeSet<String> {
    let mut stream = TcpStream::connect(&exporter.0).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut page = String::new();
    stream.read_to_string(&mut page).unwrap();
    let mut keys = BTreeSet::new();
    for line in page.lines().filter(|line| line.starts_with("perfx_")) {
        let (name, rest) = line.split_once(['{', ' ']).unwrap();
        keys.insert(format!(".{name}"));
        for (label, _) in rest.split(',').filter_map(|pair| pair.split_once('=')) {
            keys.insert(format!(".{name}.{label}"));
        }
    }
    keys
}

#[test]
fn prometheus_keeps_its_series() {
    let (project, mut workload) = start();
    let arguments = format!("trace --pid {} {FUNCTIONS} --max-overhead 100 --prometheus 0", workload.pid);
    let mut tracer = Tracer::spawn(&mut project.command(&arguments));
    let exporter = Exporter::named_in(&tracer.wait_for("perfx: serving metrics at "));
    tracer.wait_for("perfx: tracing");
    workload.ask("every_metric.serve()");
    wait_until(|| exporter.count("perfx_calls_total") == 27);
    assert_has_the_keys("trace --prometheus", &series(&exporter));
}
