//! `perfx top` samples a process, and ranks its functions by CPU time and by wall time.

use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::{self, Workload};
use serde_json::Value;

use crate::support::assertions::assert_refused;
use crate::support::json::{is_within, number, sampled_function};

#[test]
fn functions_are_ranked_by_cpu_and_by_wall_time() {
    let others = Python::system().into_iter().chain([Python::free_threaded()]);
    for python in Python::versions().into_iter().chain(others) {
        let mut workload = Workload::start(&python, "marked_lines");
        workload.ask("marked_lines.start_a_sleeper()");
        let tracer = Tracer::top(workload.pid, "--rate 499 --format json");
        let truth = workload.ask("marked_lines.main_loop(1.2)");
        let result = tracer.stop().json();
        let time =
            |selector: &str, figure: &str| number(&sampled_function(&result, selector)[figure]["time_ns"]);
        let context = format!("{}: {truth} {result}", python.label);

        assert_eq!(result["functions"][0]["selector"], "planted_causes.spin", "{context}");
        assert!(
            (time("marked_lines.heavy", "total_cpu") / number(&result["cpu"]["time_ns"]) - number(&truth[0]))
                .abs()
                < 0.1,
            "{context}"
        );
        let asleep = time("marked_lines.main_loop", "self_wall") - time("marked_lines.main_loop", "self_cpu");
        assert!((asleep / 1.2e9 - number(&truth[1])).abs() < 0.1, "{context}");
        assert!(
            is_within(&result["duration_ns"], time("marked_lines.sleeps_forever", "self_wall"), 0.05),
            "{context}"
        );
        assert_eq!(sampled_function(&result, "marked_lines.sleeps_forever")["total_cpu"]["samples"], 0);
    }
}

#[test]
fn a_wrappers_pid_works_and_the_console_says_what_to_trace() {
    let python = Python::conda(12);
    let mut shell = std::process::Command::new("sh");
    python.environment(shell.args(["-c", "\"$@\"; true", "sh"]));
    let mut workload = Workload::spawn(
        shell.arg(&python.executable).arg(workload::folder().join("driver.py")).arg("marked_lines"),
    );
    let tracer = Tracer::top(workload.child.id(), "");
    workload.ask("marked_lines.main_loop(1)");
    let report = tracer.stop().stdout;
    let next = format!("Next: sudo perfx trace --pid {} --func planted_causes.spin\n", workload.child.id());
    assert!(
        [&next, "By CPU time (sampled: ", "By wall time"].iter().all(|text| report.contains(text)),
        "{report}"
    );
    assert_refused(
        &tracer::run(&format!("top --pid {} --no-subprocesses", workload.child.id())),
        &["is not running CPython"],
    );
}

#[test]
fn short_lived_children_are_sampled_from_their_birth() {
    let mut workload = Workload::start(&Python::conda(13), "marked_lines");
    let tracer = Tracer::top(workload.pid, "--rate 499 --format json");
    workload.ask("marked_lines.forks(5)");
    let result = tracer.stop().json();
    assert!(
        is_within(&sampled_function(&result, "planted_causes.spin")["self_cpu"]["time_ns"], 500e6, 0.2),
        "{result}"
    );
}

#[test]
fn it_ends_with_a_report_that_has_the_released_keys() {
    fn assert_has_keys(released: &Value, found: &Value) {
        for (key, value) in released.as_object().into_iter().flatten() {
            assert_has_keys(value, found.get(key).unwrap_or_else(|| panic!("{key} is gone")));
        }
        if let Some(first) = released.get(0) {
            assert_has_keys(first, &found[0]);
        }
    }
    let mut workload = Workload::start(&Python::conda(12), "marked_lines");
    let result = Tracer::top(workload.pid, "--duration 200ms --format json").wait().json();
    let sample = std::fs::read(paths::root().join("tests/samples/top-v1.json")).unwrap();
    assert_has_keys(&serde_json::from_slice(&sample).unwrap(), &result);
    assert_eq!(result["ended_by"], "duration");

    // The default rate takes too few samples in this time to rank the functions reliably.
    let tracer = Tracer::top(workload.pid, "--rate 499 --format json");
    workload.send("marked_lines.main_loop(0.3), sys.exit()");
    let result = tracer.wait().json();
    assert_eq!(
        (&result["ended_by"], &result["functions"][0]["function"]),
        (&"target_exit".into(), &"spin".into())
    );
}
