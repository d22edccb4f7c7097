//! `perfx benchmark --metric work` counts what a call executes.

use perfx_tests::depth::Depth;
use perfx_tests::project::Project;
use perfx_tests::python::Python;
use serde_json::Value;

use crate::support::benchmarks::{comparison_outcome, json_result};

const COUNTED: &str = r#"
import asyncio, concurrent.futures, subprocess, sys, threading, time, zlib

def spin(n):
    total = 0
    for number in range(n):
        total += abs(number)
    return total

def before():
    return spin(1000)

def again():
    return spin(1000)

def after():
    return spin(1020)

POOL = concurrent.futures.ThreadPoolExecutor(2)

class Cycle:
    def __init__(self):
        self.itself = self

    def __del__(self):
        spin(50)

async def nap():
    await asyncio.sleep(0.001)
    spin(10_000)

async def unsteady():
    """Spins six times, beside everything that could make a count vary."""
    await asyncio.gather(nap(), nap())
    list(POOL.map(spin, [10_000] * 3))
    thread = threading.Thread(target=spin, args=[10_000])
    thread.start()
    thread.join()
    for _ in range(3):
        Cycle()

def steady():
    for _ in range(6):
        spin(10_000)

def tick():
    while True:
        spin(5)
        time.sleep(0.001)

def disturb():
    threading.Thread(target=tick, daemon=True).start()
    sys.settrace(lambda *event: None)

DATA = bytes(range(256)) * 20_000

def native():
    zlib.compress(DATA)

def waits():
    time.sleep(0.02)

def spawns():
    subprocess.run([sys.executable, "-c", "sum(range(2_000_000))"])
"#;

fn project(python: Python) -> Project {
    let project = Project::for_python(python, &[]);
    project.write("counted.py", COUNTED);
    project
}

fn instructions(function: &Value) -> f64 {
    function["work"]["instructions"].as_f64().unwrap()
}

#[test]
fn two_percent_more_work_regresses_and_the_same_work_does_not() {
    let project = project(Python::conda(13));
    let compare = |current: &str| {
        let arguments = "--vs counted.before --metric work --runtime-threshold 1 --format json";
        comparison_outcome(&project.run(&format!("benchmark counted.{current} {arguments}")))
    };
    let (code, verdicts, result) = compare("again");
    assert_eq!((code, verdicts.as_str()), (Some(0), "unchanged"), "{result}");
    assert_eq!(result["comparisons"][0]["ratio"], 1.0);
    assert!(!result["warnings"].to_string().contains("leaves out"), "{result}");

    let (code, verdicts, result) = compare("after");
    assert_eq!((code, verdicts.as_str()), (Some(1), "regressed"), "{result}");
    let ratio = result["comparisons"][0]["ratio"].as_f64().unwrap();
    assert!((ratio - 1.02).abs() < 2e-4, "{ratio}");
    let summary = result["reasons"][0]["summary"].as_str().unwrap();
    assert!(summary.contains("180 more instructions; 100 % of that is in counted.spin"), "{summary}");
}

#[test]
fn threads_tasks_finalizers_and_tracers_add_no_noise() {
    let mut pythons = vec![Python::conda(10), Python::conda(13)];
    if Depth::current() == Depth::Heavy {
        pythons = Python::versions();
        pythons.extend([Python::named("3.8"), Python::free_threaded()]);
    }
    for python in pythons {
        let project = project(python);
        let result = json_result(
            &project,
            "benchmark counted.unsteady counted.steady --setup disturb() --metric work",
        );
        let named =
            |name| result["functions"].as_array().unwrap().iter().find(|one| one["name"] == name).unwrap();
        let unsteady = named("counted.unsteady");
        let counts = &unsteady["metrics"]["work"];
        assert_eq!(counts["min"], counts["max"], "{}", project.python.label);
        let ratio = instructions(unsteady) / instructions(named("counted.steady"));
        assert!((1.0..1.001).contains(&ratio), "{ratio} on {}", project.python.label);
    }
}

#[test]
fn the_report_warns_of_what_the_count_misses() {
    let project = project(Python::conda(13));
    let finished = project.run("benchmark counted.native counted.waits counted.spawns --metric work");
    let report = finished.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for text in [
        "counted.native leaves out what happens inside native code",
        "counted.waits leaves out waiting",
        "counted.spawns leaves out what child processes do",
        "The count is not a time",
    ] {
        assert!(report.contains(text), "{text}: {finished:?}");
    }
}
