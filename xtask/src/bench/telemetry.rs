//! Measures what telemetry costs on top of timing: for a call, for a wait, for a call into a GPU's driver,
//! and for processes that are not traced. Also measures the cost of `perfx top`.

use std::process::{Command, Stdio};

use perfx_tests::fake_gpu;
use perfx_tests::line_reader::LineReader;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;

use super::statistics::{Comparison, Estimate, compare};
use super::{comparison_row, number, row, stop};
use crate::provision;

/// What some options add to a trace that only times its calls. All figures are in microseconds.
struct AddedTime {
    cost: Estimate,
    /// What noise alone seems to add.
    control: Estimate,
    /// The time of the work under `--timing-only`.
    timing: f64,
}

fn workload() -> Workload {
    Workload::start(&Python::conda(13), "overhead_timing")
}

/// Measures how many microseconds `options` add to the figure of `work`, compared with `--timing-only`.
fn added(rounds: usize, arguments: &str, options: &str, work: &str) -> AddedTime {
    added_to(workload(), rounds, arguments, options, work)
}

fn added_to(mut workload: Workload, rounds: usize, arguments: &str, options: &str, work: &str) -> AddedTime {
    let time = compare(rounds, |treated| {
        let tracer = Tracer::attach(
            workload.pid,
            &format!("{arguments} {}", if treated { options } else { "--timing-only" }),
        );
        let figure = number(&workload.ask(work));
        stop(tracer);
        figure
    });
    let microseconds = |Estimate { median, low, high }| {
        let [median, low, high] = [median, low, high].map(|ratio| (ratio - 1.0) * time.baseline / 1e3);
        Estimate { median, low, high }
    };
    AddedTime {
        cost: microseconds(time.ratio),
        control: microseconds(time.control),
        timing: time.baseline / 1e3,
    }
}

pub fn per_call() {
    for (engine, calls, rounds) in [("hook", 2_000, 21), ("watch", 200, 45)] {
        let arguments = format!("--func overhead_timing.empty --engine {engine}");
        let work = format!("overhead_timing.empty_call_ns({calls})");
        let AddedTime { cost, control, timing } = added(rounds, &arguments, "", &work);
        let measure = format!("µs that telemetry adds to the timing's {timing:.2} for a call, {engine}");
        // The hook engine has no target here, since an explained call takes two traps and a timed one none.
        if engine == "hook" {
            println!("| {measure} | {cost} | {control} | | |");
        } else {
            println!("| {measure} | {cost} | {control} | under 1 | {} |", cost.at_most(1.0));
        }
    }
    let others = [
        (
            "a call, with two software counters",
            "empty",
            "--counters cpu-clock,page-faults",
            "overhead_timing.empty_call_ns(2000)",
        ),
        ("a wait 30 frames inside a call", "waits_inside", "", "overhead_timing.waits_inside(30)"),
        (
            "a round trip over TCP, 30 frames inside a call",
            "waits_inside",
            "",
            "overhead_timing.waits_inside(30, True)",
        ),
    ];
    for (what, function, options, work) in others {
        let AddedTime { cost, control, .. } = added(
            15,
            &format!("--func overhead_timing.{function} --engine hook --no-subprocesses"),
            options,
            work,
        );
        println!("| µs that telemetry adds to {what}, hook | {cost} | {control} | | |");
    }
}

pub fn untraced_processes() {
    let traced = workload();
    let mut other = workload();
    let mut beside_a_trace = |rounds, work: &str| {
        compare(rounds, |treated| {
            let tracer = treated.then(|| Tracer::guarded(traced.pid, "--func overhead_timing.empty"));
            let figure = number(&other.ask(work));
            tracer.into_iter().for_each(stop);
            figure
        })
    };
    let time = beside_a_trace(60, "overhead_timing.switching_ratio()");
    let measure = "an untraced process that does nothing but switch, time against bare";
    comparison_row(measure, &time, "under 1.03", time.ratio.at_most(1.03));
    let computing = beside_a_trace(15, "overhead_timing.wall_per_running_time(0)");
    let floor = compare(60, |treated| {
        number(&other.ask(if treated {
            "overhead_timing.switching_ratio_under_empty_programs()"
        } else {
            "overhead_timing.switching_ratio()"
        }))
    });
    comparison_row("the same, with two programs that do nothing in place of perfx", &floor, "", "");
    comparison_row("an untraced process that computes, time against bare", &computing, "", "");
}

pub fn top() {
    let py_spy = provision::benchmark_tools().expect("py-spy can be installed").join("bin/py-spy");
    let mut workload = workload();
    workload.ask("overhead_timing.grow(10)");
    let pid = workload.pid;
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut sampled = |rounds, work: &str, start: &dyn Fn() -> Box<dyn FnOnce()>| -> Comparison {
        compare(rounds, |treated| {
            let finish = treated.then(start);
            let figure = number(&workload.ask(work));
            if let Some(finish) = finish {
                finish();
            }
            figure
        })
    };
    let perfx = || -> Box<dyn FnOnce()> {
        let tracer = Tracer::top(pid, "--format json");
        Box::new(|| assert!(number(&tracer.stop().json()["cpu"]["samples"]) > 0.0))
    };
    let time = sampled(21, "overhead_timing.wall_per_running_time(30)", &perfx);
    comparison_row(
        "`top` at 99 Hz, the target's time against bare",
        &time,
        "under 1.01",
        time.ratio.at_most(1.01),
    );
    let time = sampled(45, "overhead_timing.median_ns(overhead_timing.program_ns, 15)", &perfx);
    comparison_row("the same, by the speed of library code", &time, "under 1.01", time.ratio.at_most(1.01));
    for mode in ["", " --nonblocking"] {
        let start = || -> Box<dyn FnOnce()> {
            let mut command = Command::new(&py_spy);
            command
                .args(format!("record --rate 99 --idle --format raw --pid {pid}{mode} --output").split(' '));
            let mut child = command
                .arg(folder.path().join("stacks"))
                .stdout(Stdio::piped())
                .spawn()
                .expect("py-spy runs");
            let lines = LineReader::of(child.stdout.take().expect("it is piped"));
            assert!(lines.read().is_some_and(|line| line.contains("Sampling")));
            Box::new(move || {
                let interrupt = rustix::process::Signal::INT;
                rustix::process::kill_process(rustix::process::Pid::from_child(&child), interrupt)
                    .expect("py-spy runs");
                while lines.read().is_some() {}
                child.wait().expect("py-spy ends");
            })
        };
        comparison_row(
            &format!("`py-spy record{mode}` at 99 Hz, the target's time against bare"),
            &sampled(21, "overhead_timing.wall_per_running_time(30)", &start),
            "",
            "",
        );
    }
    row(
        "py-spy's version",
        crate::shell::output(Command::new(&py_spy).arg("--version")).unwrap_or_default().trim(),
        "",
        "",
    );
}

pub fn driver_call() {
    let (_folder, path) = fake_gpu::driver(fake_gpu::CUDA);
    let mut workload = Workload::start(&Python::conda(13), "gpu_calls");
    workload.ask(&format!("gpu_calls.load('{path}')"));
    let AddedTime { cost, control, .. } =
        added_to(workload, 15, "--func gpu_calls.launch --engine hook", "", "gpu_calls.launch_ns(2000)");
    println!("| µs added to a call into a fake GPU driver | {cost} | {control} | | |");
}
