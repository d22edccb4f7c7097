//! The first finding names the fault that is planted in a program with no framework.

use std::path::PathBuf;

use perfx_tests::launched::Launched;
use perfx_tests::python::{Python, QUICK_MINOR};
use perfx_tests::tracer::send;
use perfx_tests::workload::{self, Workload};
use rustix::process::Signal;
use serde_json::Value;

use super::cases::{HOOK, WATCH, run_cases};
use super::faults::Fault::{self, Healthy, HotHelper, HungCall, SlowTail};
use super::faults::{UNTIL_HUNG, View, assert_names_the_fault, print_outline};
use super::service::{attach, stop};

fn script() -> PathBuf {
    workload::folder().join("planted/script.py")
}

/// A script has no routes, so a slow function may be reported under either code for one.
fn assert_found(result: &Value, fault: Fault) {
    let view = if Fault::BLOCKING.contains(&fault) { View::Blocking } else { View::Async };
    assert_names_the_fault(result, fault, view);
    if !fault.slows_a_group() {
        assert_eq!(result["findings"][0]["code"].as_str(), fault.code());
    }
}

#[test]
fn faults_are_named_in_a_running_script() {
    let usual = [(Healthy, WATCH), (SlowTail, WATCH), (HotHelper, HOOK)];
    run_cases("a running script", Fault::ALL, &usual, |fault, engine| {
        let mut command = Python::conda(QUICK_MINOR).command();
        let mut workload = Workload::spawn(command.arg(script()).args([fault.name(), "forever"]));
        let tracer = attach(workload.pid, engine);
        workload.ask("start the batch");
        if fault == HungCall {
            std::thread::sleep(UNTIL_HUNG);
        }
        assert_found(&stop(tracer), fault);
    });
}

#[test]
fn faults_are_named_in_a_launched_script() {
    let usual = [(Healthy, HOOK), (SlowTail, HOOK), (HotHelper, HOOK)];
    run_cases("a launched script", Fault::ALL, &usual, |fault, engine| {
        // Only the hook engine can choose the functions of a command that has yet to start.
        if engine == WATCH {
            return;
        }
        let python = Python::conda(QUICK_MINOR);
        let mut launched = Launched::spawn(&python, "", |command| {
            command.arg(&python.executable).arg(script()).args([fault.name(), "once"]);
        });
        launched.workload.reply();
        if fault == HungCall {
            std::thread::sleep(UNTIL_HUNG);
            send(launched.workload.pid, Signal::TERM);
        }
        let finished = launched.finish();
        let result = finished.stdout.parse().unwrap_or_else(|_| panic!("there is no result: {finished:?}"));
        print_outline(&result);
        assert_found(&result, fault);
    });
}
