//! `perfx trace` reports what it should, and ends when it should.

use std::fs;

use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer, perfx};
use perfx_tests::workload::Workload;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::assertions::assert_warns;
use crate::support::builds::one_build_per_watch_rule;
use crate::support::json::{losses, number};
use crate::support::processes::start_service;
use crate::support::schema::{assert_fits_the_schema, read_json};

#[test]
fn results_old_and_new_fit_the_schema() {
    assert_fits_the_schema(&read_json("tests/samples/result-v1.json"));
    let mut workload = start_service();
    let tracer = Tracer::attach(workload.pid, "--func service.fails --func service.hangs");
    workload.ask("service.fail(3), service.hang()");
    let result = tracer.stop().json();
    assert_fits_the_schema(&result);
    assert_eq!(result["environment"]["python"], workload.ask("sys.version.split()[0]"));
    assert_eq!(
        result["functions"][1]["metrics"]["wall_ns"],
        json!({"unavailable": "no call was seen from start to end"})
    );
    assert!(number(&result["overhead"]["cost_per_call_ns"]) > 0.0);
}

#[test]
fn statistics_agree_with_the_calls_file() {
    let mut workload = start_service();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("calls.jsonl");
    let tracer = Tracer::attach(workload.pid, &format!("--func service.nap --calls {}", path.display()));
    workload.ask("[service.nap(index % 20 / 10_000) for index in range(200)]");
    assert!(!path.exists(), "the file appears only when it is whole");
    let function = &tracer.stop().json()["functions"][0];

    let mut calls: Vec<Value> =
        fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let keys = |call: &Value| call.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let sample = fs::read_to_string(paths::root().join("tests/samples/calls-v1.jsonl")).unwrap();
    let released: Value = serde_json::from_str(sample.lines().next().unwrap()).unwrap();
    assert!(keys(&released).iter().all(|key| keys(&calls[0]).contains(key)));
    assert!(calls.iter().all(|call| call["function"] == "service.nap" && call["thread"] == workload.pid));

    calls.sort_by_key(|call| call["wall_ns"].as_u64());
    let wall = &function["metrics"]["wall_ns"];
    let nth = |rank: usize| number(&calls[rank - 1]["wall_ns"]);
    assert_eq!((calls.len(), &wall["count"]), (200, &json!(200)));
    for (key, rank) in [("min", 1), ("median", 100), ("p90", 180), ("p95", 190), ("p99", 198), ("max", 200)] {
        assert!((number(&wall[key]) / nth(rank) - 1.0).abs() < 0.01, "{key}");
    }
    let slowest: Vec<&Value> =
        function["slowest_calls"].as_array().unwrap().iter().map(|call| &call["started_at"]).collect();
    assert_eq!(slowest, calls.iter().rev().take(10).map(|call| &call["started_at"]).collect::<Vec<_>>());
}

#[test]
fn the_console_has_a_table_and_a_histogram() {
    let mut workload = start_service();
    let tracer = Tracer::armed(&mut perfx(&format!("trace --pid {} --func service.nap", workload.pid)));
    workload.ask("[service.nap(seconds) for seconds in [0.001] * 20 + [0.03]]");
    let report = tracer.stop().stdout;
    for text in [
        "21 calls, 0 errors, 0 still open; watch engine",
        "median",
        "\nblocked ",
        "Slowest calls",
        "not subtracted",
    ] {
        assert!(
            report.split_whitespace().collect::<Vec<_>>().join(" ").contains(text.trim()),
            "no {text:?} in {report}"
        );
    }
    let rows =
        report.lines().skip_while(|line| *line != "Latency").skip(1).take_while(|line| !line.is_empty());
    let counts: Vec<u32> = rows.map(|row| row.split_whitespace().nth(5).unwrap().parse().unwrap()).collect();
    assert_eq!((counts.iter().sum::<u32>(), counts.len()), (21, 12));
}

#[test]
fn a_terminal_gets_a_progress_line_while_stdout_is_piped() {
    let mut workload = start_service();
    let mut on_a_terminal = Python::conda(12).command();
    // `pty.spawn` copies the terminal's output to descriptor 1, but the harness listens on descriptor 2.
    on_a_terminal.args(["-c", "import os, pty, sys; os.dup2(2, 1); pty.spawn(sys.argv[1:], lambda fd: os.read(fd, 999).replace(b'\\r', b'\\n'))"]);
    on_a_terminal
        .args(["sh", "-c", "\"$@\" | cat", "sh"])
        .arg(paths::perfx())
        .args(format!("trace --pid {} --func service.first", workload.pid).split(' '));
    let mut tracer = Tracer::armed(&mut on_a_terminal);
    workload.ask("service.repeat(service.first, 7)");
    tracer.wait_for(" s  7 calls, 0 errors  median ");
    drop(workload);
    assert!(tracer.wait().stderr.contains("Slowest calls"));
}

