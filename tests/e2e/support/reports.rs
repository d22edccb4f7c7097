//! TODO

use std::fs;

use perfx_tests::paths;
use perfx_tests::project::Project;
use serde_json::{Value, json};

pub const MIXED_SELECTORS: &str = "--func report_contents.outer --func report_contents.inner --func report_contents.pause --func report_contents.failing";

/// `None` if one of the `tools` is missing. The released samples are there, as `trace.json` and so on.
pub fn project_with_samples(tools: &[&str]) -> Option<Project> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    if let Some(tool) =
        tools.iter().find(|tool| !std::env::split_paths(&path).any(|folder| folder.join(tool).exists()))
    {
        perfx_tests::skip(&format!("{tool} is not on PATH"));
        return None;
    }
    let project = Project::with(&["report_contents.py", "report_readers.py", "chromium_client.py"]);
    for kind in ["trace", "benchmark", "complexity", "comparison", "overhead"] {
        fs::copy(
            paths::root().join(format!("tests/samples/{kind}-v1.json")),
            project.path(&format!("{kind}.json")),
        )
        .unwrap();
    }
    Some(project)
}

pub fn run_successfully(project: &Project, arguments: &str) -> String {
    let finished = project.run(arguments);
    assert_eq!(finished.code, Some(0), "{arguments}: {}", finished.stderr);
    finished.stdout
}

pub fn trace_report_contents(project: &Project, options: &str, code: &str) {
    let python = project.python.executable.display();
    run_successfully(
        project,
        &format!("trace {options} -- {python} -B -c |from report_contents import *; {code}|"),
    );
}

pub fn read_back(project: &Project, call: &str) -> Value {
    project.ask(&format!("import report_readers; report_readers.{call}"))
}

/// It is quiet, needs no network, runs only its own script, and fits a phone.
pub fn assert_page_is_self_contained(page: &Value) {
    let found = ["complaints", "fetched", "active", "width"].map(|key| &page[key]);
    assert_eq!(found, [&json!([]), &json!([]), &json!(["script"]), &json!(360)]);
}

/// A saved result in another format, with single spaces between its words.
pub fn rendered(project: &Project, file: &str, format: &str) -> String {
    let finished = project.run(&format!("report {file} --format {format}"));
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}
