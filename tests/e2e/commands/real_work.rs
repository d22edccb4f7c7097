//! `perfx benchmark` times a function's real work, where a plain loop around it would miss that work.

use perfx_tests::project::Project;
use perfx_tests::tracer::Tracer;
use serde_json::{Value, json};

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::benchmarks::{comparison_outcome, json_result};
use crate::support::json::{is_within, number};

const BRIEF: &str = "--timing-only --iterations 4 --processes 2 --warmup 1";

fn project() -> Project {
    Project::with(&["deferred_work.py"])
}

fn benchmark(project: &Project, arguments: &str) -> Value {
    json_result(project, &format!("benchmark deferred_work:{arguments} {BRIEF}"))
}

fn least(result: &Value, metric: &str) -> f64 {
    number(&result["functions"][0]["metrics"][metric]["min"])
}

fn has_warning(result: &Value, code: &str) -> bool {
    result["warning_codes"].as_array().unwrap().contains(&json!(code))
}

/// Compares a saved benchmark with one whose work is `scale` times as large. Returns the metrics that regressed.
fn regressions(project: &Project, arguments: &str, scale: &str) -> Vec<String> {
    for (file, scale) in [("old.json", "1"), ("new.json", scale)] {
        let mut command =
            project.command(&format!("benchmark deferred_work:{arguments} {BRIEF} --output {file}"));
        assert_eq!(Tracer::spawn(command.env("SCALE", scale)).wait().code, Some(0));
    }
    let (code, _, result) = comparison_outcome(&project.run("compare old.json new.json --format json"));
    assert_eq!(code, Some(1), "{result}");
    let regressed =
        result["comparisons"].as_array().unwrap().iter().filter(|row| row["verdict"] == "regressed");
    regressed.map(|row| row["metric"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_function_that_changes_its_arguments_gets_fresh_ones_wherever_they_were_made() {
    let project = project();
    // These functions fail if a call gets what another has sorted.
    for arguments in [
        "sorts --args [2,1]",
        "sorts --setup items=[2,1] --args items",
        "sorts --setup |import numpy; items = numpy.arange(9, 0, -1)| --args items[:4],",
        "sorts --setup items=[2,1] --args items --fresh-args",
        "sorts_by_keyword --setup items=[2,1] --kwargs |{'shelf': {'items': items}, 'not a name': 1}|",
    ] {
        let result = benchmark(&project, arguments);
        assert_eq!(result["functions"][0]["benchmark"]["fresh_args"], true, "{arguments}");
        assert!(!has_warning(&result, "arguments_changed"), "{arguments}");
    }
    for arguments in ["sends --setup one=Connection() --args one", "needs_the_original --args ORIGINAL"] {
        assert!(has_warning(&benchmark(&project, arguments), "arguments_changed"), "{arguments}");
    }
    // These have `__len__` or `__next__`, which work only for their instances.
    let classes = benchmark(&project, "takes_anything --args list,list[int],zip");
    assert_eq!(classes["functions"][0]["benchmark"]["fresh_args"], false);
    assert_refused(
        &project.run("benchmark deferred_work:sorts --kwargs [1]"),
        &["--kwargs must give a dict"],
    );
}

#[test]
fn a_cached_function_is_timed_cold_and_warm() {
    let project = project();
    let own = benchmark(&project, "cached --args 1");
    assert!(least(&own, "wall_ns") >= 2e6 && least(&own, "warm_wall_ns") < 2e3, "{own}");
    let called = benchmark(&project, "calls_the_cache");
    assert!(least(&called, "cold_wall_ns") >= 2e6 && least(&called, "wall_ns") < 2e3, "{called}");
    let filled = benchmark(&project, "renders --setup one=Template() --args one");
    assert!(least(&filled, "cold_wall_ns") >= 2e6 && least(&filled, "wall_ns") < 2e3, "{filled}");
    // This one fails if its cache is cleared.
    assert!(benchmark(&project, "reads_settings")["functions"][0]["metrics"]["cold_wall_ns"].is_null());
    assert!(regressions(&project, "calls_the_cache", "10").contains(&"cold_wall_ns".to_owned()));
}

#[test]
fn a_first_call_that_does_all_the_work_is_judged() {
    let project = project();
    assert!(regressions(&project, "drains_a_global", "30").contains(&"first_wall_ns".to_owned()));
    let result = project.json("old.json");
    assert!(least(&result, "first_wall_ns") >= 2e6 && has_warning(&result, "slow_first_call"), "{result}");
}

#[test]
fn an_iterator_is_consumed_up_to_a_limit_and_another_lazy_result_is_named() {
    let project = project();
    let mapped = benchmark(&project, "maps");
    assert!(mapped["functions"][0]["kind"] == "iterator" && least(&mapped, "wall_ns") >= 2e6, "{mapped}");
    assert_warns(&benchmark(&project, "never_ends"), "only its first 10000000 items");
    assert_warns(&benchmark(&project, "promises"), "returns a Future");
    assert_warns(&benchmark(&project, "closes_its_cursor"), "returns a Cursor");
    assert_warns(&benchmark(&project, "Query"), "returns a Query");
    assert!(!has_warning(&benchmark(&project, "Pair"), "lazy_result"));
    let opened = benchmark(&project, "opens");
    assert!(opened["functions"][0]["kind"] == "function" && !has_warning(&opened, "lazy_result"), "{opened}");
}

#[test]
fn the_cpu_time_of_child_processes_is_measured_and_judged() {
    let project = project();
    let running =
        "in_a_running_pool --setup |pool = multiprocessing.get_context('fork').Pool(2)| --args pool";
    for arguments in ["in_a_new_pool", running] {
        let result = benchmark(&project, arguments);
        let [children, total] = ["child_cpu_ns", "total_cpu_ns"].map(|metric| least(&result, metric));
        assert!((19e6..60e6).contains(&children) && total > children, "{arguments}: {result}");
        assert!(has_warning(&result, "child_cpu"));
    }
    assert!(regressions(&project, running, "5").contains(&"total_cpu_ns".to_owned()));
}

#[test]
fn native_allocations_are_measured_judged_and_fitted() {
    let project = project();
    let regressed = regressions(&project, "allocates_natively --args 4_000_000", "12");
    assert!(regressed.contains(&"peak_rss_growth_bytes".to_owned()), "{regressed:?}");
    let metrics = &project.json("new.json")["functions"][0]["metrics"];
    assert!(is_within(&metrics["peak_rss_growth_bytes"]["median"], 48e6, 0.1), "{metrics}");
    assert!(number(&metrics["peak_memory_bytes"]["median"]) < 1e4, "{metrics}");

    // perfx looks for native memory only where an extension module is loaded.
    let fit = "complexity deferred_work:allocates_natively --setup |import numpy| --workload 8*n --budget 1s";
    let result = json_result(&project, &format!("{fit} --timing-only --sizes 1e3,1e6,2e6,4e6,8e6"));
    assert_eq!(result["functions"][0]["complexity"]["memory"]["best_model"], "O(n)", "{result}");
}

#[test]
fn a_frozen_clock_does_not_stop_the_timing() {
    let frozen = "|time.perf_counter_ns = time.process_time_ns = time.monotonic_ns = lambda: 0|";
    let result = benchmark(&project(), &format!("spin --args 0.005 --setup {frozen}"));
    assert!((5e6..50e6).contains(&least(&result, "wall_ns")), "{result}");
}

#[test]
fn one_of_several_functions_can_fail_without_ending_the_run() {
    let project = project();
    let finished =
        project.run(&format!("benchmark deferred_work:sorts deferred_work:maps {BRIEF} --format json"));
    let result: Value = serde_json::from_str(&finished.stdout).unwrap();
    let failed = &result["unmeasured"][0];
    assert_eq!(
        json!([finished.code, result["functions"][0]["name"], failed["function"], failed["status"]]),
        json!([3, "deferred_work.maps", "deferred_work.sorts", "failed"])
    );
    project.write("new.json", &finished.stdout);
    project.run(&format!("benchmark deferred_work:maps {BRIEF} --output old.json"));
    assert_eq!(project.run("compare old.json new.json").code, Some(3));
    for (arguments, text) in [
        ("deferred_work:maps deferred_work:mpas", "did you mean maps"),
        ("deferred_work:maps deferred_work:opens --vs deferred_work:maps", "--vs compares one function"),
        ("deferred_work:maps -k maps", "-k selects"),
        ("deferred_work.py --args 1", "a suite makes its own input"),
        ("benchmarks/", "benchmarks/ is no folder"),
    ] {
        assert_refused(&project.run(&format!("benchmark {arguments} {BRIEF}")), &[text]);
    }
}
