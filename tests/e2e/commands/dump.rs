//! `perfx dump` prints the stack of every thread and asyncio task, and never stops the process.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use perfx_tests::line_reader::TIMEOUT;
use perfx_tests::python::{Python, QUICK_MINOR, WEB_MINORS};
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::assertions::assert_refused;
use crate::support::json::{contains_text, items, place};
use crate::support::processes::{start_in_container, wait_until};
use crate::support::users::{NOBODY, as_user, public_copy};

const NEW_UVLOOP: &str = "__import__('uvloop').new_event_loop";

fn pythons() -> impl Iterator<Item = Python> {
    Python::versions().into_iter().chain([Python::free_threaded()])
}

fn dump(pid: u32) -> Value {
    tracer::run(&format!("dump --pid {pid} --format json")).json()
}

/// Dumps a process until `outline` gives what is `expected`, since its threads need time to reach their
/// places. Returns that process's part of the dump.
fn expect(pid: u32, expected: &Value, outline: impl Fn(&Value) -> Value) -> Value {
    let deadline = Instant::now() + TIMEOUT / 4;
    loop {
        let process = dump(pid)["processes"][0].take();
        let found = outline(&process);
        if found == *expected {
            return process;
        }
        assert!(Instant::now() < deadline, "{found} is not {expected}, in {process}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Finds a thread or a task. Returns null if there is none of this name.
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).iter().find(|entry| entry["name"] == name).unwrap_or(&Value::Null)
}

/// Lists the workload's own functions in a thread's or a task's stack, from the outermost inwards.
fn own_functions(entry: &Value) -> String {
    let is_in_workload = |frame: &&Value| {
        frame["is_own"] == true
            && ["/parked_stacks.py", "/driver.py"].iter().any(|end| contains_text(&frame["file"], end))
    };
    let frames = entry["stack"].as_array().into_iter().flatten().filter(is_in_workload);
    let names = frames.map(|frame| frame["function"].as_str().unwrap().rsplit('.').next().unwrap());
    names.collect::<Vec<_>>().join(" ")
}

/// Maps each name in `expected` to that thread's cause or that task's state, followed by its own functions.
fn outline(list: &Value, expected: &Value) -> Value {
    let describe = |name: &String| {
        let entry = named(list, name);
        let activity = entry["cause"].as_str().or(entry["state"].as_str()).unwrap_or("absent");
        (name.clone(), format!("{activity}: {}", own_functions(entry)))
    };
    expected.as_object().unwrap().keys().map(describe).collect()
}

fn expect_in(pid: u32, list: &str, expected: &Value) -> Value {
    expect(pid, expected, |process| outline(&process[list], expected))
}

fn gil_holders(process: &Value) -> Value {
    let holders = items(&process["threads"]).iter().filter(|thread| thread["holds_gil"] == true);
    holders.map(|thread| thread["name"].clone()).collect()
}

fn line_of(text: &str) -> usize {
    let source = fs::read_to_string(workload::folder().join("parked_stacks.py")).unwrap();
    source.lines().position(|line| line.trim() == text).unwrap() + 1
}

#[test]
fn each_thread_has_its_name_its_stack_and_what_it_waits_for() {
    for python in pythons() {
        let mut workload = Workload::start(&python, "parked_stacks");
        let ids = workload.ask("parked_stacks.start_waiting_threads()");
        let expected = json!({
            "MainThread": "other_io: <module> serve",
            "on_lock": "lock: on_lock",
            "on_socket": "network: on_socket",
            "asleep": "sleep: asleep",
        });
        let process = expect_in(workload.pid, "threads", &expected);
        assert_eq!(process["threads"][0]["id"], workload.pid, "{process}");
        let on_socket = named(&process["threads"], "on_socket");
        assert_eq!(on_socket["id"], ids["on_socket"], "{process}");
        assert_eq!(
            place(items(&on_socket["stack"]).last().unwrap()),
            format!("on_socket parked_stacks.py:{}", line_of("ours.recv(1)"))
        );
        assert_eq!(on_socket["stack"][0]["is_own"], false, "{process}");
        assert_eq!(gil_holders(&dump(workload.pid)["processes"][0]), json!([]), "{}", python.label);

        workload.ask("parked_stacks.start_thread('busy', parked_stacks.computing)");
        expect_in(workload.pid, "threads", &json!({"busy": "compute: computing"}));
        let holders = if python.is_free_threaded() { json!([]) } else { json!(["busy"]) };
        expect(workload.pid, &holders, gil_holders);
    }
}

fn assert_tasks_are_followed(python: &Python, new_loop: &str) {
    let mut workload = Workload::start(python, "parked_stacks");
    let expected = json!({
        "in_chain": "sleep: in_chain middle leaf",
        "on_gather": "tasks: on_gather",
        "on_wait": "tasks: on_wait",
        "on_thread": "thread: on_thread",
        "on_queue": "queue: on_queue",
        "on_stream": "network: on_stream",
    });
    let names: Value = expected.as_object().unwrap().keys().cloned().collect();
    workload.ask(&format!("parked_stacks.start_tasks({names}, {new_loop})"));
    expect_in(workload.pid, "tasks", &expected);

    // The gathered `sleep(0)` has ended, so it is neither awaited nor listed.
    let expected = json!({"awaited": ["leaf", "middle leaf", "leaf"], "worker": "on_lock", "tasks": 11});
    expect(workload.pid, &expected, |process| {
        let tasks = &process["tasks"];
        let awaited = items(&named(tasks, "on_gather")["awaited_tasks"]).iter();
        let awaited = awaited.map(|name| own_functions(named(tasks, name.as_str().unwrap())));
        let mut threads = items(&process["threads"]).iter();
        let worker = threads.find(|thread| thread["id"] == named(tasks, "on_thread")["thread"]);
        json!({"awaited": awaited.collect::<Value>(), "worker": worker.map(own_functions), "tasks": items(tasks).len()})
    });
}

#[test]
fn each_task_has_its_chain_of_awaits_and_what_it_waits_for() {
    for python in pythons() {
        assert_tasks_are_followed(&python, "parked_stacks.asyncio.new_event_loop");
    }
}

#[test]
fn the_tasks_of_uvloop_are_found_too() {
    for minor in WEB_MINORS {
        assert_tasks_are_followed(&Python::conda(minor), NEW_UVLOOP);

        let mut workload = Workload::start(&Python::conda(minor), "parked_stacks");
        workload.ask(&format!("parked_stacks.start_tasks(['on_uvloop_coroutine'], {NEW_UVLOOP})"));
        let expected = json!({"on_uvloop_coroutine": "tasks: on_uvloop_coroutine", "compiled": "future: "});
        expect_in(workload.pid, "tasks", &expected);
    }
}

#[test]
fn a_blocked_loop_shows_the_task_that_runs_and_the_one_that_is_ready() {
    for python in pythons() {
        let mut workload = Workload::start(&python, "parked_stacks");
        workload.ask("parked_stacks.start_blocked_loop()");
        let expected = json!({
            "on_future": "ready: on_future",
            "on_blocking_task": "tasks: on_blocking_task",
            "Task-1": "running: blocks_the_loop asleep",
        });
        let process = expect_in(workload.pid, "tasks", &expected);
        assert_eq!(named(&process["tasks"], "Task-1")["thread"], named(&process["threads"], "loop")["id"]);
    }
}

#[test]
fn a_request_leads_through_middleware_to_the_thread_of_a_sync_endpoint() {
    for minor in WEB_MINORS {
        let mut workload = Workload::start(&Python::conda(minor), "parked_stacks");
        workload.ask("parked_stacks.start_request('/sync')");
        expect(
            workload.pid,
            &json!(["request middleware", "network", "sync_endpoint on_socket"]),
            |process| {
                let request = named(&process["tasks"], "request");
                let inner =
                    named(&process["tasks"], request["awaited_tasks"][0].as_str().unwrap_or_default());
                let worker = items(&process["threads"]).iter().find(|thread| thread["id"] == inner["thread"]);
                json!([
                    own_functions(request),
                    worker.map(|thread| &thread["cause"]),
                    worker.map(own_functions)
                ])
            },
        );
    }
}

#[test]
fn a_stack_has_the_lines_of_django_and_jinja_templates() {
    for minor in WEB_MINORS {
        let mut workload = Workload::start(&Python::conda(minor), "parked_stacks");
        let folder = TempDir::new().unwrap();
        workload.ask(&format!("parked_stacks.start_templates('{}')", folder.path().display()));
        let expected = json!([
            "<template> django.html:2",
            "<template> django.html:3",
            "<template> jinja.html:1002",
            "<template> jinja.html:1003",
        ]);
        expect(workload.pid, &expected, |process| {
            let frames = items(&process["threads"]).iter().flat_map(|thread| items(&thread["stack"]));
            frames
                .filter(|frame| frame["function"] == "<template>" && frame["is_own"] == true)
                .map(place)
                .collect()
        });
    }
}

#[test]
fn the_console_groups_equal_stacks_and_escapes_names() {
    let mut workload = Workload::start(&Python::conda(QUICK_MINOR), "parked_stacks");
    workload.ask("[parked_stacks.start_thread('a\\x1b[2J', parked_stacks.on_lock) for _ in range(40)]");
    workload.ask("parked_stacks.start_tasks(['in_chain'] * 500)");
    expect(workload.pid, &json!([40, 500]), |process| {
        let count = |list: &str, key: &str, value: &str| {
            items(&process[list]).iter().filter(|entry| entry[key] == value).count()
        };
        json!([count("threads", "cause", "lock"), count("tasks", "state", "sleep")])
    });
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("dump.txt");
    let finished = tracer::run(&format!("dump --pid {} --output {}", workload.pid, file.display()));
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(0), ""), "{finished:?}");
    let report = fs::read_to_string(file).unwrap();
    for text in [
        "42 threads, 500 asyncio tasks\n",
        "\n40 threads: lock wait (",
        "\n500 tasks: sleep (",
        "  > on_lock  /",
    ] {
        assert!(report.contains(text), "no {text:?} in {report}");
    }
    assert!(!report.contains('\x1b') && report.lines().count() < 50, "{report}");
}

