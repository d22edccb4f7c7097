//! Measures what the watch engine does to the target's speed, and to the durations that it reports.

use perf_event::Builder;
use perf_event::events::Breakpoint;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;

use super::safeguards::{self, GuardedThroughput, Schedule};
use super::statistics::{Estimate, compare, verdict};
use super::{MINORS, comparison_row, number, row, stop, twin_processes};

fn workload(minor: u32) -> Workload {
    Workload::start(&Python::conda(minor), "overhead_timing service ground_truth ways_to_call")
}

pub fn untraced() {
    let attach = |pid| Tracer::guarded(pid, "--func overhead_timing.empty");
    let time = twin_processes::against_bare(13, 45, "overhead_timing.pure_python_ns()", attach, stop);
    comparison_row(
        "untraced pure Python, time against bare",
        &time,
        "at most 1.02",
        time.ratio.at_most(1.02),
    );
}

pub fn traced() {
    for minor in MINORS {
        let mut workload = workload(minor);
        let refcount = workload.ask("id(overhead_timing.empty.__code__)").as_u64().expect("an address");
        let time = compare(90, |treated| {
            let tracer =
                treated.then(|| Tracer::attach(workload.pid, "--func overhead_timing.empty --timing-only"));
            let mut bare = Builder::new(Breakpoint::write(refcount, 4));
            bare.observe_pid(workload.pid.cast_signed()).sample_period(1).enabled(true);
            let _watchpoint = (!treated).then(|| bare.build().expect("a free debug register"));
            let figure = number(&workload.ask("overhead_timing.empty_call_ns(200)"));
            tracer.map(|tracer| tracer.stop().json());
            figure
        });
        let measure =
            format!("timing a call on 3.{minor}, against a bare watchpoint's {:.1} µs", time.baseline / 1e3);
        comparison_row(&measure, &time, "at most 1.2", time.ratio.at_most(1.2));
    }
}

pub fn accuracy() {
    let mut workload = workload(13);
    let ratios = (0..15).map(|_| {
        let tracer = Tracer::attach(workload.pid, "--func ways_to_call.plain");
        let truth = workload.ask("ground_truth.measure(ways_to_call.run_plain, 99, 1)");
        number(&tracer.stop().json()["functions"][0]["metrics"]["wall_ns"]["median"])
            / number(&truth["median_ns"])
    });
    let ratio = Estimate::of(ratios.collect());
    row(
        "median of 1 ms calls, against the function's own clock",
        &ratio.to_string(),
        "at most 1.03",
        ratio.at_most(1.03),
    );
}

pub fn guard_on_a_hot_function() {
    safeguards::guard_on_a_hot_function("watch", Schedule { rounds: 36, seconds: 3 });
}

pub fn guard_on_copies() {
    GuardedThroughput::measure(&mut workload(13), 21, "--func service.copies", "service.run_copies(3)")
        .print("default guard, throughput of copies and 64 KB socket transfers");
}

pub fn guard_on_many_workers() {
    safeguards::guard_on_many_workers("watch", Schedule { rounds: 30, seconds: 3 });
}

pub fn slow_tail() {
    let mut workload = workload(13);
    let tracer = Tracer::guarded(workload.pid, "--func service.hot");
    workload.ask("service.run_hot(10, slow_every=2000)");
    let result = tracer.stop().json();
    let function = &result["functions"][0];
    let histogram = |key: &str| {
        function["metrics"]["wall_ns"]["histogram"][key].as_array().expect("calls").iter().map(number)
    };
    let slow: f64 = histogram("values")
        .zip(histogram("counts"))
        .filter(|(wall, _)| *wall >= 19e6)
        .map(|(_, count)| count)
        .sum();
    let found = format!(
        "{slow} in {} calls, at {:.0} % coverage",
        function["calls"],
        100.0 * number(&function["coverage"])
    );
    let shows = slow > 0.0 && function["censored"].is_object();
    row(
        "default guard, 20 ms calls seen when 1 in 2000 is planted",
        &found,
        "some, marked censored",
        verdict(shows, !shows),
    );
}

pub fn after_a_kill() {
    safeguards::after_a_kill("watch");
}

pub fn after_a_stop() {
    safeguards::after_a_stop("watch");
}
