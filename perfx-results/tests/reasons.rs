//! Snapshots of the reports on counted work, and on the reason for a regression.

use clap::ValueEnum;
use perfx_results::model::Report;
use perfx_results::report::ReportFormat;
use serde_json::{Value, json};

fn render(result: &Value, format: &str) -> String {
    let format = ReportFormat::from_str(format, false).unwrap();
    let report = Report::from_json(result, None).unwrap();
    String::from_utf8(format.render_stored(&report, result).unwrap().bytes).unwrap()
}

/// Takes a snapshot of the part of a report from `from` to the end of that section.
fn assert_snapshot(name: &str, result: &Value, format: &str, from: &str) {
    let report = render(result, format);
    let start = report.find(from).unwrap_or_else(|| panic!("{report}"));
    let to = match format {
        "html" => "<details class=\"chapter\"",
        "markdown" => "\n#### ",
        _ => "Warning:",
    };
    let part = report[start..].split(to).next().unwrap();
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(format!("{name}.{format}"), part);
    });
}

fn stored_comparison() -> Value {
    serde_json::from_str(include_str!("../../tests/samples/comparison-v1.json")).unwrap()
}

fn explained_comparison() -> Value {
    let frame = |parent: Value, function: &str, cost: [f64; 2], has_changed: bool| json!({"parent": parent, "function": function, "file": "/srv/shop.py", "cost": cost, "has_changed": has_changed});
    let mut result = stored_comparison();
    result["reasons"] = json!([{
        "summary": "shop.total takes 1.20 ms longer; 94 % of that is in tax.rate (tax.py:14), which is now called 200 times, up from 2",
        "function": "shop.total", "metric": "wall_ns", "cost": [1e6, 2.2e6], "samples": [2000, 2100],
        "functions": [{"function": "tax.rate", "file": "/srv/tax.py", "line": 12, "cost": [1e4, 1.14e6], "calls": [2, 200]}],
        "lines": [
            {"function": "tax.rate", "file": "/srv/tax.py", "line": 14, "text": "return json.loads('<b>|\u{1b}')",
                "cost": [1e4, 1.14e6], "inside": "json.loads", "callee": {"function": "json.loads", "calls": [2, 200]}},
            {"function": "shop.cached", "file": "/srv/shop.py", "line": 3, "text": "return RATES[key]",
                "is_removed": true, "cost": [1e5, 0.0]},
        ],
        "calls": [{"function": "tax.rate", "calls": [2, 200], "from": "shop.py:8"}],
        "frames": [
            frame(Value::Null, "all", [1e6, 2.2e6], true),
            frame(0.into(), "shop.total", [1e6, 2.2e6], true),
            frame(1.into(), "tax.rate", [1e4, 1.14e6], true),
            frame(1.into(), "shop.<script>", [5e5, 5.1e5], false),
            frame(1.into(), "shop.cached", [1e5, 0.0], true),
        ],
    }]);
    result
}

#[test]
fn a_reason_follows_the_verdicts() {
    let result = explained_comparison();
    assert_snapshot("reason", &result, "console", "Why shop.total");
    assert_snapshot("reason", &result, "markdown", "#### Why shop.total");
    assert_snapshot("reason", &result, "html", "<h2>Why shop.total");
}

#[test]
fn a_damaged_reason_is_refused() {
    for (pointer, value) in [
        ("/frames/2/parent", json!(2)),
        ("/frames/1/parent", Value::Null),
        ("/frames/0/parent", json!(0)),
        ("/lines/0/cost/0", json!(-1)),
        ("/calls", json!(vec![json!({"function": "f", "calls": [1, 2]}); 21])),
    ] {
        let mut result = explained_comparison();
        *result["reasons"][0].pointer_mut(pointer).unwrap() = value;
        let error = Report::from_json(&result, None).err().unwrap_or_else(|| panic!("{pointer} is accepted"));
        assert!(error.contains("reasons[0]"), "{error}");
    }
}

#[test]
fn counted_work_is_not_shown_as_time() {
    let mut result = stored_comparison();
    result["kind"] = "benchmark".into();
    result["functions"] = json!([{"name": "shop.total", "file": "/srv/shop.py", "line": 5, "engine": "timer",
        "metrics": {"wall_ns": {"unavailable": "work was counted"}},
        "work": {"instructions": 12_345, "python_calls": 1, "native_calls": 1200}}]);
    assert_snapshot("work", &result, "console", "shop.total");
    assert_snapshot("work", &result, "markdown", "shop.total");
}