#[test]
fn slow_calls_are_printed_as_they_happen() {
    let mut workload = start_service();
    let mut tracer = Tracer::attach(workload.pid, "--func service.nap --slower-than 200ms");
    workload.ask("service.nap(0), service.nap(0.21)");
    assert!(tracer.wait_for("slow: service.nap").contains(&format!("thread {}", workload.pid)));
    assert_eq!(tracer.stop().stderr.matches("slow: ").count(), 1);
}

#[test]
fn count_totals_all_functions() {
    let mut workload = start_service();
    let tracer = Tracer::attach(workload.pid, "--func service.first --func service.second --count 30");
    workload.ask("service.repeat(service.first, 20), service.repeat(service.second, 100)");
    let result = tracer.wait().json();
    assert_eq!(
        json!([result["functions"][0]["calls"], result["functions"][1]["calls"], result["ended_by"]]),
        json!([20, 10, "count"])
    );
}

#[test]
fn duration_and_signals_end_a_trace_with_a_report() {
    let workload = start_service();
    let result = Tracer::attach(workload.pid, "--func service.first --duration 150ms").wait().json();
    assert_eq!((&result["ended_by"], &result["functions"][0]["coverage"]), (&json!("duration"), &json!(1.0)));
    assert!(number(&result["duration_ns"]) >= 150e6);
    assert_warns(&result, "no call of service.first");
    // If the tests ran under `nohup`, SIGHUP would be ignored, and perfx would inherit that setting. So the
    // default action is restored here.
    // SAFETY: the call takes only numbers.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
    for signal in [Signal::TERM, Signal::HUP] {
        let tracer = Tracer::attach(workload.pid, "--func service.first");
        tracer.signal(signal);
        assert_eq!(tracer.wait().json()["ended_by"], "signal");
    }
}

#[test]
fn the_targets_exit_ends_a_trace_with_a_report() {
    for python in Python::versions() {
        let mut workload = Workload::start(&python, "service");
        let tracer = Tracer::attach(workload.pid, "--func service.nap");
        workload.send("service.repeat(service.nap, 40, 0.001), sys.exit()");
        let result = tracer.wait().json();
        let function = &result["functions"][0];
        let found = json!([
            result["ended_by"],
            function["calls"],
            function["coverage"],
            result["warnings"],
            losses(&result)
        ]);
        let ending = format!("process {} ended during the trace, with exit status 0", workload.pid);
        assert_eq!(found, json!(["target_exit", 40, 1.0, [ending], []]), "{}", python.label);
    }
}

#[test]
fn hung_calls_are_reported_with_their_age() {
    for python in Python::versions() {
        let mut workload = Workload::start(&python, "service");
        let before_the_trace = workload.ask("service.hang()");
        let tracer = Tracer::attach(workload.pid, "--func service.hangs");
        let during_it = workload.ask("service.hang()");
        workload.ask("service.nap(0.05)");
        let result = tracer.stop().json();

        let open = result["functions"][0]["open_calls"].as_array().unwrap();
        let found: Vec<Value> =
            open.iter().map(|call| json!([call["thread"], call["age_is_lower_bound"]])).collect();
        assert_eq!(found, [json!([before_the_trace, true]), json!([during_it, false])], "{}", python.label);
        assert!(
            open.iter()
                .all(|call| (50e6..=number(&result["duration_ns"])).contains(&number(&call["age_ns"])))
        );
    }
}

#[test]
fn a_call_that_began_before_the_trace_gets_no_duration() {
    for python in one_build_per_watch_rule() {
        let mut workload = Workload::start(&python, "service");
        workload.ask("(finish := service.begin_a_call())");
        let tracer = Tracer::attach(workload.pid, "--func service.waits_then_raises");
        workload.ask("finish(), service.begin_a_call()()");
        let result = tracer.stop().json();
        assert_eq!(result["functions"][0]["calls"], 1, "{}", python.label);
        assert_eq!(losses(&result), ["start_not_seen=1"], "{}", python.label);
    }
}

#[test]
fn calls_that_overflow_the_ring_buffer_are_counted() {
    let mut workload = start_service();
    let tracer = Tracer::attach(workload.pid, "--func service.first");
    tracer.while_frozen(|| workload.ask("service.repeat(service.first, 90_000)"));
    let result = tracer.stop().json();
    assert_eq!(
        result["functions"][0]["calls"].as_u64().unwrap()
            + result["lost"]["ring_buffer_full"].as_u64().unwrap(),
        90_000
    );
    assert_warns(&result, "fell behind");
}

#[test]
fn a_closed_stdout_is_no_error() {
    let workload = start_service();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let finished = tracer::perfx(&format!("list --pid {}", workload.pid)).stdout(writer).output().unwrap();
    assert_eq!((finished.status.code(), finished.stderr), (Some(0), Vec::new()));
}
