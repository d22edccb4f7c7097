//! perfx destroys no input, changes no file's owner, can read back whatever it writes, and keeps the results
//! of different projects apart.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::tracer::{Finished, Tracer};
use perfx_tests::workload::Workload;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::assertions::assert_refused;
use crate::support::benchmarks::QUICK_BENCHMARK;
use crate::support::processes::{start_service, wait_until};
use crate::support::schema::assert_fits_the_schema;
use crate::support::users::NOBODY;

const OTHER_USER: u32 = 4_321;

type Run = fn(&Project, &str) -> Finished;

/// Applies `change` to a sample result from perfx's first release, and writes it to `file` with a `run_id` of
/// its own.
fn write_sample(project: &Project, kind: &str, file: &str, change: impl FnOnce(&mut Value)) {
    let sample = fs::read_to_string(paths::root().join(format!("tests/samples/{kind}-v1.json"))).unwrap();
    let mut result: Value = sample.parse().unwrap();
    result["run_id"] = file.into();
    change(&mut result);
    project.write(file, serde_json::to_string_pretty(&result).unwrap());
}

/// Makes a project that anyone can read, with two traces in it.
fn with_traces() -> Project {
    let project = Project::with(&[]);
    set_mode(&project, "", 0o755);
    write_sample(&project, "trace", "old.json", |_| ());
    write_sample(&project, "trace", "new.json", |_| ());
    project
}

fn set_mode(project: &Project, file: &str, mode: u32) {
    fs::set_permissions(project.path(file), Permissions::from_mode(mode)).unwrap();
}

fn ownership(project: &Project, file: &str) -> (u32, u32, u32) {
    let found = project.path(file).metadata().unwrap();
    (found.uid(), found.gid(), found.mode() & 0o777)
}

