//! `perfx report`, `baseline` and `merge` work on stored results, and a trace of pytest is split by test.

use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::tracer::Tracer;
use serde_json::{Value, json};

use crate::support::assertions::assert_refused;
use crate::support::benchmarks::{
    QUICK_BENCHMARK, benchmark_project, comparison_outcome, json_result, take_logged_calls,
};
use crate::support::json::{is_within, number};
use crate::support::schema::assert_fits_the_schema;

/// Traces a Python command, and returns the result.
fn trace(project: &Project, options: &str, file: &str, command: &str) -> Value {
    let finished = project.run(&format!(
        "trace {options} --output {file} -- {} -B {command}",
        project.python.executable.display()
    ));
    assert_eq!(finished.code, Some(0), "{finished:?}");
    assert_fits_the_schema(&project.json(file));
    project.json(file)
}

#[test]
fn baseline_writes_the_latest_trace_and_otherwise_benchmarks() {
    let project = benchmark_project();
    assert_refused(&project.run("report benchmarked.logs"), &["holds no result"]);
    assert_refused(&project.run("baseline benchmarked.logs --from trace"), &["holds no trace"]);
    let calls = "-c |import benchmarked; benchmarked.logs(); benchmarked.short()|";
    let traced = trace(&project, "--func benchmarked.logs --func benchmarked.short", "trace.json", calls);
    trace(&project, "--func benchmarked.logs --no-save", "unsaved.json", calls);
    take_logged_calls(&project);

    let reported = project.run("report benchmarked:logs").json();
    assert_eq!(
        json!([reported["run_id"], reported["functions"]]),
        json!([traced["run_id"], [traced["functions"][0]]])
    );
    assert!(
        project
            .run("report benchmarked.logs --format console")
            .stdout
            .contains("ms of sleep at benchmarked.py:")
    );
    let finished = project.run("baseline benchmarked.logs");
    assert!(
        finished.json() == reported
            && finished.stderr.contains("the stored trace")
            && take_logged_calls(&project).is_empty()
    );

    for options in ["--from benchmark", ""] {
        let finished = project.run(&format!("baseline benchmarked.logs {QUICK_BENCHMARK} {options}"));
        assert!(
            finished.json()["kind"] == "benchmark"
                && finished.stderr.contains("a fresh benchmark")
                && take_logged_calls(&project).len() == 3
        );
        assert_eq!(project.run("report benchmarked.logs").json(), finished.json());
    }
    assert_eq!(project.run("baseline benchmarked.logs --from trace").json(), reported);
}

#[test]
fn concurrent_runs_and_an_unfinished_file_do_not_damage_the_store() {
    let project = benchmark_project();
    project.write("store/.unfinished-abc", "{\"kind\": ");
    let names = ["short", "long", "nothing", "yields"];
    let runs = names.map(|name| {
        Tracer::spawn(
            &mut project.command(&format!("baseline benchmarked:{name} --from benchmark {QUICK_BENCHMARK}")),
        )
    });
    for (name, run) in names.into_iter().zip(runs) {
        let result = run.wait().json();
        assert_eq!(project.run(&format!("report benchmarked.{name}")).json(), result);
    }
    // A store that cannot be used causes a warning, but the result is still printed.
    let mut command = project.command(&format!("baseline benchmarked:short {QUICK_BENCHMARK}"));
    let finished = Tracer::spawn(command.env("PERFX_STORE", project.path("benchmarked.py"))).wait();
    assert!(finished.json()["kind"] == "benchmark" && finished.stderr.contains("is not kept"));
}

#[test]
fn each_released_sample_opens_whole() {
    let project = benchmark_project();
    for (name, text) in [
        ("result", "Slowest calls"),
        ("trace", "Bottleneck: "),
        ("timeline", "Network interface"),
        ("benchmark", "95 % interval"),
        ("complexity", "Estimate"),
        ("comparison", "regressed"),
        ("overhead", "What tracing adds"),
    ] {
        let path = paths::root().join(format!("tests/samples/{name}-v1.json"));
        let sample: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        assert_fits_the_schema(&sample);
        let report = |format| project.run(&format!("report |{}| --format {format}", path.display()));
        assert_eq!(report("json").json(), sample);
        assert!(
            report("console").stdout.contains(text) && report("markdown").stdout.contains("| --- |"),
            "{name}"
        );
    }
}

