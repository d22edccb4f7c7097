//! Makes reports in each format, and reads them back.

use std::fs;

use perfx_tests::paths;
use perfx_tests::project::Project;
use serde_json::{Value, json};

pub const MIXED_SELECTORS: &str = "--func report_contents.outer --func report_contents.inner --func report_contents.pause --func report_contents.failing";

/// Makes a project that has the sample results from perfx's first release, as `trace.json` and so on. If one
/// of the `tools` is missing, it skips the test and returns `None`.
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

/// Traces a Python that runs `code` with everything in `workloads/report_contents.py` imported.
pub fn trace_report_contents(project: &Project, options: &str, code: &str) {
    let python = project.python.executable.display();
    run_successfully(
        project,
        &format!("trace {options} -- {python} -B -c |from report_contents import *; {code}|"),
    );
}

/// Calls a function of `workloads/report_readers.py`, and returns what it prints.
pub fn read_back(project: &Project, call: &str) -> Value {
    project.ask(&format!("import report_readers; report_readers.{call}"))
}

/// Checks that a page logs nothing, fetches nothing, runs only its own script, and fits a phone's screen.
pub fn assert_page_is_self_contained(page: &Value) {
    let found = ["complaints", "fetched", "active", "width"].map(|key| &page[key]);
    assert_eq!(found, [&json!([]), &json!([]), &json!(["script"]), &json!(360)]);
}

/// Renders a saved result in `format`, with single spaces between its words.
pub fn rendered(project: &Project, file: &str, format: &str) -> String {
    let finished = project.run(&format!("report {file} --format {format}"));
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}
