//! `perfx benchmark PATH` on suites that are written for pytest and asv, and on plain functions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use perfx_tests::project::Project;
use perfx_tests::python::{self, Python};
use perfx_tests::tracer::{Finished, Tracer};
use perfx_tests::workload;
use serde_json::Value;
use tempfile::NamedTempFile;

const QUICK: &str = "--iterations 3 --processes 2 --warmup 1 --timing-only --no-save";

/// A project, with the log in which its benchmarks record events.
struct Suite {
    project: Project,
    events: NamedTempFile,
    /// The folder of the packages that are installed.
    packages: PathBuf,
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

impl Suite {
    fn empty(python: Python) -> Self {
        let project = Project::for_python(python, &[]);
        project.write("events.py", std::fs::read(workload::folder().join("suites/events.py")).unwrap());
        Self { project, events: NamedTempFile::new().unwrap(), packages: python::tools_folder() }
    }

    fn copy_of(name: &str, python: Python) -> Self {
        let suite = Self::empty(python);
        let source = workload::folder().join("suites").join(name).join(".");
        succeed(Command::new("cp").arg("-r").arg(source).arg(suite.project.folder.path()));
        suite
    }

    fn run(&self, arguments: &str) -> Finished {
        let mut command = self.project.command(&format!("benchmark {arguments} {QUICK}"));
        Tracer::spawn(command.env("EVENTS", self.events.path()).env("PYTHONPATH", &self.packages)).wait()
    }

    fn result(&self, arguments: &str, code: i32) -> Value {
        let finished = self.run(&format!("{arguments} --format json"));
        assert_eq!(finished.code, Some(code), "{}\n{}", finished.stderr, finished.stdout);
        serde_json::from_str(&finished.stdout).unwrap()
    }

    /// Lists the events of each process that has recorded any.
    fn events(&self) -> Vec<Vec<String>> {
        let mut by_process: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for line in std::fs::read_to_string(self.events.path()).unwrap().lines() {
            let (pid, event) = line.split_once(' ').unwrap();
            by_process.entry(pid.to_owned()).or_default().push(event.to_owned());
        }
        by_process.into_values().collect()
    }

    fn files(&self) -> String {
        succeed(Command::new("sh").args(["-c", "find . | sort"]).current_dir(&self.project.folder))
    }

    fn commit(&self) {
        let script =
            "git init -q && git add . && git -c user.name=t -c user.email=t@example.org commit -qm first";
        succeed(Command::new("sh").args(["-c", script]).current_dir(&self.project.folder));
    }
}

fn tools_python() -> Python {
    Python::conda(python::TOOLS_MINOR)
}

fn rows<'a>(result: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    result[key].as_array().into_iter().flatten()
}

/// Returns the part of a benchmark's name that follows its file.
fn short(name: &Value) -> &str {
    let name = name.as_str().unwrap();
    name.split_once("::").map_or(name, |(_, rest)| rest)
}

fn measured(result: &Value) -> Vec<&str> {
    let mut names: Vec<&str> = rows(result, "functions").map(|function| short(&function["name"])).collect();
    names.sort_unstable();
    names
}

fn median(result: &Value, name: &str, metric: &str) -> f64 {
    let function = rows(result, "functions").find(|function| short(&function["name"]) == name).unwrap();
    function["metrics"][metric]["median"].as_f64().unwrap()
}

/// Checks that exactly these benchmarks are unmeasured, each with its status and a part of its reason.
fn assert_unmeasured(result: &Value, expected: &[[&str; 3]]) {
    let all = &result["unmeasured"];
    assert_eq!(rows(result, "unmeasured").count(), expected.len(), "{all:#}");
    for [name, status, reason] in expected {
        let row = rows(result, "unmeasured").find(|row| short(&row["function"]) == *name);
        let is_right =
            |row: &Value| row["status"] == *status && row["reason"].as_str().unwrap().contains(reason);
        assert!(row.is_some_and(is_right), "{name} in {all:#}");
    }
}