#[test]
fn a_busy_process_gives_only_stacks_that_it_really_has() {
    for python in pythons() {
        let mut workload = Workload::start(&python, "parked_stacks");
        workload.ask("parked_stacks.start_tasks(['churn', 'in_chain'])");
        expect_in(workload.pid, "tasks", &json!({"in_chain": "sleep: in_chain middle leaf"}));
        // From 3.11, a call of a coroutine function runs a frame that creates the coroutine.
        let possible =
            ["churn", "churn short_task", "in_chain middle leaf", "short_task", "short_task short_step"];
        for _ in 0..20 {
            let process = dump(workload.pid)["processes"][0].take();
            for task in items(&process["tasks"]) {
                assert!(possible.contains(&own_functions(task).as_str()), "{}: {task}", python.label);
            }
            assert_eq!(named(&process["tasks"], "in_chain")["state"], "sleep", "{process}");
        }
    }
}

#[test]
fn the_process_is_never_stopped_or_woken() {
    let mut workload = Workload::start(&Python::conda(QUICK_MINOR), "parked_stacks");
    let thread = workload.ask("parked_stacks.start_thread('asleep', parked_stacks.asleep)");
    expect_in(workload.pid, "threads", &json!({"asleep": "sleep: asleep"}));
    let switches = || {
        let status = fs::read_to_string(format!("/proc/{}/task/{thread}/status", workload.pid)).unwrap();
        status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
    };
    let before = switches();
    dump(workload.pid);
    assert_eq!(switches(), before);
}

