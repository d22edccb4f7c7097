//! Measures what the hook engine does to the target's speed, and how many calls it can record.

use std::process::Command;
use std::time::Duration;

use perfx_tests::python::{self, Python};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use tempfile::TempDir;

use super::safeguards::{self, Schedule};
use super::statistics::{Estimate, verdict};
use super::{assert_complete, comparison_row, number, row, stop, twin_processes};
use crate::shell;

pub const EXPLAINED: &str = "--func overhead_timing.empty --engine hook";
pub const TIMED: &str = "--func overhead_timing.empty --engine hook --timing-only";

/// The first minor version that has `sys.monitoring`.
const MONITORING_MINOR: u32 = 12;

/// The nanoseconds that each tool adds to a call of an empty function.
struct AddedNs {
    perfx: f64,
    cprofile: f64,
    /// What cProfile adds in a second process, which is the control.
    cprofile_again: f64,
    /// What two callbacks that do nothing add. This is only noise if the version has no `sys.monitoring`.
    floor: f64,
}

pub fn against_cprofile() {
    // A process's speed depends a little on its memory layout, so each figure comes from new processes.
    const SETS_OF_TWINS: usize = 9;
    for python in python::MINORS.map(Python::conda).chain([Python::free_threaded()]) {
        let callback = (python.minor >= MONITORING_MINOR).then(|| build_empty_callback(&python));
        let sets: Vec<_> = (0..SETS_OF_TWINS).map(|_| added_ns(&python, callback.as_ref())).collect();
        let estimate = |figure: fn(&AddedNs) -> f64| Estimate::of(sets.iter().map(figure).collect());
        let version = python.label.trim_start_matches("conda-forge ");

        let perfx_ns = estimate(|added| added.perfx).median;
        let cprofile_ns = estimate(|added| added.cprofile).median;
        let ratio = estimate(|added| added.perfx / added.cprofile);
        let control = estimate(|added| added.cprofile_again / added.cprofile);
        let target = if python.minor >= MONITORING_MINOR { 0.5 } else { 1.0 };
        println!(
            "| timing a call on {version}, {perfx_ns:.0} ns against cProfile's {cprofile_ns:.0} | {ratio} | {control} | at most {target} | {} |",
            ratio.at_most(target)
        );
        if callback.is_some() {
            let floor_ns = estimate(|added| added.floor).median;
            let measure = format!("the same with two native callbacks that do nothing, {floor_ns:.0} ns");
            row(&measure, &estimate(|added| added.floor / added.cprofile).to_string(), "", "");
        }
    }
}

/// Compiles `tests/workloads/empty_callback.c` for `python`, and returns the folder that holds the module.
fn build_empty_callback(python: &Python) -> TempDir {
    let folder = TempDir::new().expect("a temporary folder");
    let headers = python.evaluate("__import__('sysconfig').get_path('include')");
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-shared", "-fPIC", "-I", &headers]);
    compiler.arg(workload::folder().join("empty_callback.c"));
    compiler.arg("-o").arg(folder.path().join("empty_callback.so"));
    shell::run(&mut compiler).expect("the module compiles");
    folder
}

/// Starts one process for each tool and a bare one, and has them take turns on one CPU.
fn added_ns(python: &Python, callback: Option<&TempDir>) -> AddedNs {
    const TURNS: usize = 15;
    // A burst fills less than a fifth of a ring, and perfx has the pause in which to read it.
    const BURST_CALLS: usize = 20_000;
    const PAUSE: Duration = Duration::from_millis(10);

    let mut twins = [(); 5].map(|()| twin_processes::start(python));
    let [_bare, perfx, cprofile, cprofile_again, floor] = &mut twins;
    let tracer = Tracer::attach(perfx.pid, TIMED);
    cprofile.ask("overhead_timing.profile(True)");
    cprofile_again.ask("overhead_timing.profile(True)");
    if let Some(folder) = callback {
        floor.ask(&format!("overhead_timing.monitor_with_empty_callbacks('{}')", folder.path().display()));
    }

    let burst = format!("overhead_timing.burst_ns({BURST_CALLS})");
    let mut turns = Vec::new();
    for turn in 0..TURNS {
        let mut times = [0.0; 5];
        for place in 0..twins.len() {
            let twin = (place + turn) % twins.len();
            times[twin] = number(&twins[twin].ask(&burst));
        }
        turns.push(times);
        std::thread::sleep(PAUSE);
    }
    assert_complete(&tracer.stop().json(), "overhead_timing.empty", (TURNS * BURST_CALLS) as f64);

    let [perfx, cprofile, cprofile_again, floor] = [1, 2, 3, 4]
        .map(|twin| Estimate::of(turns.iter().map(|times| times[twin] - times[0]).collect()).median);
    AddedNs { perfx, cprofile, cprofile_again, floor }
}

