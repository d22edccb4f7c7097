//! The limits in docs/reference/limits.md hold, with little memory and with a full disk.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::tracer::{Finished, Tracer};
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::json::{losses, number};

const MEMORY: &str = "--data=300000000";

fn with_memory_limit(project: &Project, arguments: &str) -> Command {
    let mut command = Command::new("prlimit");
    command.arg(MEMORY).arg(paths::perfx()).args(arguments.split_whitespace());
    project.enter(command.env_remove("SUDO_UID").env_remove("SUDO_GID"));
    command
}

fn run(project: &Project, arguments: &str) -> Finished {
    Tracer::spawn(&mut with_memory_limit(project, arguments)).wait()
}

fn succeed(project: &Project, arguments: &str) -> String {
    let finished = run(project, arguments);
    assert_eq!(finished.code, Some(0), "{arguments}: {}", finished.stderr);
    finished.stdout
}

fn start() -> (Project, Workload) {
    let project = Project::with(&[]);
    let workload = Workload::start(&project.python, "over_the_limits service");
    (project, workload)
}

fn trace(project: &Project, workload: &mut Workload, options: &str, work: &str) -> Finished {
    let arguments = format!("trace --pid {} --max-overhead off --format json {options}", workload.pid);
    let tracer = Tracer::armed(&mut with_memory_limit(project, &arguments));
    workload.ask(work);
    tracer.stop()
}

fn sample() -> Value {
    serde_json::from_slice(&fs::read(paths::root().join("tests/samples/trace-v1.json")).unwrap()).unwrap()
}

