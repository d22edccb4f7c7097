//! Snapshots of every kind of result in every format that fits it.
//!
//! After a deliberate change, run `INSTA_UPDATE=always cargo test -p perfx-results --test reports`,
//! and review the difference in `snapshots/`.

mod fixtures;
mod merged_services;
mod pprof_decoder;
mod services;
mod suites;

use std::fs;
use std::path::Path;

use clap::ValueEnum;
use perfx_results::analysis::comparison::{RoundTrips, compare};
use perfx_results::model::Report;
use perfx_results::model::comparison::Thresholds;
use perfx_results::report::{InspectionFormat, ReportFormat, plain_summary};
use serde_json::{Value, json};

use self::fixtures::sample;

const TEXT_FORMATS: [&str; 2] = ["console", "markdown"];
const COMMON_FORMATS: [&str; 4] = ["console", "markdown", "html", "json"];

fn render(result: &Value, format: &str) -> Vec<u8> {
    let format = ReportFormat::from_str(format, false).unwrap();
    format.render_stored(&Report::from_json(result, None).unwrap(), result).unwrap().bytes
}

/// Keeps the `<title>`, and the `<body>` up to its script. The rest is the same in every page, except for a
/// random nonce.
fn html_content(page: &str) -> String {
    let title = page.lines().find(|line| line.starts_with("<title>")).unwrap();
    let body = &page[page.find("<body>").unwrap()..page.find("<script").unwrap()];
    format!("{title}\n{body}")
}

/// Keeps the lines of the first three levels, which show the order of the keys.
fn json_outline(json: &str) -> String {
    json.lines().filter(|line| !line.starts_with("        ")).collect::<Vec<_>>().join("\n")
}

fn assert_snapshot(name: &str, format: &str, report: Vec<u8>) {
    let text = match format {
        "pprof" => pprof_decoder::to_text(&report),
        "html" => html_content(&String::from_utf8(report).unwrap()),
        "json" => json_outline(&String::from_utf8(report).unwrap()),
        _ => String::from_utf8(report).unwrap(),
    };
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(format!("{name}.{format}"), text);
    });
}

fn assert_snapshots(name: &str, result: &Value, formats: &[&str]) {
    for format in formats {
        assert_snapshot(name, format, render(result, format));
    }
}

#[test]
fn trace() {
    let mut trace = sample("seed-for-fuzzing");
    assert_snapshots("trace", &trace, &TEXT_FORMATS);
    trace["functions"][0]["cpu_coverage"] = 0.5.into();
    trace["warnings"] = json!(["perfx was stopped during the trace"]);
    assert_snapshots("trace", &trace, &["chrome", "pprof", "folded"]);
}

#[test]
fn trace_with_charts_and_flame_graphs() {
    let mut trace = sample("timeline-v1");
    trace["functions"][0]["over_time"].as_array_mut().unwrap().truncate(3);
    assert_snapshots("trace", &trace, &["html", "json"]);
}

#[test]
fn trace_with_every_caveat() {
    assert_snapshots("censored_trace", &fixtures::censored_trace(), &TEXT_FORMATS);
}

#[test]
fn trace_from_before_explanations() {
    assert_snapshots("old_trace", &sample("result-v1"), &["console", "chrome"]);
}

#[test]
fn trace_of_several_functions() {
    assert_snapshots("two_functions", &fixtures::trace_of_many_functions(1), &TEXT_FORMATS);
    assert_snapshots("five_functions", &fixtures::trace_of_many_functions(4), &["console"]);
    assert_snapshots("many_functions", &fixtures::trace_of_many_functions(42), &["console"]);
}

#[test]
fn trace_with_no_selector() {
    let formats = ["console", "markdown", "html"];
    assert_snapshots("django", &services::django_with_a_slow_tail(), &formats);
    assert_snapshots("async_service", &services::async_service_with_a_stall_and_a_hung_call(), &TEXT_FORMATS);
    assert_snapshots("healthy_service", &services::healthy_service(), &TEXT_FORMATS);
    assert_snapshots("script", &services::script(), &TEXT_FORMATS);
}

fn text(result: &Value, format: &str) -> String {
    String::from_utf8(render(result, format)).unwrap()
}

#[test]
fn findings_are_added_to_the_report_of_named_functions() {
    let mut trace = sample("seed-for-fuzzing");
    let without = text(&trace, "console");
    trace["findings"] = services::django_with_a_slow_tail()["findings"].take();
    let with = text(&trace, "console");
    let (heading, rest) = without.split_once("\n\n").unwrap();
    assert!(with.starts_with(&format!("{heading}\n\n1. GET /orders/<id>")) && with.ends_with(rest), "{with}");
    assert!(text(&trace, "markdown").contains("**Bottleneck**"));
}

