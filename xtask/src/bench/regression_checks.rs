//! Measures how often the checks for regressions are right, and how `benchmark` compares with pyperf.

use std::process::Command;
use std::time::Instant;

use perfx_tests::project::Project;
use perfx_tests::tracer::{Finished, Tracer};

use super::statistics::{Estimate, verdict};
use super::{number, row};
use crate::provision;

const RUNS: usize = 100;
const QUIET: &str = "--timing-only --no-save";

fn python(project: &Project, arguments: &str, rounds: u32) -> Finished {
    let mut command = Command::new(&project.python.executable);
    project
        .enter(&mut command)
        .env("PYTHONPATH", provision::benchmark_tools().expect("pyperf can be installed"));
    Tracer::spawn(command.env("ROUNDS", rounds.to_string()).args(arguments.split(' '))).wait()
}

fn fails(finished: &Finished) -> bool {
    assert!(matches!(finished.code, Some(0 | 1)), "{finished:?}");
    finished.code == Some(1)
}

/// Prints how often a check reports a regression. `raises_alarms` runs the check twice, and returns whether
/// it reported one for identical code, and whether it did for code that does a fifth more work.
fn count(gate: &str, has_target: bool, mut raises_alarms: impl FnMut() -> [bool; 2]) {
    let answers: Vec<[bool; 2]> = (0..RUNS).map(|_| raises_alarms()).collect();
    let [wrong, right] = [0, 1].map(|case| answers.iter().filter(|alarms| alarms[case]).count());
    for (what, found, target, is_met) in [
        ("false alarms on identical code", wrong, "at most 1", wrong <= 1),
        ("20 % slowdowns caught", right, "at least 95", right >= 95),
    ] {
        let (target, judged) = if has_target { (target, verdict(is_met, true)) } else { ("", "") };
        row(&format!("{gate}: {what}"), &format!("{found} of {RUNS}"), target, judged);
    }
}

pub fn rates() {
    let project = Project::with(&["known_slowdown.py"]);
    count("`--vs`", true, || {
        ["twin", "slower"].map(|name| {
            fails(&project.run(&format!("benchmark known_slowdown:{name} --vs known_slowdown:usual {QUIET}")))
        })
    });

    // Each trial compares a slower run and an unchanged run with the previous trial's unchanged run.
    let measure = |rounds: u32, file: &str| {
        let mut command =
            project.command(&format!("benchmark known_slowdown:changing {QUIET} --output {file}"));
        assert!(!fails(&Tracer::spawn(command.env("ROUNDS", rounds.to_string())).wait()));
    };
    measure(10, "same.json");
    count("`compare` of separate runs", false, || {
        project.write("baseline.json", project.read("same.json"));
        measure(12, "slower.json");
        measure(10, "same.json");
        ["same", "slower"].map(|name| fails(&project.run(&format!("compare baseline.json {name}.json"))))
    });

    // pytest-benchmark gets about as long to measure as perfx takes.
    let pytest = "-m pytest known_slowdown.py -q -p no:cacheprovider --benchmark-max-time=0.3";
    let check = format!("{pytest} --benchmark-compare --benchmark-compare-fail=median:10%");
    assert!(!fails(&python(&project, &format!("{pytest} --benchmark-autosave"), 10)));
    count("pytest-benchmark's `median:10%`", false, || {
        let caught = fails(&python(&project, &check, 12));
        [fails(&python(&project, &format!("{check} --benchmark-autosave"), 10)), caught]
    });
}

pub fn beside_pyperf() {
    let project = Project::with(&["known_slowdown.py"]);
    for (function, rounds) in [("tiny", 1), ("counts", 100), ("counts", 100_000)] {
        let perfx = || {
            let start = Instant::now();
            let mut command =
                project.command(&format!("benchmark known_slowdown:{function} {QUIET} --format json"));
            let result = Tracer::spawn(command.env("ROUNDS", rounds.to_string())).wait().json();
            (number(&result["functions"][0]["metrics"]["wall_ns"]["median"]), start.elapsed().as_secs_f64())
        };
        let pyperf = || {
            let start = Instant::now();
            let _ = std::fs::remove_file(project.path("pyperf.json"));
            let timeit = format!(
                "-m pyperf timeit -q --copy-env -o pyperf.json -s f=__import__('known_slowdown').{function} f()"
            );
            assert!(!fails(&python(&project, &timeit, rounds)));
            let seconds = start.elapsed().as_secs_f64();
            (
                1e9 * number(
                    &python(
                        &project,
                        "-c print(__import__('pyperf').Benchmark.load('pyperf.json').median())",
                        0,
                    )
                    .json(),
                ),
                seconds,
            )
        };
        let mut medians = Vec::new();
        let mut times = Vec::new();
        let mut controls = Vec::new();
        let mut call_ns = 0.0;
        let mut before = perfx();
        for _ in 0..6 {
            let theirs = pyperf();
            let after = perfx();
            medians.push(f64::midpoint(before.0, after.0) / theirs.0);
            times.push(after.1 / theirs.1);
            controls.push(after.0 / before.0);
            (before, call_ns) = (after, theirs.0);
        }
        let [median, time, control] = [medians, times, controls].map(Estimate::of);
        let judged =
            verdict(median.low >= 0.95 && median.high <= 1.05, median.high < 0.95 || median.low > 1.05);
        println!(
            "| median of a function of {:.3} µs, against pyperf's | {median} | {control} | within 5 % | {judged} |",
            call_ns / 1e3
        );
        row(
            "the time that this took, against pyperf's",
            &time.to_string(),
            "at most 0.25",
            time.at_most(0.25),
        );
    }
}
