//! The table in docs/reference/engines.md is true. The test tries each of its cells.

use perfx_tests::launched::Launched;
use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::{Tracer, perfx};
use perfx_tests::workload::Workload;

/// For each column of the table: its title, a selector for `function_kinds.py`, and an expression that makes
/// one call.
const KINDS: [(&str, &str, &str); 6] = [
    ("function", "--func function_kinds.function", "function_kinds.function()"),
    ("coroutine", "--func function_kinds.coroutine", "function_kinds.finish(function_kinds.coroutine())"),
    (
        "nested coroutine",
        "--func function_kinds.factory.nested",
        "function_kinds.finish(function_kinds.factory()())",
    ),
    ("generator", "--func function_kinds.generator", "list(function_kinds.generator())"),
    (
        "async generator",
        "--func function_kinds.async_generator",
        "function_kinds.finish(function_kinds.drain())",
    ),
    ("block", "--block function_kinds.py:5-5", "function_kinds.function()"),
];

/// Traces one call, and returns what the table's cell should say: `yes`, `wall`, `launch` or `no`.
fn observe(engine: &str, python: &Python, selector: &str, call: &str) -> &'static str {
    let mut workload = Workload::start(python, "function_kinds");
    let mut tracer = Tracer::spawn(&mut perfx(&format!(
        "trace --pid {} --format json --engine {engine} {selector}",
        workload.pid
    )));
    if tracer.try_wait_for("perfx: tracing").is_none() {
        assert_eq!(tracer.wait().code, Some(2));
        if engine != "hook" {
            return "no";
        }
        let mut launched = Launched::start(python, selector, "function_kinds");
        launched.ask(call);
        assert_eq!(launched.finish().json()["functions"][0]["calls"], 1);
        return "launch";
    }
    workload.ask(call);
    let function = &tracer.stop().json()["functions"][0];
    assert_eq!(function["calls"], 1, "{selector} under {engine} on {}", python.label);
    if function["metrics"]["cpu_ns"]["unavailable"].is_string() { "wall" } else { "yes" }
}

fn build(engine: &str, version: &str) -> Option<Python> {
    if (engine, version) == ("usdt", "3.9") { Python::with_usdt() } else { Some(Python::named(version)) }
}

#[test]
fn every_cell_of_the_engine_table() {
    let page = std::fs::read_to_string(paths::root().join("docs/reference/engines.md")).unwrap();
    let table = page
        .lines()
        .skip_while(|line| !line.starts_with("| engine | Python |"))
        .take_while(|line| line.starts_with('|'));
    let rows: Vec<Vec<&str>> =
        table.map(|row| row.trim_matches('|').split('|').map(str::trim).collect()).collect();
    assert_eq!(rows[0][2..], KINDS.map(|(title, ..)| title));
    let mut tried = 0;
    for row in &rows[2..] {
        let engine = row[0].trim_matches('`');
        for python in row[1].split(", ").filter_map(|version| build(engine, version)) {
            assert_eq!(
                KINDS.map(|(_, selector, call)| observe(engine, &python, selector, call)),
                row[2..],
                "{engine} on {}",
                python.label
            );
            tried += 1;
        }
    }
    assert!(tried >= 30, "the table lacks an engine or a version");
}