fn names_in(project: &Project, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(project.path(folder)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn run_in(project: &Project, folder: &str, arguments: &str) -> Finished {
    Tracer::spawn(project.command(arguments).current_dir(project.path(folder))).wait()
}

fn under_sudo(project: &Project, arguments: &str) -> Finished {
    let ids = ["SUDO_UID", "SUDO_GID"].map(|name| (name, NOBODY.to_string()));
    Tracer::spawn(project.command(arguments).envs(ids)).wait()
}

#[track_caller]
fn assert_succeeds(finished: &Finished) {
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
}

#[test]
fn an_input_a_program_or_a_read_only_file_is_never_replaced() {
    let project = with_traces();
    project.write("app.py", "def f(): pass");
    project.write("start", "#!/bin/sh");
    project.write("data.txt", "rows");
    project.write("pyproject.toml", "[project]");
    project.write("kept.txt", "precious");
    set_mode(&project, "kept.txt", 0o444);
    symlink("old.json", project.path("link.json")).unwrap();
    let contents = || names_in(&project, "").iter().map(|name| project.read(name)).collect::<Vec<_>>();
    let before = contents();
    for (arguments, reason) in [
        ("compare old.json new.json --output old.json", "an input"),
        ("compare old.json new.json --output ./link.json", "an input"),
        ("merge old.json new.json --output new.json", "an input"),
        ("report link.json --format html --output old.json", "an input"),
        ("trace --func app.f --output app.py -- python app.py", "an input"),
        ("trace --func app.f --calls data.txt -- python app.py --rows=data.txt", "an input"),
        ("trace --func app.f --output app.py -- python -m app", "a program"),
        ("trace --func app.f --output data.txt -- sh -c |cat 'data.txt'&python app.py|", "an input"),
        ("benchmark app:f --setup open('data.txt').read() --output data.txt", "an input"),
        ("complexity app:f --workload open('data.txt').read(n) --output data.txt", "an input"),
        ("benchmark app:f --output app.py", "a program"),
        ("devices --output start", "a program"),
        ("devices --format json --output pyproject.toml", "configuration"),
        ("report old.json --output kept.txt", "read-only"),
    ] {
        assert_refused(&project.run(arguments), &["cannot write", reason]);
    }
    assert_eq!(contents(), before);
}

#[test]
fn an_existing_file_keeps_its_owner_group_and_mode() {
    let project = with_traces();
    project.write("shared/out.txt", "");
    set_mode(&project, "shared", 0o777);
    let cases: [(Run, &str, _); 5] = [
        (Project::run, "out.txt", (OTHER_USER, OTHER_USER + 1, 0o660)),
        (under_sudo, "shared/out.txt", (NOBODY, NOBODY, 0o606)),
        // In the next three cases, the user can write to the file but cannot replace it with a new one.
        // Either the user cannot create a file with that owner or group, or the folder is not writable.
        (under_sudo, "shared/out.txt", (OTHER_USER, NOBODY, 0o664)),
        (under_sudo, "shared/out.txt", (NOBODY, OTHER_USER, 0o640)),
        (under_sudo, "out.txt", (NOBODY, NOBODY, 0o600)),
    ];
    let report = project.run("report old.json --format console").stdout;
    for (run, file, (user, group, mode)) in cases {
        project.write(file, "longer than the report\n".repeat(1_000));
        chown(project.path(file), Some(user), Some(group)).unwrap();
        set_mode(&project, file, mode);
        assert_succeeds(&run(&project, &format!("report old.json --output {file}")));
        assert_eq!((ownership(&project, file), &project.read(file)), ((user, group, mode), &report));
    }
    assert_eq!(names_in(&project, "shared"), ["out.txt"]);
}

#[test]
fn under_sudo_only_what_the_user_could_write_is_written() {
    let project = with_traces();
    project.write("shared/roots.txt", "precious");
    set_mode(&project, "shared", 0o777);
    for file in ["shared/roots.txt", "fresh.txt"] {
        assert_refused(&under_sudo(&project, &format!("report old.json --output {file}")), &["without sudo"]);
    }
    assert_eq!(project.read("shared/roots.txt"), "precious");
    assert!(!project.path("fresh.txt").exists());
    assert!(under_sudo(&project, "report old.json --output /dev/stdout").json().is_object());
}

#[test]
fn another_users_link_to_a_folder_is_not_followed() {
    let project = with_traces();
    project.write("real/out.json", "precious");
    symlink("real", project.path("link")).unwrap();
    lchown(project.path("link"), Some(OTHER_USER), None).unwrap();
    for run in [Project::run, under_sudo] {
        assert_refused(&run(&project, "report old.json --output link/out.json"), &["another user"]);
    }
    assert_eq!(project.read("real/out.json"), "precious");

    lchown(project.path("link"), Some(0), None).unwrap();
    assert_succeeds(&project.run("report old.json --output link/../link/out.json"));
    assert_eq!(project.json("real/out.json"), project.json("old.json"));
}

#[test]
fn a_dash_is_stdout() {
    let project = with_traces();
    assert_eq!(project.run("report old.json --output -").json(), project.json("old.json"));
    assert!(project.run("devices --format json --output -").json().is_object());

    let mut workload = start_service();
    let trace = format!("trace --pid {} --func service.first --no-save --calls -", workload.pid);
    assert_refused(&project.run(&format!("{trace} --output -")), &["the same file"]);
    let tracer = Tracer::armed(&mut project.command(&format!("{trace} --max-overhead off")));
    workload.ask("service.repeat(service.first, 3)");
    let finished = tracer.stop();
    let functions: Value =
        finished.stdout.lines().map(|line| line.parse::<Value>().unwrap()["function"].take()).collect();
    assert_eq!(functions, json!(["service.first", "service.first", "service.first"]));
    assert!(finished.stderr.contains("Slowest calls"), "{}", finished.stderr);
    assert_eq!(names_in(&project, ""), ["new.json", "old.json"]);
}

#[test]
fn a_file_is_not_named_for_a_format_that_it_does_not_hold() {
    let project = with_traces();
    let workload = start_service();
    let pid = workload.pid;
    for arguments in [
        format!("top --pid {pid} --duration 1ms --output x.html"),
        format!("list --pid {pid} --output x.md"),
        format!("trace --pid {pid} --func service.first --duration 1ms --output x.xml"),
        format!("trace --pid {pid} --func service.first --duration 1ms --output x.svg"),
        format!("trace --pid {pid} --func service.first --duration 1ms --calls x.html"),
        "doctor --output x.HTML".to_owned(),
        "devices --output x.pprof".to_owned(),
        "report old.json --output x.json.gz".to_owned(),
        "compare old.json new.json --output x.csv".to_owned(),
    ] {
        assert_refused(&project.run(&arguments), &["fix:"]);
    }
    assert_eq!(names_in(&project, ""), ["new.json", "old.json"]);
    assert_succeeds(&project.run("report old.json --output x.log"));
}

#[test]
fn a_result_has_no_size_that_perfx_writes_but_cannot_read() {
    let project = with_traces();
    write_sample(&project, "trace", "large.json", |result| result["notes"] = "x".repeat(129 << 20).into());
    assert_succeeds(&project.run("compare old.json large.json"));

    write_sample(&project, "trace", "long.json", |result| result["notes"] = "x".repeat(9 << 20).into());
    assert_succeeds(&project.run("report long.json --output copy.json"));
    assert_eq!(project.read("copy.json").lines().count(), 1, "a long result is not indented");
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_trace_of_thousands_of_functions_opens_again() {
    let project = Project::with(&[]);
    let functions = (0..4_000).map(|index| format!("def f{index}(n): return sum(range(n))\n"));
    project.write("wide.py", functions.collect::<Vec<_>>().concat());
    project.write(
        "main.py",
        "import wide\nfor n in range(100):\n    for i in range(4000): getattr(wide, f'f{i}')(n * 40)",
    );
    let python = project.python.executable.display();
    assert_succeeds(&project.run(&format!("trace --func wide.* --output wide.json -- {python} -B main.py")));
    assert!(project.run("report wide.json --format console").stdout.contains("wide.f"));
    assert_eq!(project.run("report wide.f3999").json()["functions"][0]["name"], "wide.f3999");
}

#[test]
fn a_missing_or_mistyped_key_is_named_with_its_path_and_line() {
    let project = Project::with(&[]);
    for (kind, object, key, path) in [
        ("trace", "/functions/0/metrics/wall_ns", "median", "functions[0].metrics.wall_ns"),
        ("trace", "/functions/0/explanation/parts/0", "share", "functions[0].explanation.parts[0]"),
        ("trace", "/functions/0", "calls", "functions[0]"),
        ("timeline", "/timeline/calls/0", "function", "timeline.calls[0]"),
        ("benchmark", "/functions/0/metrics/wall_ns", "median", "functions[0].metrics.wall_ns"),
    ] {
        write_sample(&project, kind, "good.json", |_| ());
        for replacement in [None, Some("text")] {
            write_sample(&project, kind, "bad.json", |result| {
                let fields = result.pointer_mut(object).unwrap().as_object_mut().unwrap();
                fields.remove(key).unwrap();
                // perfx reports the error on the object's last line, or at its closing brace. The extra key
                // `marker` lets the test find those lines in the file.
                fields.insert("marker".to_owned(), Value::Null);
                fields.extend(replacement.map(|text| (key.to_owned(), text.into())));
            });
            let line = project.read("bad.json").lines().position(|line| line.contains("marker")).unwrap() + 2;
            for command in ["report bad.json", "compare good.json bad.json", "merge good.json bad.json"] {
                let finished = project.run(command);
                assert_refused(&finished, &["bad.json", path, key]);
                let names = |line: usize| finished.stderr.contains(&format!("line {line} "));
                assert!(names(line) || names(line + 1), "{line}: {}", finished.stderr);
            }
        }
    }
}

#[test]
fn a_merge_counts_its_runs_and_keeps_their_worst_coverage_and_their_censoring() {
    let project = with_traces();
    let cut = |window: u64, calls: u64, longest: u64| json!({"longest_window_ns": window, "cut_calls": calls, "longest_cut_ns": longest});
    for (file, share, censored) in
        [("a", 1.0, Value::Null), ("b", 0.25, cut(7, 2, 90)), ("c", 0.5, cut(8, 3, 40))]
    {
        write_sample(&project, "trace", file, |result| {
            result["functions"][0]["cpu_coverage"] = share.into();
            result["functions"][0]["censored"] = censored;
        });
    }
    assert!(project.run("merge a b c --format console").stdout.contains("3 traces"));
    assert_succeeds(&project.run("merge a b c --output abc.json"));
    let merged = project.json("abc.json");
    assert_fits_the_schema(&merged);
    assert_eq!(merged["functions"][0]["cpu_coverage"], 0.25);
    assert_eq!(merged["functions"][0]["censored"], cut(8, 5, 90));

    let again = project.run("merge abc.json old.json").json();
    assert_eq!(again["merged_from"], json!(["a", "b", "c", "old.json"]));
    assert_eq!(again["functions"][0]["cpu_coverage"], 0.25);
}

#[test]
fn two_commits_or_two_projects_are_not_merged() {
    let project = with_traces();
    for (file, commit, is_dirty) in
        [("a", "aaa", false), ("b", "aaa", false), ("c", "ccc", false), ("d", "aaa", true)]
    {
        write_sample(&project, "benchmark", file, |result| {
            result["environment"]["git_commit"] = commit.into();
            result["environment"]["git_dirty"] = is_dirty.into();
            result["functions"][0]["file"] = format!("/builds/{file}/bt.py").into();
        });
    }
    assert_succeeds(&project.run("merge a b"));
    assert_refused(&project.run("merge a b c"), &["cannot merge c", "commit aaa", "commit ccc"]);
    assert_refused(&project.run("merge a d"), &["uncommitted changes"]);
    write_sample(&project, "trace", "other.json", |result| {
        result["functions"][0]["file"] = "/other/measured.py".into();
    });
    assert_refused(
        &project.run("merge old.json other.json"),
        &["a different function", "/other/measured.py"],
    );
}

#[test]
fn two_versions_of_a_function_are_not_merged() {
    let project = Project::with(&[]);
    let python = project.python.executable.display();
    for (file, body) in [("a", "sum([1])"), ("b", "sum([1])"), ("c", "max([1])"), ("d", "sum([1] * 9)")] {
        project.write("app.py", format!("def f(): {body}\nf()"));
        assert_succeeds(&project.run(&format!("trace --func app.f --output {file}.json -- {python} app.py")));
        assert_succeeds(
            &project.run(&format!("benchmark app:f {QUICK_BENCHMARK} --output {file}-timed.json")),
        );
    }
    assert_succeeds(&project.run("merge a-timed.json b-timed.json"));
    assert_refused(&project.run("merge a-timed.json c-timed.json"), &["app.f is not the same"]);
    assert_eq!(project.run("merge a.json b.json").json()["functions"][0]["calls"], 2);
    for edited in ["c.json", "d.json"] {
        assert_refused(&project.run(&format!("merge a.json {edited}")), &["app.f is not the same"]);
    }
}

#[test]
fn a_baseline_is_of_this_projects_function() {
    let project = Project::with(&[]);
    let trace = |folder: &str| {
        let python = project.python.executable.display();
        let arguments = format!("trace --func app.f -- {python} -B -c |import app; app.f()|");
        assert_succeeds(&run_in(&project, folder, &arguments));
    };
    let found = |folder: &str, arguments: &str| {
        let result = run_in(&project, folder, arguments).json();
        let file = result["functions"][0]["file"].as_str().unwrap();
        format!("{} of {}", result["kind"].as_str().unwrap(), file.rsplit('/').nth(1).unwrap())
    };
    // The inner project's files lie inside the outer one's folder.
    project.write("outer/app.py", "def f(): pass");
    project.write("outer/inner/app.py", "def f(): pass");
    trace("outer/inner");
    assert_refused(
        &run_in(&project, "outer", "baseline app.f --from trace"),
        &["inner/app.py", "holds no trace"],
    );
    assert_eq!(found("outer", &format!("baseline app.f {QUICK_BENCHMARK} --no-save")), "benchmark of outer");

    trace("outer");
    for command in ["baseline app.f", "report app.f", "baseline app.py:f"] {
        assert_eq!(found("outer", command), "trace of outer");
        assert_eq!(found("outer/inner", command), "trace of inner");
        assert_eq!(found("", command), "trace of outer", "where the name means nothing, the latest counts");
    }

    // These scripts cannot be imported from their project's root, so only their folder identifies them.
    for folder in ["one", "one/nested", "other"] {
        project.write(&format!("{folder}/pyproject.toml"), "");
        project.write(&format!("{folder}/{}_scripts/job.py", folder.replace('/', "_")), "def f(): pass\nf()");
    }
    for name in ["job.f", "__main__.f"] {
        for folder in ["one", "one/nested", "other"] {
            let script = format!("{}_scripts/job.py", folder.replace('/', "_"));
            let arguments =
                format!("trace --func {name} -- {} {script}", project.python.executable.display());
            assert_succeeds(&run_in(&project, folder, &arguments));
        }
        assert_eq!(found("one", &format!("baseline {name}")), "trace of one_scripts");
    }
}

fn has_ended(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn a_killed_benchmark_leaves_no_process_and_the_next_run_removes_its_checkout() {
    let project = Project::with(&[]);
    project.write(
        "job.py",
        "import os, subprocess
def hangs():
    child = subprocess.Popen(['sleep', '120'])
    with open('pids', 'w') as file:
        print(os.getpid(), child.pid, file=file)
    child.wait()
def returns():
    pass",
    );
    for arguments in ["init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm first"]
    {
        assert!(
            Command::new("git")
                .args(arguments.split(' '))
                .current_dir(&project.folder)
                .status()
                .unwrap()
                .success()
        );
    }
    project.write("tmp/perfx-notes/mine.txt", "");
    let start =
        |arguments: &str| Tracer::spawn(project.command(arguments).env("TMPDIR", project.path("tmp")));
    let another_run = || assert_succeeds(&start(&format!("benchmark job:returns {QUICK_BENCHMARK}")).wait());

    let killed = start("benchmark job:hangs --against HEAD");
    wait_until(|| project.read("pids").ends_with('\n'));
    another_run();
    assert_eq!(names_in(&project, "tmp").len(), 2, "a living run keeps its checkout");
    killed.signal(Signal::KILL);
    killed.wait();
    wait_until(|| project.read("pids").split_whitespace().all(has_ended));
    another_run();
    assert_eq!(names_in(&project, "tmp"), ["perfx-notes"]);
}

#[test]
fn a_killed_trace_leaves_no_file() {
    let project = Project::with(&[]);
    let mut workload = Workload::start(&project.python, "service");
    let arguments =
        format!("trace --pid {} --func service.first --calls calls.jsonl --output a.json", workload.pid);
    let tracer = Tracer::armed(&mut project.command(&arguments));
    workload.ask("service.repeat(service.first, 300)");
    tracer.signal(Signal::KILL);
    tracer.wait();
    assert_eq!(names_in(&project, ""), [""; 0]);
}

#[test]
fn a_function_that_is_marked_in_any_way_is_not_called() {
    let project = Project::with(&[]);
    project.write(
        "service/payments.py",
        "def refund():\n    open('refunded', 'w').close()\ndef quote():\n    pass",
    );
    project.write("service/shortcuts.py", "from payments import refund as undo");
    let mark = |name: &str| format!("[tool.perfx.functions.\"{name}\"]\nrepeatable = false\n");
    let plain = mark("payments.refund");
    for (outer, inner, reason) in [
        (mark("payments.*"), None, "not repeatable"),
        (mark("Payments.refund"), None, "not repeatable"),
        (mark("payments.refund()"), None, "not repeatable"),
        (mark("service.payments.refund"), None, "not repeatable"),
        (mark("payments.refnud"), None, "nothing has that name"),
        (mark("payments.py:refund"), None, "not a function's name"),
        (plain.replace("perfx", "PerfX"), None, "[tool.PerfX]"),
        (plain.clone() + &mark("payments:refund").replace("false", "true"), None, "disagree"),
        (plain.clone() + "[broken", None, "line 3"),
        (plain.clone(), Some("[project]\nname = 'service'"), "not repeatable"),
        (plain.clone(), Some("[broken"), "not repeatable"),
        (plain.clone(), Some("[tool.perfx]\ngpu = false"), "not repeatable"),
    ] {
        project.write("pyproject.toml", &outer);
        if let Some(inner) = inner {
            project.write("service/pyproject.toml", inner);
        }
        for name in ["payments.refund", "shortcuts:undo"] {
            assert_refused(
                &run_in(&project, "service", &format!("benchmark {name} {QUICK_BENCHMARK}")),
                &[reason],
            );
        }
    }
    assert!(!project.path("service/refunded").exists());
    assert_succeeds(&run_in(&project, "service", &format!("benchmark payments.quote {QUICK_BENCHMARK}")));
}

#[test]
fn a_broken_pyproject_without_a_perfx_table_costs_only_a_warning() {
    let project = Project::with(&[]);
    let workload = start_service();
    let trace = format!("trace --pid {} --func service.first --duration 1ms --no-save", workload.pid);
    for contents in [&b"[project]\ndependencies = ['perfx'"[..], b"[project]\nauthor = 'Ren\xe9'"] {
        project.write("pyproject.toml", contents);
        let finished = project.run(&trace);
        assert_succeeds(&finished);
        assert_eq!(finished.stderr.matches("pyproject.toml").count(), 1, "{}", finished.stderr);
    }
    project.write("pyproject.toml", "[tool.perfx]\ngpu = fals");
    assert_refused(&project.run(&trace), &["pyproject.toml, line 2"]);
}
