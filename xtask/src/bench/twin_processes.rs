//! Compares two identical processes that take turns on one CPU, a few milliseconds at a time. The ratio of
//! their times is free of the machine's drift, which is far larger than the effects to be measured.

use perfx_tests::python::Python;
use perfx_tests::workload::Workload;

use super::number;
use super::statistics::{Comparison, Estimate, compare};

const TURNS: usize = 21;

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
    let mut twins = [(); 2].map(|()| Workload::start(&Python::conda(minor), "overhead_timing"));
    for twin in &mut twins {
        twin.ask("os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})");
    }
    compare(rounds, |treated| {
        let treatment = treated.then(|| treat(twins[0].pid));
        let ratios = (0..TURNS).map(|_| number(&twins[0].ask(work)) / number(&twins[1].ask(work)));
        let figure = Estimate::of(ratios.collect()).median;
        treatment.map(&finish);
        figure
    })
}