#[test]
fn descendants_are_dumped_unless_they_are_excluded() {
    let python = Python::conda(QUICK_MINOR);
    let mut shell = Command::new("sh");
    python.environment(shell.args(["-c", "\"$@\"; true", "sh"]));
    let mut workload = Workload::spawn(
        shell.arg(&python.executable).arg(workload::folder().join("driver.py")).arg("parked_stacks"),
    );
    let child = workload.ask("os.fork() or parked_stacks.asleep()");
    let pids = |arguments: String| -> Value {
        let dump = tracer::run(&format!("dump --format json {arguments}")).json();
        items(&dump["processes"]).iter().map(|process| process["pid"].clone()).collect()
    };
    let process = expect_in(
        child.as_u64().unwrap() as u32,
        "threads",
        &json!({"MainThread": "sleep: <module> serve asleep"}),
    );
    assert_eq!(process["threads"][0]["id"], child);
    assert_eq!(pids(format!("--pid {}", workload.child.id())), json!([workload.pid, child]));
    assert_eq!(pids(format!("--pid {} --no-subprocesses", workload.pid)), json!([workload.pid]));
    let shell_alone = tracer::run(&format!("dump --pid {} --no-subprocesses", workload.child.id()));
    assert_refused(&shell_alone, &["is not running CPython"]);
}

#[test]
fn a_thread_in_a_container_has_the_id_that_the_host_sees() {
    for minor in [10, QUICK_MINOR] {
        let (_workload, pid) = start_in_container("exec \"$0\"", &Python::conda(minor));
        expect(pid, &json!([pid, "other_io"]), |process| {
            json!([process["threads"][0]["id"], process["threads"][0]["cause"]])
        });
    }
}

#[test]
fn the_right_to_read_the_memory_is_all_that_is_needed() {
    let Some(python) = Python::system() else { return };
    let copy = public_copy();
    let workload = Workload::spawn(
        as_user(NOBODY, "", &python.executable).arg(copy.path().join("driver.py")).arg("service"),
    );
    let run_with = |capabilities| {
        let mut command = as_user(NOBODY - 1, capabilities, &copy.path().join("perfx"));
        Tracer::spawn(command.args(["dump", "--format", "json", "--pid", &workload.pid.to_string()])).wait()
    };
    assert_eq!(
        own_functions(&run_with(",+sys_ptrace").json()["processes"][0]["threads"][0]),
        "<module> serve"
    );
    wait_until(|| {
        run_with(",+sys_ptrace,+dac_read_search").json()["processes"][0]["threads"][0]["cause"] == "other_io"
    });
    assert_refused(&run_with(""), &["cannot read the memory", "CAP_SYS_PTRACE"]);
}