pub fn untraced() {
    let works = [
        ("recursive Fibonacci", "overhead_timing.pure_python_ns()"),
        ("call-heavy library code", "overhead_timing.program_ns()"),
    ];
    for (minor, target) in [(9, 1.25), (10, 1.25), (11, 1.25), (12, 1.02), (14, 1.02)] {
        for (name, work) in works {
            let attach = |pid| Tracer::guarded(pid, EXPLAINED);
            let time = twin_processes::against_bare(minor, 21, work, attach, stop);
            let measure = format!("untraced {name} on 3.{minor}, time against bare");
            comparison_row(&measure, &time, &format!("at most {target}"), time.ratio.at_most(target));
        }
    }
}

pub fn guard_on_a_hot_function() {
    safeguards::guard_on_a_hot_function("hook", Schedule { rounds: 15, seconds: 2 });
}

pub fn guard_on_many_workers() {
    safeguards::guard_on_many_workers("hook", Schedule { rounds: 9, seconds: 2 });
}

pub fn after_a_kill() {
    safeguards::after_a_kill("hook");
}

pub fn after_a_stop() {
    safeguards::after_a_stop("hook");
}

/// The outcome of tracing one thread that calls a function at a steady rate.
struct PacedRun {
    /// The rate that the thread achieved, in millions of calls a second.
    millions: f64,
    lost_calls: f64,
}

fn paced_run(millions: f64, seconds: f64) -> PacedRun {
    let mut workload = Workload::start(&Python::conda(13), "overhead_timing");
    let tracer = Tracer::attach(workload.pid, TIMED);
    let rate = millions * 1e6;
    let calls = (rate * seconds).round();
    let achieved = number(&workload.ask(&format!("overhead_timing.paced_calls({calls}, {rate})")));
    let result = tracer.stop().json();
    let lost_calls = calls - number(&result["functions"][0]["calls"]);
    let counted = number(&result["lost"]["ring_buffer_full"]);
    assert!(lost_calls.total_cmp(&counted).is_eq(), "{lost_calls} calls are missing: {}", result["lost"]);
    PacedRun { millions: achieved / 1e6, lost_calls }
}

pub fn sustained_rate() {
    const TARGET_MILLIONS: f64 = 3.0;
    // The pace is a little over the target, because a paced thread can only fall behind.
    let PacedRun { millions, lost_calls } = paced_run(TARGET_MILLIONS * 1.01, 10.0);
    row(
        &format!("calls lost in 10 seconds at {millions:.2} million a second, with `--timing-only`"),
        &lost_calls.to_string(),
        &format!("0 at {TARGET_MILLIONS} million"),
        verdict(lost_calls == 0.0 && millions >= TARGET_MILLIONS, true),
    );

    let mut highest = 0.0_f64;
    let mut first_loss = "no rate lost any".to_owned();
    for pace in [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 12.0] {
        let PacedRun { millions, lost_calls } = paced_run(pace, 3.0);
        if lost_calls > 0.0 {
            first_loss = format!("{millions:.1} lost {lost_calls} calls");
            break;
        }
        highest = highest.max(millions);
    }
    row(
        "the highest paced rate with no loss in 3 seconds, in millions of calls a second",
        &format!("{highest:.1}; {first_loss}"),
        "",
        "",
    );
}