fn check_the_pytest_suite(packages: &Path) {
    let suite = Suite { packages: packages.to_owned(), ..Suite::copy_of("pytest", tools_python()) };
    let files = suite.files();
    let result = suite.result(".", 3);
    assert_unmeasured(
        &result,
        &[
            ["broken/test_orders.py", "failed", "RuntimeError: no database"],
            ["test_wrong_answer", "failed", "assert benchmark(sum, [1, 2]) == 4"],
            ["test_skipped", "skipped", "needs a GPU"],
            ["test_expected_failure", "skipped", "a known bug"],
        ],
    );
    assert_eq!(
        measured(&result),
        [
            "TestCart::test_one_call_only",
            "TestCart::test_pedantic",
            "bench_with_the_fixture",
            "test_names[./tests/test_shop.py]",
            "test_names[<object object>]",
            "test_names[<object object>]#2",
            "test_nap[0.002]",
            "test_nap[0.02]",
            "test_through_a_fixture",
            "test_whole",
        ]
    );
    for (name, slept_ns) in [("test_nap[0.002]", 2e6), ("test_nap[0.02]", 20e6), ("test_whole", 4e6)] {
        assert!(median(&result, name, "wall_ns") >= slept_ns, "{name}");
    }
    // The session's fixture is made once in each process, and the failed test runs only once in all.
    let events = suite.events();
    assert!(events.iter().all(|process| process.iter().filter(|one| *one == "catalogue opens").count() == 1));
    let mut all = events.concat();
    all.sort();
    assert_eq!(
        all,
        [
            "catalogue closes",
            "catalogue closes",
            "catalogue opens",
            "catalogue opens",
            "the only call",
            "the only call",
            "wrong answer"
        ]
    );
    assert_eq!(suite.files(), files);
}

#[test]
fn a_pytest_suite_runs_in_spite_of_its_plugins_and_its_options() {
    check_the_pytest_suite(&python::pytest_plugins_folder());
}

#[test]
fn a_pytest_suite_runs_without_its_plugins() {
    check_the_pytest_suite(&python::tools_folder());
}

fn check_the_asv_suite(python: Python) {
    let suite = Suite::copy_of("asv", python);
    let files = suite.files();
    let result = suite.result(".", 0);
    assert_unmeasured(
        &result,
        &[
            ["Naps::time_nap[ms=2,store=cloud]", "skipped", "no cloud"],
            ["Naps::time_nap[ms=20,store=cloud]", "skipped", "no cloud"],
            ["time_disabled", "skipped", "skip_benchmark"],
            ["track_size", "skipped", "only asv's time_ and peakmem_"],
        ],
    );
    assert_eq!(
        measured(&result),
        [
            "Cached::time_read[object0]",
            "Cached::time_read[object1]",
            "Naps::time_nap[ms=2,store=disk]",
            "Naps::time_nap[ms=20,store=disk]",
            "Once::TimeUse",
            "Queue::time_pop",
            "peakmem_buffer",
        ]
    );
    assert!(median(&result, "Naps::time_nap[ms=20,store=disk]", "wall_ns") >= 20e6);
    assert!((60e6..120e6).contains(&median(&result, "peakmem_buffer", "peak_rss_bytes")));
    let in_each_process = ["setup 2", "teardown 2", "setup 20", "teardown 20", "setup_cache"];
    assert_eq!(suite.events(), [in_each_process; 2]);
    assert_eq!(suite.files(), files);
}