#[test]
fn a_file_that_is_too_large_deep_or_dense_is_refused() {
    let project = Project::with(&[]);
    let mut valid = sample();
    project.write("sound.json", valid.to_string());
    File::create(project.path("large.json")).unwrap().set_len(1 << 40).unwrap();
    project.write("deep.json", "[".repeat(161) + &"]".repeat(161));
    project.write("dense.json", format!("[{}0]", "[0],".repeat(1_000_000)));
    let function = &mut valid["functions"][0];
    let test = |index| json!({"test": format!("{index}"), "calls": 0, "errors": 0, "metrics": {}});
    (function["name"], function["tests"]) = ("x".repeat(500_000).into(), (0..1_000).map(test).collect());
    valid["run_id"] = "another".into();
    project.write("repeated.json", valid.to_string());
    for (file, reason) in [
        ("large.json", "of memory"),
        ("deep.json", "nested more than 160 deep"),
        ("dense.json", "of memory"),
        ("repeated.json", "names are too long"),
    ] {
        for command in ["report", "compare sound.json", "merge sound.json"] {
            assert_refused(&run(&project, &format!("{command} {file}")), &[file, reason]);
        }
    }
    assert_refused(&run(&project, "report /dev/zero"), &["over the limit"]);

    // serde also accepts a list of fields in place of an object, so that form must be refused too.
    project.write(&format!("store/result-1-{}.json", "0".repeat(32)), r#"["trace", [["a.b", 1]]]"#);
    assert_refused(&run(&project, "report a.b"), &["not a perfx result"]);
}

#[test]
fn a_merge_copes_with_many_warnings_and_a_deep_heavy_tree() {
    let project = Project::with(&[]);
    let mut result = sample();
    let node = |name: &str, children: Vec<Value>| json!({"function": name, "calls": 1, "errors": 0, "wall_ns": 1, "self_ns": 1, "children": children});
    let leaves = (0..5_000).map(|index| node(&index.to_string(), Vec::new())).collect();
    result["tree"] = (0..63).fold(leaves, |below, _| vec![node("f", below)]).into();
    result["warnings"] = (0..100_000).map(|index| index.to_string()).collect();
    project.write("one.json", result.to_string());
    project.write("other.json", sample().to_string().replace(r#""run_id":""#, r#""run_id":"other"#));
    assert!(succeed(&project, "merge one.json other.json --format console").contains("Warning: 99999."));
}

#[test]
fn the_deepest_call_tree_opens_again() {
    let (project, mut workload) = start();
    workload.ask("over_the_limits.chain(70)");
    for file in ["one.json", "other.json"] {
        let options = format!("--engine hook --func chain.* --output {file}");
        let finished = trace(&project, &mut workload, &options, "sys.modules['chain'].f1()");
        assert!(finished.stderr.contains("too deep, and lacks 6 calls"), "{}", finished.stderr);
    }
    let levels = |text: &str| text.matches("\"children\"").count();
    assert_eq!(levels(&project.read("one.json")), 64);
    assert_eq!(succeed(&project, "report one.json"), project.read("one.json"));
    succeed(&project, "merge one.json other.json --output both.json");
    assert_eq!(levels(&succeed(&project, "report both.json")), 64);
    for arguments in ["report both.json --format html", "report chain.f70", "compare one.json other.json"] {
        assert!(succeed(&project, arguments).contains("chain.f"), "{arguments}");
    }
}

#[test]
fn a_target_with_too_much_in_it_is_refused() {
    let (project, mut workload) = start();
    workload.ask("over_the_limits.wide(4097), over_the_limits.share_huge_objects()");
    let blocks: Vec<String> = (1..=17).map(|line| format!("--block wide.py:{line}")).collect();
    for (arguments, reason) in [
        ("trace --engine hook --func wide.*", "the limit is 4096"),
        (&format!("trace --engine hook {}", blocks.join(" ")), "at most 16"),
        ("list names.*", "too much to list"),
        ("trace --func names.outer.inner", "MiB of names"),
        ("trace --engine hook --block tables.py:2", "too large to read"),
    ] {
        assert_refused(&run(&project, &format!("{arguments} --pid {}", workload.pid)), &[reason]);
    }
}

#[test]
fn callees_past_the_limit_are_not_timed() {
    let (project, mut workload) = start();
    workload.ask("over_the_limits.wide(13_000)");
    let options = "--engine hook --func over_the_limits.call_wide --callees all";
    let result = trace(&project, &mut workload, options, "over_the_limits.call_wide()").json();
    assert_eq!(result["functions"][0]["calls"], 1, "{:?}", losses(&result));
    assert_eq!(result["tree"][0]["children"].as_array().unwrap().len(), 12_287);
    assert_eq!(result["callees"]["functions"].as_array().unwrap().len(), 500);
}

/// Checks that about `room` of the `made` calls were traced, and that the rest were counted as lost.
fn assert_table_full(result: &Value, room: f64, made: f64) {
    let calls = number(&result["functions"][0]["calls"]);
    assert!((room - 8.0..=room).contains(&calls), "{calls} calls, {:?}", losses(result));
    assert!(calls + number(&result["lost"]["table_full"]) >= made, "{calls} calls, {:?}", losses(result));
    assert_warns(result, "than perfx has room for");
}

#[test]
fn calls_in_flight_past_the_limit_are_counted_as_lost() {
    let (project, mut workload) = start();
    let options = "--engine hook --func over_the_limits.waiting";
    let result = trace(&project, &mut workload, options, "over_the_limits.in_flight(33_000)").json();
    assert_table_full(&result, 32_768.0, 33_000.0);
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn threads_past_the_limit_are_counted_as_lost() {
    let (project, mut workload) = start();
    let options = "--engine hook --func over_the_limits.work";
    let result = trace(&project, &mut workload, options, "over_the_limits.threads(8_300)").json();
    assert_table_full(&result, 8_192.0, 8_300.0);
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn processes_past_the_limit_are_warned_of() {
    let (project, mut workload) = start();
    let options = "--engine hook --func over_the_limits.work";
    let result = trace(&project, &mut workload, options, "over_the_limits.processes(1_030)").json();
    // perfx has room for 1,024 processes. The workload's parent process and perfx itself count as two.
    assert_eq!(result["functions"][0]["calls"], 1_022, "{:?}", losses(&result));
    assert_warns(&result, "1024 processes");
}

/// Runs `test` with a small disk mounted at `folder`. Only the test's thread and its children see the mount.
fn with_a_small_disk(folder: &Path, test: impl FnOnce() + Send) {
    let mount = |arguments: &str, place: &Path| {
        assert!(Command::new("mount").args(arguments.split(' ')).arg(place).status().unwrap().success());
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // SAFETY: the call takes only flags, and leaves the descriptors shared.
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
            mount("--make-rprivate", Path::new("/"));
            mount("-t tmpfs -o size=512k tmpfs", folder);
            test();
        });
    });
}

fn contents(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let of = |path: PathBuf| {
        if path.is_dir() { contents(&path) } else { vec![(path.clone(), fs::read(path).unwrap())] }
    };
    paths.into_iter().flat_map(of).collect()
}

#[test]
fn a_full_disk_loses_no_earlier_result() {
    const OPTIONS: &str = "--func service.first --output result.json --calls calls.jsonl";
    let (project, mut workload) = start();
    with_a_small_disk(project.folder.path(), || {
        let earlier = trace(&project, &mut workload, OPTIONS, "service.repeat(service.first, 3)");
        assert_eq!(earlier.code, Some(0), "{}", earlier.stderr);
        assert!(fs::write(project.path("filler"), vec![1; 512 << 10]).is_err());
        let filler = File::options().write(true).open(project.path("filler")).unwrap();
        // The first round has no room at all. The second has room for the start of each file.
        for room in [0, 4096] {
            filler.set_len(filler.metadata().unwrap().len() - room).unwrap();
            let before = contents(project.folder.path());
            assert_eq!(before.len(), 4);
            let later = trace(&project, &mut workload, OPTIONS, "service.repeat(service.first, 200)");
            assert_eq!(later.code, Some(3));
            for text in
                ["is not kept", "cannot write result.json", "went to stdout", "cannot write calls.jsonl"]
            {
                assert!(later.stderr.contains(text), "no {text:?} in {}", later.stderr);
            }
            assert_eq!(serde_json::from_str::<Value>(&later.stdout).unwrap()["functions"][0]["calls"], 200);
            assert_eq!(run(&project, "report result.json --format html --output calls.jsonl").code, Some(3));
            assert!(contents(project.folder.path()) == before);
            assert_eq!(run(&project, "report service.first").json()["functions"][0]["calls"], 3);
        }
    });
}
