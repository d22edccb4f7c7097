//! The overhead guard disarms the probes when they cost too much, and counts the copy penalty as a cost.
//!
//! `cargo xtask bench` measures what the guard saves.

use perfx_tests::skip_for_hardware;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;

use crate::support::assertions::assert_warns;
use crate::support::builds::one_build_per_watch_rule;
use crate::support::json::number;
use crate::support::processes::{start_service, take_registers};
use crate::support::schema::assert_fits_the_schema;

#[test]
fn a_hot_function_is_traced_part_of_the_time() {
    let mut workload = start_service();
    let mut tracer = Tracer::guarded(workload.pid, "--func service.hot --func service.hangs");
    let hung = workload.ask("service.hang()");
    workload.send("service.run_hot(2.5)");
    tracer.wait_for("armed only part of the time");
    let truth = workload.reply();
    let result = tracer.stop().json();

    let function = &result["functions"][0];
    assert!(
        number(&function["coverage"]) < 0.5 && number(&result["overhead"]["gaps"]) >= 2.0,
        "{}",
        result["overhead"]
    );
    assert!((1.0..number(&truth["calls"])).contains(&number(&function["calls"])));
    assert_warns(&result, "censored");
    assert_fits_the_schema(&result);
    let open = &result["functions"][1]["open_calls"][0];
    assert!(open["thread"] == hung && number(&open["age_ns"]) > 2e9, "a hung call is still found: {open}");
}

/// Returns how many calls of `service.hot` can be traced in one window at a budget of 1 %, with a margin.
///
/// That budget allows 10 ms of overhead in one window. If tracing the fast calls between two slow ones costs
/// more, the guard closes each window before it reaches a slow call. The number is measured, because tracing
/// a call costs three times as much on some machines as on others.
fn calls_within_one_burst(workload: &mut Workload) -> u64 {
    let tracer = Tracer::attach(workload.pid, "--func service.hot");
    workload.ask("service.run_hot(0.05)");
    (8e6 / number(&tracer.stop().json()["overhead"]["cost_per_call_ns"])) as u64
}

#[test]
fn gaps_give_no_wrong_duration_and_do_not_hide_the_slow_tail() {
    for python in one_build_per_watch_rule() {
        let mut workload = Workload::start(&python, "service");
        let slow_every = calls_within_one_burst(&mut workload).min(500);
        let tracer = Tracer::guarded(workload.pid, "--func service.hot --max-overhead 1");
        let truth = workload.ask(&format!("service.run_hot(3, slow_every={slow_every})"));
        let result = tracer.stop().json();

        let function = &result["functions"][0];
        assert!(function["censored"].is_object(), "{}", result["overhead"]);
        let longest = number(&function["metrics"]["wall_ns"]["max"]);
        assert!(
            (20e6..=number(&truth["longest_ns"]) * 1.001).contains(&longest),
            "{longest} against {truth}"
        );
    }
}

#[test]
fn the_copy_penalty_is_reported_and_counts_against_the_budget() {
    let mut workload = start_service();
    // The test measures the copy penalty by the workload's own clock. If it relied on perfx's calibration, a
    // calibration that missed the penalty would make the test skip itself.
    let mut copying_time = |is_armed| {
        let mut watchpoints = take_registers(workload.pid, usize::from(is_armed));
        for watchpoint in &mut watchpoints {
            watchpoint.enable().unwrap();
        }
        number(
            &workload
                .ask("min(__import__('timeit').repeat(lambda: bytearray(50_000), number=10, repeat=50))"),
        )
    };
    let is_plain_to_see = copying_time(true) > 5.0 * copying_time(false);
    let mut trace = |arguments: &str, work: &str| {
        let tracer = Tracer::guarded(workload.pid, arguments);
        workload.ask(work);
        tracer.stop().json()
    };
    let copying = trace("--func service.copies --max-overhead off", "service.run_copies(0.5)");
    if number(&copying["overhead"]["copy_penalty"]["factor"]) < 1.5 {
        assert!(!is_plain_to_see, "the calibration has missed the penalty");
        assert!(!copying["warnings"].to_string().contains("copy penalty"));
        return skip_for_hardware("this CPU has no copy penalty");
    }
    assert_warns(&copying, "service.copies is the copy penalty");
    assert_warns(&copying, "hook engine");

    // The traced function never runs, so only the copies can use up the budget.
    let bystander = trace("--func service.first", "service.run_copies(1)");
    assert!(
        bystander["overhead"]["hits"] == 0 && number(&bystander["overhead"]["gaps"]) > 0.0,
        "{}",
        bystander["overhead"]
    );

    // This work avoids system calls, because even reading the thread's clock ends in a memory copy, which the
    // penalty would slow.
    let computing = trace("--func service.repeat", "service.repeat(lambda: sum(range(100_000)), 400)");
    assert!(number(&computing["overhead"]["copy_penalty"]["exposure"]) < 0.03, "{}", computing["overhead"]);
}