#[test]
fn an_asv_suite_is_set_up_as_asv_would() {
    check_the_asv_suite(Python::named("3.8"));
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn an_asv_suite_runs_on_every_version() {
    Python::versions().into_iter().for_each(check_the_asv_suite);
}

#[test]
fn paths_and_keywords_select_and_other_files_are_not_imported() {
    let suite = Suite::empty(tools_python());
    let functions = "import asyncio\ndef bench_parse_small(): pass\ndef bench_parse_large(n=9): pass\n\
                     async def bench_wait(): await asyncio.sleep(0.002)\ndef bench_helper(data): pass\n";
    suite.project.write("a/json.py", functions);
    suite.project.write("b/json.py", "def bench_dump(): pass");
    suite.project.write("env/pyvenv.cfg", "");
    for file in ["setup.py", "env/x.py", ".hidden/x.py", "build/x.py"] {
        suite.project.write(file, "import events\nevents.record('imported')\ndef bench_other(): pass");
    }
    suite.project.write("stock.py", "import events\nevents.record('imported')\ndef beta(benchmark): pass");

    let result = suite.result(". -k |not (LARGE or nothing) and json|", 0);
    assert_eq!(measured(&result), ["bench_dump", "bench_parse_small", "bench_wait"]);
    assert!(median(&result, "bench_wait", "wall_ns") >= 2e6);
    suite
        .project
        .write("test_io.py", "def test_read(benchmark): benchmark(int)\ndef test_reads(benchmark): 1 / 0");
    assert_eq!(measured(&suite.result("b test_io.py::test_read", 0)), ["bench_dump", "test_read"]);
    assert!(suite.events().is_empty());

    let refused = suite.run(". -k |parse and|");
    assert!(refused.code == Some(2) && refused.stderr.contains("expected a word"), "{}", refused.stderr);
}

#[test]
fn a_pytest_suite_is_refused_without_pytest() {
    let mut suite = Suite::copy_of("pytest", tools_python());
    suite.packages = suite.project.path("nothing");
    let refused = suite.run("tests");
    assert!(refused.code == Some(2) && refused.stderr.contains("install pytest"), "{}", refused.stderr);
}

#[test]
fn a_crash_or_a_broken_file_is_a_row_and_the_rest_still_run() {
    let suite = Suite::empty(tools_python());
    let tests = "import os\ndef test_crash(benchmark): benchmark(os.abort)\ndef test_after(benchmark): benchmark(int)";
    suite.project.write("benchmarks/test_a.py", tests);
    suite.project.write("benchmarks/test_0.py", "import pytest\ndef test_exit(benchmark): pytest.exit('stop')\ndef test_next(benchmark): benchmark(int)");
    suite.project.write("benchmarks/b.py", "def bench_typo(:\n");
    let finished = suite.run("benchmarks");
    assert_eq!(finished.code, Some(3), "{}", finished.stderr);
    for text in ["5 benchmarks: 3 failed, 2 measured", "SyntaxError", "line 2 in test_crash"] {
        assert!(finished.stdout.contains(text), "{text} in {}", finished.stdout);
    }
}

#[test]
fn each_harness_finds_a_regression_and_a_benchmark_of_a_new_function_fails_nothing() {
    let suite = Suite::empty(tools_python());
    suite.project.write("shop.py", "import time\ndef total(_=None): time.sleep(0.001)");
    suite.commit();
    suite.project.write("shop.py", "import time\ndef total(_=None): time.sleep(0.05)\ndef coupon(): pass");
    suite.project.write(
        "benchmarks/test_shop.py",
        "import pytest, shop\n@pytest.mark.parametrize('file', [shop.__file__])\n\
         def test_total(benchmark, file): benchmark(shop.total, file)\n\
         def test_coupon(benchmark): benchmark(shop.coupon)",
    );
    suite.project.write("benchmarks/totals.py", "import shop\ndef time_total(): shop.total()");
    suite.project.write("benchmarks/coupons.py", "from shop import coupon\ndef bench_coupon(): coupon()");
    let outside = Project::with(&[]);
    outside.write("more.py", "import shop\ndef bench_total(): shop.total()");

    let result = suite.result(&format!("benchmarks {} --against HEAD", outside.path("more.py").display()), 1);
    assert_unmeasured(
        &result,
        &[["test_coupon", "only_current", "coupon"], ["bench_coupon", "only_current", "coupon"]],
    );
    let times = rows(&result, "comparisons").filter(|row| row["metric"] == "wall_ns");
    let mut regressed: Vec<&str> = times
        .filter(|row| row["verdict"] == "regressed")
        .map(|row| row["function"].as_str().unwrap())
        .collect();
    regressed.sort_unstable();
    assert_eq!(
        regressed,
        [
            ".../more.py::bench_total",
            "benchmarks/test_shop.py::test_total[./shop.py]",
            "benchmarks/totals.py::time_total"
        ]
    );
}
