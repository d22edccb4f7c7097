//! A regression comes with the functions and lines that account for it.

use std::fs;
use std::os::unix::fs::chown;
use std::process::Command;

use perfx_tests::depth::Depth;
use perfx_tests::project::Project;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use serde_json::{Value, json};

use crate::support::benchmarks::comparison_outcome;
use crate::support::users::{NOBODY, as_user, public_copy};

/// The planted slowdowns are large, so that a loaded machine still gives the verdict.
const QUICK: &str = "--iterations 4 --processes 3 --warmup 1 --timing-only --format json";

const SHOP: &str = r#"import asyncio, concurrent.futures, json

TABLE = json.dumps({str(number): number for number in range(200)})

def rate():
    return json.loads(TABLE)["7"]

def weigh():
    weight = 0
    for number in range(3000):
        weight += number % 7
    return weight

def total(lookups):
    weigh()
    for _ in range(lookups):
        rate()

def before():
    total(2)

def after():
    total(200)

async def fetch(seconds):
    await asyncio.sleep(seconds)

async def quick():
    await asyncio.gather(fetch(0.001), fetch(0.001))

async def slow():
    await asyncio.gather(fetch(0.04), fetch(0.04))

POOL = concurrent.futures.ThreadPoolExecutor(1)

def few_in_thread():
    POOL.submit(total, 2).result()

def many_in_thread():
    POOL.submit(total, 800).result()
"#;

fn shop(python: Python) -> Project {
    let project = Project::for_python(python, &[]);
    project.write("shop.py", SHOP);
    project
}

fn commit(project: &Project) {
    for arguments in ["init -q", "add .", "-c user.name=a -c user.email=a@example.org commit -qm first"] {
        assert!(
            Command::new("git")
                .current_dir(&project.folder)
                .args(arguments.split(' '))
                .status()
                .unwrap()
                .success()
        );
    }
}

fn reason_of(command: &mut Command) -> Value {
    let (code, _, result) = comparison_outcome(&Tracer::spawn(command).wait());
    assert_eq!(code, Some(1), "{result}");
    result["reasons"][0].clone()
}

fn reason_for(project: &Project, arguments: &str) -> Value {
    reason_of(&mut project.command(&format!("benchmark {arguments} {QUICK}")))
}

fn assert_blames_the_lookups(reason: &Value) {
    let summary = reason["summary"].as_str().unwrap();
    assert!(
        summary.contains("in shop.rate (shop.py:6), which is now called 200 times, up from 2"),
        "{reason}"
    );
    let line = &reason["lines"][0];
    assert_eq!(line["text"], r#"return json.loads(TABLE)["7"]"#);
    assert_eq!(line["callee"], json!({"function": "json.loads", "calls": [2, 200]}));
}

#[test]
fn a_function_that_is_called_more_is_named_with_its_line_and_its_library() {
    let pythons = if Depth::current() == Depth::Heavy { Python::versions() } else { vec![Python::conda(10)] };
    for python in pythons {
        assert_blames_the_lookups(&reason_for(&shop(python), "shop.after --vs shop.before"));
    }
}

#[test]
fn an_ordinary_user_gets_the_reason() {
    let Some(python) = Python::system() else { return };
    let folder = public_copy();
    chown(folder.path(), Some(NOBODY), None).unwrap();
    fs::write(folder.path().join("shop.py"), SHOP).unwrap();
    let mut command = as_user(NOBODY, "", &folder.path().join("perfx"));
    command.current_dir(&folder).env("PERFX_STORE", folder.path().join("store"));
    command.args(["benchmark", "shop.after", "--vs", "shop.before", "--python"]).arg(python.executable);
    assert_blames_the_lookups(&reason_of(command.args(QUICK.split(' '))));
}

#[test]
fn the_time_of_other_tasks_and_threads_goes_to_their_lines() {
    let project = shop(Python::conda(13));
    let reason = reason_for(&project, "shop.slow --vs shop.quick");
    assert_eq!(reason["lines"][0]["text"], "await asyncio.sleep(seconds)", "{reason}");
    let reason = reason_for(&project, "shop.many_in_thread --vs shop.few_in_thread");
    assert_eq!(reason["functions"][0]["function"], "shop.rate", "{reason}");
}

#[test]
fn the_calls_are_given_where_stacks_cannot_be_read() {
    let reason = reason_for(&shop(Python::named("3.8")), "shop.after --vs shop.before");
    assert!(reason["summary"].as_str().unwrap().ends_with("200 times, up from 2"), "{reason}");
    assert!(reason["notes"][0].as_str().unwrap().contains("Python 3.8"), "{reason}");
    assert!(reason["samples"].is_null());
}

#[test]
fn lines_that_only_move_between_revisions_are_not_blamed() {
    let project = shop(Python::conda(13));
    project.write("bench.py", "import shop\n\ndef cart():\n    shop.total(2)\n");
    commit(&project);
    let edited =
        SHOP.replace("weigh(", "measure(").replace("    weight = 0\n", "    [0] * 5\n    weight = 0\n");
    project.write("shop.py", format!("# Every line moves.\n\n{edited}"));
    let reason = reason_for(&project, "bench.cart --against HEAD --metric work --runtime-threshold 0");
    let lines = reason["lines"].as_array().unwrap();
    assert_eq!(
        json!([lines.len(), lines[0]["line"], lines[0]["text"]]),
        json!([1, 11, "[0] * 5"]),
        "{reason}"
    );
    assert_eq!(reason["functions"][0]["calls"], json!([1, 1]));
}

#[test]
fn added_cpu_time_in_a_child_is_not_blamed_on_a_wait() {
    let project = shop(Python::conda(13));
    let pool = "import concurrent.futures, time
POOL = concurrent.futures.ProcessPoolExecutor(1)
def burn():
    end = time.process_time() + 0.004
    while time.process_time() < end: pass
def run():
    job = POOL.submit(burn)
    time.sleep(0.05)
    job.result()
";
    project.write("pool.py", pool);
    project.write("bench.py", "import pool\n\ndef job():\n    pool.run()\n");
    commit(&project);
    project.write("pool.py", pool.replace("0.004", "0.03"));
    let (_, _, result) =
        comparison_outcome(&project.run(&format!("benchmark bench.job --against HEAD {QUICK}")));
    let reasons = result["reasons"].as_array().unwrap_or_else(|| panic!("{result}"));
    // On a busy machine the call waits for the child, and then its time is explained instead.
    if let Some(reason) = reasons.iter().find(|reason| reason["metric"] == "total_cpu_ns") {
        assert!(reason["summary"].as_str().unwrap().ends_with("is in child processes"), "{reason}");
    } else {
        assert_eq!(reasons[0]["lines"][0]["text"], "job.result()", "{result}");
    }
}

#[test]
fn the_line_of_a_very_short_function_is_found() {
    let project = shop(Python::conda(13));
    let search = "ITEMS = list(range(60))
def has(item):
    found = item in ITEMS
    return found
def first():
    has(0)
def last():
    has(59)
";
    project.write("search.py", search);
    let reason = reason_for(&project, "search.last --vs search.first");
    assert_eq!(reason["lines"][0]["text"], "found = item in ITEMS", "{reason}");
}