#[test]
fn the_plain_summary_claims_no_more_than_was_seen() {
    let summary = |trace: &Value| match Report::from_json(trace, None).unwrap() {
        Report::Trace(trace) => plain_summary(&trace),
        _ => panic!("the result is no trace"),
    };
    let mut service = services::healthy_service();
    service["functions"][0]["cpu_coverage"] = 0.5.into();
    service["functions"][0]["groups"][0]["errors"] = 2.into();
    service["functions"][0]["groups"][1]["key"] = "(other)".into();
    assert_eq!(
        summary(&service),
        "Nothing stands out: ≥1,200 requests on ≥2 routes, median 1.20 ms, p99 2.50 ms; ≥2 failed"
    );
    service["functions"][0]["metrics"]["wall_ns"] = json!({"unavailable": "no call ended"});
    assert_eq!(summary(&service), "No request was seen in 20.0 s");
    service["functions"][0]["open_call_count"] = 2.into();
    assert_eq!(summary(&service), "No request ended in 20.0 s, with 2 still open");
    assert_eq!(
        summary(&sample("trace-v1")),
        "Nothing stands out: 1 call of measured.logs, which took 11.4 ms; 97 % of the time is sleep, most of \
         it at measured.py:38"
    );
}

#[test]
fn the_names_in_findings_groups_and_kept_calls_stay_text() {
    let markup = r"<img src=x>[a](b)\u001b";
    let mut json = services::django_with_a_slow_tail().to_string();
    for name in ["orders", "charge", "readinto", "billing"] {
        json = json.replace(name, markup);
    }
    let trace = json.parse().unwrap();
    assert!(!text(&trace, "console").contains('\u{1b}'));
    assert!(!text(&trace, "markdown").contains("[a]"));
    for page in [text(&trace, "markdown"), text(&trace, "html")] {
        assert!(page.contains("&lt;img") && !page.contains("<img") && !page.contains('\u{1b}'));
    }
}

#[test]
fn benchmark() {
    assert_snapshots("benchmark", &sample("benchmark-v1"), &COMMON_FORMATS);
    assert_snapshots("explained_benchmark", &fixtures::explained_benchmark(), &TEXT_FORMATS);
}

#[test]
fn complexity() {
    assert_snapshots("complexity", &sample("complexity-v1"), &COMMON_FORMATS);
}

#[test]
fn comparison() {
    assert_snapshots("side_by_side", &sample("comparison-v1"), &TEXT_FORMATS);
    let comparison = fixtures::comparison_of_every_verdict();
    assert_snapshots("comparison", &comparison, &COMMON_FORMATS);
    assert_snapshots("comparison", &comparison, &["junit"]);
}

#[test]
fn comparison_of_routes() {
    let before = services::django_with_a_slow_tail();
    let mut now = before.clone();
    now["run_id"] = "another".into();
    now["functions"][0]["groups"][1]["wall_ns"] = services::distribution(&services::around(50_000_000, 100));
    now["functions"][0]["groups"][3]["is_estimate"] = true.into();
    let [before, now] = [before, now].map(|trace| Report::from_json(&trace, None).unwrap());
    let verdicts = compare(
        &before,
        &now,
        |_| Thresholds { runtime: 10.0, memory: 15.0, gpu: 10.0 },
        RoundTrips::Advisory,
    )
    .unwrap();
    let mut comparison = fixtures::comparison_of_every_verdict();
    comparison["comparisons"] = json!(verdicts.comparisons);
    comparison["warnings"] = json!([]);
    assert_snapshots("compared_routes", &comparison, &["console"]);
}

#[test]
fn overhead() {
    assert_snapshots("overhead", &sample("overhead-v1"), &COMMON_FORMATS);
}

#[test]
fn top_dump_list_doctor_and_devices() {
    for (name, format) in [("console", InspectionFormat::Console), ("json", InspectionFormat::Json)] {
        assert_snapshot("top", name, format.render(&fixtures::profile()).unwrap().into());
        assert_snapshot("dump", name, format.render(&fixtures::dump()).unwrap().into());
        assert_snapshot("list", name, format.render(&fixtures::listing()).unwrap().into());
        assert_snapshot("doctor", name, format.render(&fixtures::diagnosis()).unwrap().into());
        assert_snapshot("devices", name, format.render(&fixtures::inventory()).unwrap().into());
    }
}

#[test]
fn a_page_is_bounded_where_the_console_shows_everything() {
    let mut trace = sample("trace-v1");
    let long_name = "x".repeat(5_000);
    trace["functions"][0]["name"] = long_name.as_str().into();
    trace["functions"][0]["notes"] = vec!["a note"; 2_000].into();
    trace["functions"][0]["coverage"] = 0.5.into();
    trace["warnings"] = vec!["a warning"; 2_000].into();
    let text = |format| text(&trace, format);

    let console = text("console");
    assert!(console.contains(&long_name));
    assert_eq!(console.matches("a note").count(), 2_000);
    for page in [text("markdown"), text("html")] {
        assert!(!page.contains(&long_name[..400]));
        assert_eq!(page.matches("a note").count(), 50);
        assert_eq!(page.matches("And 1,950 more").count(), 2);
        assert!(page.contains("are lower bounds"), "no number of notes may push this caveat out");
    }
}

#[test]
fn the_code_that_lays_out_a_view_does_not_use_the_model() {
    let report = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/report");
    let layouts = ["page.rs", "formats/console.rs", "formats/markdown.rs", "formats/html/mod.rs"];
    let elements = fs::read_dir(report.join("view/elements")).unwrap().map(|entry| entry.unwrap().path());
    for path in layouts.iter().map(|file| report.join(file)).chain(elements) {
        assert!(!fs::read_to_string(&path).unwrap().contains("model::"), "{}", path.display());
    }
}
