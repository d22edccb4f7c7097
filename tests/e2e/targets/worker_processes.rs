//! perfx follows the target's descendants through fork and exec.

use std::process::Command;

use perfx_tests::launched::Launched;
use perfx_tests::python::{Python, WEB_MINORS};
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};

use crate::support::assertions::{assert_counts, assert_warns};
use crate::support::builds::each_mechanism;
use crate::support::json::{losses, number};
use crate::support::processes::{start_service, wait_until};
use crate::support::schema::assert_fits_the_schema;

const GUNICORN: &str = "gunicorn --log-level error --workers 4 --bind fd://{fd} web_servers:wsgi";
const UVICORN: &str = "uvicorn --log-level error --fd {fd} web_servers:asgi";

/// Checks that every request was counted, in the row of the worker that answered it.
fn assert_all_seen(result: &Value, answered: &Value) {
    let function = &result["functions"][0];
    let rows = function["processes"].as_array().unwrap().iter();
    let found: Value = rows.map(|row| (row["pid"].to_string(), row["calls"].clone())).collect();
    assert_eq!(
        (&found, &function["calls"], losses(result)),
        (answered, &json!(200), vec![]),
        "{}",
        result["warnings"]
    );
    assert_eq!(function["coverage"], 1.0);
    assert_fits_the_schema(result);
}

#[test]
fn web_servers_launched_under_hook() {
    for python in WEB_MINORS.map(Python::conda) {
        for (server, function) in
            [(format!("{GUNICORN} --max-requests 30"), "view"), (UVICORN.to_owned(), "endpoint")]
        {
            let mut launched =
                Launched::start(&python, &format!("--func web_servers.{function}"), "web_servers");
            launched.ask(&format!("web_servers.serve('{server}')"));
            let answered = launched.ask("web_servers.send(200)");
            assert!(
                function == "endpoint" || answered.as_object().unwrap().len() > 4,
                "no worker was replaced"
            );
            launched.ask("web_servers.stop()");
            assert_all_seen(&launched.finish().json(), &answered);
        }
    }
}

#[test]
fn web_servers_attached_by_the_masters_pid() {
    for python in WEB_MINORS.map(Python::conda) {
        for (server, function, workers) in [(GUNICORN, "view", 4), (UVICORN, "endpoint", 1)] {
            let mut client = Workload::start(&python, "web_servers");
            let master = client.ask(&format!("web_servers.serve('{server}')")).as_u64().unwrap() as u32;
            client.ask(&format!("web_servers.wait_for_workers({workers})"));
            for engine in ["watch", "hook"] {
                let tracer =
                    Tracer::attach(master, &format!("--func web_servers.{function} --engine {engine}"));
                let answered = client.ask("web_servers.send(200)");
                assert_all_seen(&tracer.stop().json(), &answered);
            }
        }
    }
}

#[test]
fn under_hook_an_attached_masters_new_workers_are_exact() {
    let mut client = Workload::start(&Python::conda(WEB_MINORS[1]), "web_servers");
    let master =
        client.ask(&format!("web_servers.serve('{GUNICORN} --max-requests 30')")).as_u64().unwrap() as u32;
    // The test waits for the workers with `perfx list`, and sends them no requests. Requests count towards
    // `--max-requests`, so gunicorn could be half-way through replacing a worker when perfx attaches.
    let has_the_view = |worker: &str| {
        tracer::run(&format!("list --pid {worker} web_servers.view")).stdout.starts_with("web_servers.view")
    };
    let workers = || std::fs::read_to_string(format!("/proc/{master}/task/{master}/children")).unwrap();
    wait_until(|| workers().split_whitespace().filter(|worker| has_the_view(worker)).count() == 4);
    let tracer = Tracer::attach(master, "--func web_servers.view --engine hook");
    let answered = client.ask("web_servers.send(200)");
    assert_eq!(tracer.stop().json()["functions"][0]["calls"], 200, "{answered}");
}

#[test]
fn every_kind_of_pool_and_child_in_a_launched_script() {
    for python in [9, 11, 14].map(Python::conda) {
        for (arguments, calls) in
            [("--func pool_script.work", 33), ("--func __main__.* --no-subprocesses", 2)]
        {
            let launched = Launched::spawn(&python, arguments, |command| {
                command.arg(&python.executable).arg(workload::folder().join("pool_script.py"));
            });
            assert_eq!(
                launched.finish().json()["functions"][0]["calls"],
                calls,
                "{arguments} on {}",
                python.label
            );
        }
    }
}

#[test]
fn a_new_workers_unarmed_time_shows_in_the_coverage() {
    for (engine, python) in each_mechanism() {
        let mut workload = Workload::start(&python, "service");
        let mut tracer =
            Tracer::attach(workload.pid, &format!("--func service.nap --slower-than 1ms --engine {engine}"));
        let worker = workload.ask("service.fork_worker(0.002)");
        tracer.wait_for(&format!("thread {worker}"));
        let result = tracer.stop().json();
        let function = &result["functions"][0];
        assert_eq!(function["processes"][0]["pid"], worker);
        assert_eq!(number(&function["coverage"]) < 1.0, engine != "hook", "{engine} on {}", python.label);
        if engine != "hook" {
            assert_warns(&result, "before its probes were armed");
        }
    }
}

#[test]
fn a_worker_that_is_gone_before_it_is_armed_is_not_hidden() {
    let mut workload = start_service();
    let tracer = Tracer::attach(workload.pid, "--func service.first");
    assert_eq!(tracer.while_frozen(|| workload.ask("service.call_in_a_child(9)")), 0);
    assert!(number(&assert_counts(&mut workload, tracer)["functions"][0]["coverage"]) < 1.0);
}

#[test]
fn a_launchers_pid_works() {
    let mut launcher = Command::new("sh");
    launcher
        .args(["-c", "\"$0\" \"$1\" service; true"])
        .arg(Python::conda(12).executable)
        .arg(workload::folder().join("driver.py"));
    let mut workload = Workload::spawn(&mut launcher);
    for engine in ["watch", "hook"] {
        let tracer = Tracer::attach(workload.child.id(), &format!("--func service.first --engine {engine}"));
        assert_eq!(assert_counts(&mut workload, tracer)["functions"][0]["processes"][0]["pid"], workload.pid);
    }
}

#[test]
fn no_subprocesses_opts_out() {
    for engine in ["watch", "hook"] {
        let mut workload = start_service();
        let tracer = Tracer::attach(
            workload.pid,
            &format!("--func service.first --no-subprocesses --engine {engine}"),
        );
        assert_eq!(workload.ask("service.call_in_a_child(9)"), 0);
        assert_eq!(assert_counts(&mut workload, tracer)["functions"][0]["coverage"], 1.0);
    }
}

#[test]
fn the_program_after_an_exec_is_traced_too() {
    for (engine, python) in each_mechanism() {
        let mut workload = Workload::start(&python, "service");
        let tracer = Tracer::attach(workload.pid, &format!("--func service.nap --count 3 --engine {engine}"));
        workload.ask("service.nap(0), service.execute_again()");
        workload.send("service.repeat(service.nap, 100_000, 0.002)");
        let function = &tracer.wait().json()["functions"][0];
        assert_eq!(function["calls"], 3, "{engine}: {function}");
        // Only the hook engine is present from the new program's first call.
        assert_eq!(number(&function["coverage"]) < 1.0, engine != "hook", "{engine}: {function}");
    }
}
