//! The reports of runs with many benchmarks, some of which have no figures.

use perfx_results::analysis::merge::Merger;
use perfx_results::model::Report;
use serde_json::{Value, json};

use crate::fixtures::sample;
use crate::{assert_snapshots, text};

const TRACEBACK: &str = "Traceback (most recent call last):\n  File \"/shop/b.py\", line 9, in bench_tax\n    \
                         return rate / 0\nZeroDivisionError: division by zero\n";

fn unmeasured() -> Value {
    json!([
        {"function": "b.py::bench_gpu", "status": "skipped", "reason": "needs a GPU"},
        {"function": "b.py::bench_tax", "status": "failed", "reason": "ZeroDivisionError: division by zero",
         "output": TRACEBACK},
    ])
}

fn suite() -> Value {
    let mut suite = sample("benchmark-v1");
    let named = |name: &str| {
        let mut function = suite["functions"][0].clone();
        function["name"] = name.into();
        function
    };
    let mut counted = named("b.py::bench_counted");
    counted["metrics"]["work"] = counted["metrics"]["wall_ns"].take();
    counted["metrics"]["wall_ns"] = json!({"unavailable": "work was counted"});
    let mut of_memory = named("b.py::Cart::peakmem_load[n=10]");
    of_memory["benchmark"]["is_peak_memory"] = true.into();
    suite["functions"] = json!([named("b.py::bench_total"), of_memory, counted]);
    suite["unmeasured"] = unmeasured();
    suite["warnings"] = json!([]);
    suite
}

fn compared_suite() -> Value {
    let row = |name: &str, metric: &str, ratio: f64, verdict: &str| {
        json!({"function": format!("b.py::{name}"), "against": "main", "metric": metric, "baseline": 1e6,
               "current": 1e6 * ratio, "ratio": ratio, "interval": [ratio - 0.01, ratio + 0.01],
               "threshold_percent": 10.0, "verdict": verdict})
    };
    let mut suite = suite();
    suite["kind"] = "comparison".into();
    suite["comparisons"] = json!([
        row("bench_same", "wall_ns", 1.0, "unchanged"),
        row("bench_same", "peak_memory_bytes", 1.0, "unchanged"),
        row("bench_faster", "wall_ns", 0.5, "improved"),
        row("bench_larger", "wall_ns", 1.0, "unchanged"),
        row("bench_larger", "peak_memory_bytes", 1.5, "regressed"),
        row("bench_slower", "wall_ns", 3.0, "regressed"),
    ]);
    let new =
        json!({"function": "b.py::bench_new", "status": "only_current", "reason": "ImportError: no coupon"});
    suite["unmeasured"].as_array_mut().unwrap().push(new);
    suite
}

#[test]
fn a_suite_is_one_table() {
    assert_snapshots("suite", &suite(), &["console", "markdown"]);
    assert_snapshots("compared_suite", &compared_suite(), &["console", "markdown", "junit"]);
    let page = text(&compared_suite(), "html");
    assert!(page.contains("2 regressed, 1 failed") && page.contains("return rate"), "{page}");
}

#[test]
fn a_failure_is_the_headline_when_nothing_was_measured() {
    let mut suite = compared_suite();
    suite["functions"] = json!([]);
    suite["comparisons"] = json!([]);
    assert!(
        text(&suite, "markdown").contains("**Verdict**: failed. 3 benchmarks: 1 failed, 1 new, 1 skipped.")
    );
    assert!(text(&suite, "junit").contains(r#"tests="3" failures="0" errors="1" skipped="2""#));
}

#[test]
fn the_names_and_the_output_of_failures_stay_text() {
    let markup = "<img src=x>[a](b)\u{1b}\r# c";
    let mut suite = suite();
    suite["unmeasured"] = json!([{"function": markup, "status": "failed", "reason": markup, "output": format!("```\n{markup}")}]);
    for format in ["console", "markdown", "html", "junit"] {
        assert!(!text(&suite, format).contains(['\u{1b}', '\r']), "{format}");
    }
    assert!(!text(&suite, "html").contains("<img") && !text(&suite, "junit").contains("<img"));
    let markdown = text(&suite, "markdown");
    let raw: Vec<&str> = markdown.lines().filter(|line| line.contains("<img")).collect();
    assert!(matches!(raw[..], [code] if code.starts_with("    ")), "{markdown}");
}

#[test]
fn a_warning_that_many_benchmarks_share_is_shown_once() {
    let mut suite = suite();
    suite["warnings"] =
        json!(["a is noisy", "b is noisy", "the machine is busy", "c is noisy", "d is noisy"]);
    suite["warning_codes"] = json!(["noisy", "noisy", "machine_loaded", "noisy", "noisy"]);
    let expected = "Warning: a is noisy. --format json has 3 more warnings like this one.\n\
                    Warning: the machine is busy.\n";
    assert!(text(&suite, "console").ends_with(expected));
}

#[test]
fn a_merge_keeps_each_unmeasured_benchmark_once() {
    let mut merger = Merger::default();
    for (id, rows) in [("a", json!([])), ("b", unmeasured()), ("c", unmeasured())] {
        let mut suite = suite();
        suite["run_id"] = id.into();
        suite["unmeasured"] = rows;
        merger.add(Report::from_json(&suite, None).unwrap()).unwrap();
    }
    assert_eq!(json!(merger.finish().unwrap())["unmeasured"], unmeasured());
}

#[test]
fn a_count_is_not_merged_with_a_time() {
    let mut timed = suite();
    timed["run_id"] = "another".into();
    timed["functions"][2]["metrics"] = timed["functions"][0]["metrics"].clone();
    let mut merger = Merger::default();
    merger.add(Report::from_json(&suite(), None).unwrap()).unwrap();
    let refusal = merger.add(Report::from_json(&timed, None).unwrap()).unwrap_err();
    assert!(refusal.cause.contains("bench_counted was run with different values of --metric"));
}
