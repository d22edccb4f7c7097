//! Measures how often `--against` is right about a suite of twenty benchmarks, and how long it takes.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Instant;

use perfx_tests::project::Project;
use perfx_tests::tracer::Tracer;
use serde_json::Value;

use super::statistics::{compare, verdict};
use super::{comparison_row, row};
use crate::provision;

const JOBS: usize = 20;
const IDENTICAL_RUNS: usize = 50;
/// Each run with slowdowns has this many, and four such runs cover every job once.
const SLOW_JOBS: usize = 5;
const SUITE: &str = "test_speed.py";

/// A repository whose only commit has the suite, and the library with its usual amounts of work.
struct Repository {
    project: Project,
    library: String,
}

impl Repository {
    fn new() -> Self {
        let project = Project::with(&["known_library.py", "known_suite.py"]);
        std::fs::rename(project.path("known_suite.py"), project.path(SUITE)).expect("it was copied");
        for arguments in
            ["init -q", "add .", "-c user.name=perfx -c user.email=perfx@example.org commit -qm first"]
        {
            let status = Command::new("git").args(arguments.split(' ')).current_dir(&project.folder).status();
            assert!(status.is_ok_and(|status| status.success()), "git {arguments} has failed");
        }
        Self { library: project.read("known_library.py"), project }
    }

    /// Makes these jobs repeat their step so many times, in place of the usual 50.
    fn slow_down(&self, jobs: &BTreeSet<usize>, repeats: u32) {
        let entries: Vec<String> = jobs.iter().map(|job| format!("{job}: {repeats}")).collect();
        let changed = self.library.replace("REPEATS = {}", &format!("REPEATS = {{{}}}", entries.join(", ")));
        self.project.write("known_library.py", changed);
    }

    /// Compares the working tree with the commit. Returns the jobs with any figure that has regressed.
    fn regressed(&self, options: &str) -> BTreeSet<usize> {
        let finished =
            self.project.run(&format!("benchmark {SUITE} --against HEAD --no-save --format json {options}"));
        assert!(matches!(finished.code, Some(0 | 1)), "{finished:?}");
        let result: Value = serde_json::from_str(&finished.stdout).expect("a result");
        let rows = result["comparisons"].as_array().expect("a list");
        let job = |row: &Value| row["function"].as_str()?.split(['[', ']']).nth(1)?.parse::<usize>().ok();
        assert_eq!(rows.iter().filter_map(job).collect::<BTreeSet<_>>().len(), JOBS, "{result}");
        rows.iter().filter(|row| row["verdict"] == "regressed").filter_map(job).collect()
    }

    /// Plants slowdowns in so many `runs`. Returns how many were caught, and the number of false alarms.
    fn catches(&self, runs: usize, repeats: u32, options: &str) -> (usize, usize) {
        let mut caught = 0;
        let mut false_alarms = 0;
        for run in 0..runs {
            let slow: BTreeSet<usize> = (run % (JOBS / SLOW_JOBS)..JOBS).step_by(JOBS / SLOW_JOBS).collect();
            self.slow_down(&slow, repeats);
            let found = self.regressed(options);
            caught += found.intersection(&slow).count();
            false_alarms += found.difference(&slow).count();
        }
        (caught, false_alarms)
    }

    fn run_pytest_benchmark(&self) {
        let mut command = Command::new(&self.project.python.executable);
        let tools = provision::benchmark_tools().expect("pytest-benchmark can be installed");
        self.project.enter(&mut command).env("PYTHONPATH", tools);
        command.args(["-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", SUITE]);
        assert_eq!(Tracer::spawn(&mut command).wait().code, Some(0));
    }
}

pub fn false_alarms() {
    let repository = Repository::new();
    let alarms = (0..IDENTICAL_RUNS).filter(|_| !repository.regressed("--threshold 5").is_empty()).count();
    row(
        "runs on identical code with any false alarm, at a threshold of 5 %",
        &format!("{alarms} of {IDENTICAL_RUNS}"),
        "at most 1",
        verdict(alarms <= 1, true),
    );
}

pub fn slowdowns() {
    let repository = Repository::new();
    let runs = 8;
    let planted = runs * SLOW_JOBS;
    let (caught, false_alarms) = repository.catches(runs, 55, "--threshold 5");
    row(
        "10 % slowdowns caught by time, at a threshold of 5 %",
        &format!("{caught} of {planted}, with {false_alarms} false alarms"),
        "at least 90 %",
        verdict(caught * 10 >= planted * 9, true),
    );
    let (caught, false_alarms) = repository.catches(runs, 51, "--metric work --threshold 1");
    row(
        "2 % more work caught by `--metric work`, at a threshold of 1 %",
        &format!("{caught} of {planted}, with {false_alarms} false alarms"),
        "all, with no false alarm",
        verdict(caught == planted && false_alarms == 0, true),
    );
}

/// A quarter of the jobs are 10 % slower, so the time includes further rounds and the search for the reasons.
pub fn duration() {
    let repository = Repository::new();
    let slow: BTreeSet<usize> = (0..JOBS).step_by(JOBS / SLOW_JOBS).collect();
    let comparison = compare(6, |is_perfx| {
        let start = Instant::now();
        if is_perfx {
            repository.slow_down(&slow, 55);
            repository.regressed("--threshold 5");
        } else {
            for repeats in [50, 55] {
                repository.slow_down(&slow, repeats);
                repository.run_pytest_benchmark();
            }
        }
        start.elapsed().as_secs_f64()
    });
    let measure = format!(
        "the suite's time, against pytest-benchmark's {:.0} s on both revisions",
        comparison.baseline
    );
    comparison_row(&measure, &comparison, "at most 1.5", comparison.ratio.at_most(1.5));
}
