//! Set-ups and assertions that several tests share.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use perf_event::events::Breakpoint;
use perf_event::{Builder, Counter};
use perfx_tests::depth::Depth;
use perfx_tests::lines::PATIENCE;
use perfx_tests::paths;
use perfx_tests::python::{self, Python};
use perfx_tests::tracer::{Finished, Tracer};
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};
use tempfile::TempDir;

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn is_within(found: &Value, expected: f64, tolerance: f64) -> bool {
    found.as_f64().is_some_and(|found| (found - expected).abs() <= expected * tolerance)
}

/// The causes of loss that occurred, as `cause=count`.
pub fn losses(result: &Value) -> Vec<String> {
    let lost = result["lost"].as_object().unwrap().iter().filter(|(_, count)| **count != 0);
    lost.map(|(cause, count)| format!("{cause}={count}")).collect()
}

pub const NOBODY: u32 = 65_534;

/// For behaviour that does not depend on the version.
pub fn service() -> Workload {
    Workload::start(&Python::conda(python::QUICK), "service shapes.kinds")
}

pub const ENGINES: [&str; 4] = ["watch", "hook", "usdt", "uprobe"];

/// Each engine, with each build that it is tested on. `PERFX_ENGINES` can name fewer.
pub fn builds() -> Vec<(&'static str, Python)> {
    builds_at(Depth::current())
}

pub fn builds_at(depth: Depth) -> Vec<(&'static str, Python)> {
    let chosen = ENGINES
        .into_iter()
        .filter(|engine| std::env::var("PERFX_ENGINES").map_or(true, |names| names.contains(engine)));
    chosen
        .flat_map(|engine| {
            Python::for_engine_at(engine, depth).into_iter().map(move |python| (engine, python))
        })
        .collect()
}

/// One build for each engine, and for each way that it works.
pub fn each_mechanism() -> Vec<(&'static str, Python)> {
    if Depth::current() == Depth::Quick {
        return builds();
    }
    let some = [
        ("watch", 10),
        ("watch", 11),
        ("watch", 14),
        ("hook", 9),
        ("hook", 11),
        ("hook", 13),
        ("uprobe", 10),
    ];
    let usdt = Python::with_usdt().map(|python| ("usdt", python));
    some.into_iter().map(|(engine, minor)| (engine, Python::conda(minor))).chain(usdt).collect()
}

/// Each function's name, with its calls and errors.
pub fn counts(result: &Value) -> Value {
    let functions = result["functions"].as_array().unwrap().iter();
    functions
        .map(|one| (one["name"].as_str().unwrap().to_owned(), json!([one["calls"], one["errors"]])))
        .collect()
}

/// The call tree as text, such as `a 1(b 2, c 1)`, with the last part of each name.
pub fn outline(nodes: &Value) -> String {
    let describe = |node: &Value| {
        let name = node["function"].as_str().unwrap().rsplit(['.', ':']).next().unwrap();
        let children = Some(outline(&node["children"])).filter(|children| !children.is_empty());
        format!(
            "{name} {}{}",
            node["calls"],
            children.map_or_else(String::new, |children| format!("({children})"))
        )
    };
    let mut parts: Vec<String> = nodes.as_array().unwrap().iter().map(describe).collect();
    parts.sort();
    parts.join(", ")
}

/// One build for each way that the watch rules work.
pub fn each_rule() -> Vec<Python> {
    Python::versions_at(Depth::current().min(Depth::Standard))
}

/// Traces `service.first` while the workload calls it 50 times.
pub fn assert_counts(workload: &mut Workload, tracer: Tracer) -> Value {
    workload.ask("service.repeat(service.first, 50)");
    let result = tracer.stop().json();
    assert_eq!(result["functions"][0]["calls"], 50, "{result}");
    assert_eq!(losses(&result), [""; 0]);
    result
}

pub fn assert_warns(result: &Value, text: &str) {
    assert!(result["warnings"].to_string().contains(text), "no {text:?} in {}", result["warnings"]);
}

/// Exit code 2, no result, no probe armed, and each of `texts` in the message.
pub fn assert_refused(finished: &Finished, texts: &[&str]) {
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(2), ""), "{}", finished.stderr);
    assert!(!finished.stderr.contains("perfx: tracing"));
    for text in texts {
        assert!(finished.stderr.contains(text), "no {text:?} in {}", finished.stderr);
    }
}

/// A folder that any user can read, with the binary and the workloads in it.
pub fn public_copy() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(paths::perfx(), folder.path().join("perfx")).unwrap();
    for file in ["driver.py", "service.py"] {
        fs::copy(workload::folder().join(file), folder.path().join(file)).unwrap();
    }
    folder
}

/// Runs `program` as a user who has only these `capabilities`.
pub fn as_user(user: u32, capabilities: &str, program: &Path) -> Command {
    let mut command = Command::new("setpriv");
    command.args([format!("--reuid={user}"), format!("--regid={user}")]).arg("--clear-groups");
    command
        .args([format!("--inh-caps=-all{capabilities}"), format!("--ambient-caps=-all{capabilities}")])
        .arg(program);
    command
}

/// Waits for something that offers no handshake of its own.
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Takes up to `most` of a thread's debug registers, as a debugger would.
pub fn take_registers(thread: u32, most: usize) -> Vec<Counter> {
    let open = |_| Builder::new(Breakpoint::write(0x1000, 4)).observe_pid(thread.cast_signed()).build().ok();
    (0..most).map_while(open).collect()
}

/// The function, file and line of a result's entry, such as `f app.py:3`.
pub fn place(entry: &Value) -> String {
    let last = |key: &str, separator| {
        entry[key].as_str().unwrap_or("?").rsplit(separator).next().unwrap().to_owned()
    };
    format!("{} {}:{}", last("function", '.'), last("file", '/'), entry["line"])
}

/// The share of a function's wall time that has one of these causes.
pub fn share(function: &Value, causes: &[&str]) -> f64 {
    let parts =
        function["explanation"]["parts"].as_array().unwrap_or_else(|| panic!("{}", function["explanation"]));
    parts
        .iter()
        .filter(|part| causes.iter().any(|cause| part["cause"] == *cause))
        .map(|part| number(&part["share"]))
        .sum()
}
