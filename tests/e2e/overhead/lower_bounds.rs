//! When the guard's gaps make a figure incomplete, every output marks it as a lower bound.

use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::tracer::{Tracer, perfx};
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::support::benchmarks::comparison_outcome;
use crate::support::exporter::{Exporter, driver_with_protocols};
use crate::support::json::number;
use crate::support::processes::{start_uneven_traffic, wait_until};
use crate::support::reports::rendered;
use crate::support::schema::assert_fits_the_schema;

fn assert_says(report: &str, texts: &[&str]) {
    for text in texts {
        assert!(report.contains(text), "no {text:?} in {report}");
    }
}

/// Returns the coverage, as a percentage, from the headline of the console report.
fn headline_coverage(project: &Project, file: &str) -> f64 {
    let report = rendered(project, file, "console");
    report.split_once(" % coverage").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_slow_tail_that_the_guard_cuts_is_a_lower_bound_and_no_improvement() {
    let mut workload = start_uneven_traffic();
    let project = Project::with(&[]);
    for (file, calls, slow_every) in [("old.json", 20_000, 0), ("new.json", 10_000, 33)] {
        let tracer = Tracer::guarded(workload.pid, "--func traffic.handle --max-overhead 1");
        workload.ask(&format!("traffic.call_from_threads(80, {calls}, 0.002, {slow_every})"));
        project.write(file, tracer.stop().json().to_string());
    }
    let bounds = &project.json("new.json")["functions"][0]["lower_bounds"];
    assert!(bounds.as_array().unwrap().contains(&json!("p99")), "{bounds}");
    assert_says(&rendered(&project, "new.json", "console"), &["p99≥", "So are the percentiles"]);
    assert_says(&rendered(&project, "new.json", "markdown"), &["p99: ≥", "longest: ≥"]);

    for order in ["old.json new.json", "new.json old.json"] {
        let (_, verdicts, result) =
            comparison_outcome(&project.run(&format!("compare {order} --format json")));
        assert!(!verdicts.contains("improved") && !verdicts.contains("unchanged"), "{result}");
        assert_eq!(result["comparisons"][0]["current_is_lower_bound"], true);
    }
    let junit = project.run("compare old.json new.json --format junit").stdout;
    assert_says(&junit, &["time of traffic.handle: ≥", " to ≥"]);

    project.write("bare.json", json!({"wall_time_ns": 1e9}).to_string());
    assert_eq!(
        comparison_outcome(&project.run("compare bare.json new.json --format json")).1,
        "inconclusive"
    );
}

#[test]
fn a_burst_that_went_unseen_shows_in_every_output() {
    let mut workload = start_uneven_traffic();
    let project = Project::with(&[]);
    let mut collector = Workload::spawn(&mut driver_with_protocols("otlp_collector"));
    let port = collector.ask("otlp_collector.start()");
    let (tracer, exporter) = Exporter::start(&mut perfx(&format!(
        "trace --pid {} --func traffic.handle --max-overhead 1 --format json --prometheus 0 \
         --otlp http://127.0.0.1:{port} --slower-than 250ms",
        workload.pid
    )));
    workload.ask("traffic.call_from_threads(1, 30, 0.1)");
    assert_eq!(exporter.count("perfx_lower_bound"), 0);
    let errors = workload.ask("traffic.call_nonstop(0.7, fails=True)");
    wait_until(|| exporter.value("perfx_unseen_cpu_seconds_total") > 0.4);
    let unseen =
        exporter.value("perfx_unseen_cpu_seconds_total") / exporter.value("perfx_present_cpu_seconds_total");
    assert!(unseen > 0.5 && exporter.value("perfx_cpu_coverage_ratio") < 0.5, "{unseen}");
    assert_eq!(exporter.count("perfx_lower_bound"), 1);

    // The guard arms the probes again at a time of its own choosing, so the call is repeated until one is
    // seen.
    wait_until(|| {
        workload.ask("traffic.handle(0.3)");
        collector.ask("len(otlp_collector.spans)") != 0
    });
    assert!(number(&collector.ask("otlp_collector.spans[-1]['attributes']['perfx.cpu_coverage']")) < 0.5);

    let result = tracer.stop().json();
    assert_fits_the_schema(&result);
    let function = &result["functions"][0];
    assert!(number(&function["errors"]) < number(&errors) / 2.0, "{} of {errors}", function["errors"]);
    project.write("burst.json", result.to_string());
    assert!(headline_coverage(&project, "burst.json") < 50.0);
    let [calls, errors] = ["calls", "errors"].map(|key| format!("≥{} {key}", function[key]));
    assert_says(&rendered(&project, "burst.json", "console"), &[&calls, errors.trim_end_matches('s')]);
    assert_says(&rendered(&project, "burst.json", "markdown"), &["calls: ≥", "errors: ≥", "total: ≥"]);

    let statement = "of the work, by CPU time, so the calls, errors, totals and maxima are lower bounds";
    for format in ["console", "markdown", "html", "perfetto"] {
        assert_says(&rendered(&project, "burst.json", format), &[statement]);
    }
    project.run("report burst.json --output burst.pprof");
    let strings = project
        .ask("import gzip, json; print(json.dumps(gzip.open('burst.pprof').read().decode('latin-1')))");
    assert_says(strings.as_str().unwrap(), &[statement]);
}

#[test]
fn an_idle_master_does_not_raise_its_workers_coverage() {
    let mut workload = start_uneven_traffic();
    let project = Project::with(&[]);
    workload.ask("(finish := traffic.start_worker())");
    let tracer = Tracer::guarded(workload.pid, "--func traffic.handle --max-overhead 1");
    workload.ask("finish()");
    let result = tracer.stop().json();
    project.write("pool.json", result.to_string());

    assert!(number(&result["functions"][0]["coverage"]) >= 0.5);
    let headline = headline_coverage(&project, "pool.json");
    assert!(headline < 30.0, "{headline}");
    assert_says(&rendered(&project, "pool.json", "markdown"), &[&format!("coverage: {headline}")]);
}

#[test]
fn a_result_without_cpu_coverage_shows_its_share_of_the_time() {
    let project = Project::with(&[]);
    let sample = std::fs::read(paths::root().join("tests/samples/trace-v1.json")).unwrap();
    let mut result: Value = serde_json::from_slice(&sample).unwrap();
    project.write("whole.json", result.to_string());
    assert!(!rendered(&project, "whole.json", "console").contains('≥'));

    result["functions"][0]["coverage"] = 0.4.into();
    project.write("part.json", result.to_string());
    let report = rendered(&project, "part.json", "console");
    assert_says(&report, &["40 % coverage", "40 % of the time", "total≥"]);
    assert!(!report.contains("p99≥"), "only the guard's gaps make a percentile a lower bound");
}
