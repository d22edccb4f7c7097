//! Measures what the Python API costs, beside the PerfX package from PyPI.

use std::process::Command;

use perfx_tests::python::{self, Python};
use perfx_tests::wheel::Installation;
use perfx_tests::workload::{self, Workload};

use super::statistics::{Comparison, compare};
use super::{comparison_row, number};
use crate::{provision, shell};

const ROUNDS: usize = 41;

/// The options of each decorator, how many calls the other package makes in a round, and the target.
const DECORATORS: [(&str, u32, f64); 3] =
    [("cpu=False, memory=False", 2_000, 0.04), ("cpu=True, memory=False", 100, 0.02), ("", 40, 0.05)];

/// perfx makes this many times as many calls, so that a round takes about as long in both packages.
const MORE_CALLS: u32 = 25;

fn start(python: &mut Command) -> Workload {
    python.env("PYTHONDONTWRITEBYTECODE", "1").current_dir("/");
    Workload::spawn(python.arg(workload::folder().join("driver.py")).arg("api_costs"))
}

fn report(measure: &str, comparison: &Comparison, target: f64) {
    comparison_row(measure, comparison, &format!("at most {target}"), comparison.ratio.at_most(target));
}

pub fn costs() {
    let python = Python::conda(python::TOOLS_MINOR);
    let installation = Installation::of_the_wheel(&python);
    let pypi_folder = provision::perfx_from_pypi().expect("the package installs");
    let mut ours = start(&mut Command::new(installation.python()));
    let mut theirs = start(python.command().env("PYTHONPATH", pypi_folder));

    for (options, calls, target) in DECORATORS {
        let comparison = compare(ROUNDS, |is_ours| {
            let calls = if is_ours { calls * MORE_CALLS } else { calls };
            let workload = if is_ours { &mut ours } else { &mut theirs };
            number(&workload.ask(&format!("api_costs.call_ns({calls}, {options})")))
        });
        let their_us = comparison.baseline / 1e3;
        let our_us = their_us * comparison.ratio.median;
        let measure = format!("a call with `performance({options})`, {our_us:.2} µs against {their_us:.1}");
        report(&measure, &comparison, target);
    }

    let (options, calls, _) = DECORATORS[0];
    let least = compare(ROUNDS, |is_least| {
        number(&if is_least {
            ours.ask(&format!("api_costs.least_call_ns({})", calls * MORE_CALLS))
        } else {
            theirs.ask(&format!("api_costs.call_ns({calls}, {options})"))
        })
    });
    comparison_row(
        "for scale, a Python wrapper that only reads the clock and sets a context variable",
        &least,
        "",
        "",
    );

    let allocating = compare(5 * ROUNDS, |is_decorated| {
        number(&ours.ask(&format!("api_costs.allocating_ns({})", u8::from(is_decorated))))
    });
    report("the reported time of a function that allocates much, against its plain time", &allocating, 1.15);

    let import_seconds = |statement: &str| -> f64 {
        let program =
            format!("from time import perf_counter as now; at = now(); {statement}; print(now() - at)");
        let output =
            shell::output(Command::new(installation.python()).args(["-c", &program]).current_dir("/"));
        output.expect("the import works").trim().parse().expect("a number")
    };
    let against_json = |statement| {
        compare(ROUNDS, |is_ours| import_seconds(if is_ours { statement } else { "import json" }))
    };
    report("`import perfx`, against `import json`", &against_json("import perfx"), 3.0);
    let first_use = against_json("import perfx; perfx.performance()(tuple)()");
    comparison_row("the same, with a first decorated call", &first_use, "", "");
}
