//! `perfx compare` judges traces by their slowest calls, their counts and their total times.

use perfx_tests::project::Project;
use perfx_tests::tracer::Tracer;
use serde_json::{Value, json};

use crate::support::benchmarks::comparison_outcome;
use crate::support::processes::start_uneven_traffic;
use crate::support::reports::rendered;

/// Makes a project with `old.json` and `new.json`, which are complete traces of the two pieces of `work`.
fn traced(functions: &str, work: [&str; 2]) -> Project {
    let mut workload = start_uneven_traffic();
    let project = Project::with(&[]);
    for (file, work) in ["old.json", "new.json"].into_iter().zip(work) {
        let tracer = Tracer::attach(workload.pid, functions);
        workload.ask(work);
        project.write(file, tracer.stop().json().to_string());
    }
    project
}

/// Compares two files, saves the comparison as `compared.json`, and returns the exit code and the rows.
fn compare(project: &Project, files: &str) -> (Option<i32>, Vec<Value>) {
    let (code, _, result) = comparison_outcome(&project.run(&format!("compare {files} --format json")));
    project.write("compared.json", result.to_string());
    (code, result["comparisons"].as_array().unwrap().clone())
}

#[test]
fn a_few_calls_that_became_slow_are_a_regression_of_the_tail() {
    let project = traced(
        "--func traffic.handle",
        ["traffic.call_from_threads(20, 500, 0.05)", "traffic.call_from_threads(20, 800, 0.05, 25)"],
    );
    let (code, rows) = compare(&project, "old.json new.json");
    let tail = rows.last().unwrap();
    assert_eq!(
        json!([code, tail["metric"], tail["verdict"]]),
        json!([1, "p99_wall_ns", "regressed"]),
        "{rows:?}"
    );
    for format in ["console", "markdown", "html", "junit"] {
        let report = rendered(&project, "compared.json", format);
        assert!(
            report.contains("tail time (p99) of traffic.handle") && report.contains("of 800 calls took"),
            "{report}"
        );
    }
}

#[test]
fn a_query_that_left_its_loop_is_an_improvement_whatever_the_traffic() {
    let project = traced(
        "--func traffic.query --func traffic.list_orders",
        [
            "len([traffic.list_orders(1) for _ in range(60)])",
            "len([traffic.list_orders(100) for _ in range(150)])",
        ],
    );
    let outline = |rows: &[Value]| -> Value {
        let own = rows.iter().filter(|row| row["function"] == "traffic.query");
        own.map(|row| json!([row["metric"], row["verdict"], row["caller"]])).collect()
    };
    for (files, expected_code, verdict) in
        [("new.json old.json", 1, "regressed"), ("old.json new.json", 0, "improved")]
    {
        let (code, rows) = compare(&project, files);
        let expected = json!([
            ["calls", verdict, "traffic.list_orders"],
            ["total_wall_ns", verdict, "traffic.list_orders"]
        ]);
        assert_eq!((code, outline(&rows)), (Some(expected_code), expected), "{rows:?}");
    }
    let report = rendered(&project, "compared.json", "console");
    assert!(report.contains("improved 200 2 ") && report.contains("12000 calls became 300"), "{report}");
}