#[test]
fn merged_traces_have_the_figures_of_all_their_calls() {
    let project = benchmark_project();
    let mut walls: Vec<f64> = Vec::new();
    for (file, count, seconds) in [("a", 30, 0.001), ("b", 10, 0.004), ("c", 20, 0.002)] {
        let command =
            format!("-c |import benchmarked; [benchmarked.spin({seconds}) for _ in range({count})]|");
        trace(&project, "--func benchmarked.spin --calls calls.jsonl", &format!("{file}.json"), &command);
        walls.extend(
            project
                .read("calls.jsonl")
                .lines()
                .map(|line| number(&serde_json::from_str::<Value>(line).unwrap()["wall_ns"])),
        );
    }
    walls.sort_by(f64::total_cmp);
    let merged = json_result(&project, "merge a.json b.json c.json");
    let function = &merged["functions"][0];
    let wall = &merged["functions"][0]["metrics"]["wall_ns"];
    let mean = walls.iter().sum::<f64>() / 60.0;
    let counts = json!([
        function["calls"],
        wall["count"],
        merged["tree"][0]["calls"],
        function["explanation"]["calls"],
        function["bottleneck"]["class"]
    ]);
    assert_eq!(counts, json!([60, 60, 60, 60, "cpu"]));
    let stddev = (walls.iter().map(|wall| (wall - mean).powi(2)).sum::<f64>() / 59.0).sqrt();
    for (key, expected, tolerance) in [
        ("median", walls[29], 0.01),
        ("p90", walls[53], 0.01),
        ("max", walls[59], 0.0),
        ("mean", mean, 1e-9),
        ("stddev", stddev, 1e-9),
    ] {
        assert!(is_within(&wall[key], expected, tolerance), "{key}: {wall}");
    }
    project.write("all.json", merged.to_string());
    assert!(project.run("report all.json --format console").stdout.contains("60 calls"));
    assert_refused(&project.run("merge all.json b.json"), &["b.json", "given twice"]);
    assert_refused(&project.run("compare c.json all.json"), &["compared with itself"]);

    for file in ["d", "e"] {
        project.run(&format!("benchmark benchmarked:short {QUICK_BENCHMARK} --output {file}.json"));
    }
    let function = &json_result(&project, "merge d.json e.json")["functions"][0];
    assert_eq!(
        json!([
            function["metrics"]["wall_ns"]["count"],
            function["benchmark"]["samples"].as_array().unwrap().len()
        ]),
        json!([12, 6])
    );
    assert_refused(&project.run("merge a.json d.json"), &["a trace and a benchmark"]);
}

#[test]
fn pytest_is_split_by_test_and_compared_so_with_and_without_xdist() {
    let project = benchmark_project();
    let suite = |slow: f64| {
        format!(
            "import benchmarked, pytest
@pytest.mark.parametrize('count, seconds', [(90, 0.002), (60, {slow})], ids=['é (call)', 'slow'])
def test_spins(count, seconds):
    for _ in range(count):
        benchmarked.spin(seconds)
def test_calls_nothing():
    pass"
        )
    };
    for (file, slow, options) in [("old.json", 0.002, ""), ("new.json", 0.004, "-n 2")] {
        project.write("test_suite.py", suite(slow));
        let function = &trace(
            &project,
            "--func benchmarked.spin",
            file,
            &format!("-m pytest -q -p no:cacheprovider {options}"),
        )["functions"][0];
        let tests: Value = function["tests"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["test"], one["calls"]]))
            .collect();
        assert_eq!(
            json!([function["calls"], tests]),
            json!([
                150,
                [[r"test_suite.py::test_spins[\xe9 (call)]", 90], ["test_suite.py::test_spins[slow]", 60]]
            ])
        );
    }
    let (code, verdicts, result) =
        comparison_outcome(&project.run("compare old.json new.json --format json"));
    assert_eq!(
        (code, &*verdicts, &result["comparisons"][1]["test"]),
        (Some(1), "unchanged regressed", &json!("test_suite.py::test_spins[slow]"))
    );
}
