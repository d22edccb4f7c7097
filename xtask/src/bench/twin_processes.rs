//! Compares two identical processes that take turns on one CPU, a few milliseconds at a time. The ratio of
//! their times is free of the machine's drift, which is far larger than the effects to be measured.

use perfx_tests::python::Python;
use perfx_tests::workload::Workload;

use super::number;
use super::statistics::{Comparison, Estimate, compare};

const TURNS: usize = 21;

/// Starts a process that runs on the same CPU as every other twin.
pub fn start(python: &Python) -> Workload {
    let mut twin = Workload::start(python, "overhead_timing");
    twin.ask("os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})");
    twin
}

/// Returns the time of `work` in the first twin, divided by its time in the second.
fn time_ratio([first, second]: &mut [Workload; 2], work: &str) -> f64 {
    let ratios = (0..TURNS).map(|_| number(&first.ask(work)) / number(&second.ask(work)));
    Estimate::of(ratios.collect()).median
}

/// Measures how a treatment, such as attaching perfx, changes the time of `work`. `treat` applies the
/// treatment to the first twin's pid, and the second twin is the reference for the machine's speed. What
/// `treat` returns is kept until the time has been taken, and is then given to `finish`.
pub fn against_bare<T>(
    minor: u32,
    rounds: usize,
    work: &str,
    mut treat: impl FnMut(u32) -> T,
    finish: impl Fn(T),
) -> Comparison {
    let python = Python::conda(minor);
    let mut twins = [start(&python), start(&python)];
    compare(rounds, |treated| {
        let treatment = treated.then(|| treat(twins[0].pid));
        let figure = time_ratio(&mut twins, work);
        treatment.map(&finish);
        figure
    })
}

/// Measures as [`against_bare`] does, for a treatment that might slow a process for good, and so would slow
/// the later baselines too. Each figure compares a new pair of twins before and after the treatment.
pub fn against_itself<T>(
    minor: u32,
    rounds: usize,
    work: &str,
    mut treat: impl FnMut(u32) -> T,
    finish: impl Fn(T),
) -> Comparison {
    let python = Python::conda(minor);
    compare(rounds, |treated| {
        let mut twins = [start(&python), start(&python)];
        let before = time_ratio(&mut twins, work);
        let treatment = treated.then(|| treat(twins[0].pid));
        let after = time_ratio(&mut twins, work);
        treatment.map(&finish);
        after / before
    })
}
