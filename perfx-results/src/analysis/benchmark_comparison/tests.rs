use super::*;
use crate::analysis::benchmark::{metrics, summary};
use crate::model::benchmark::{Input, Samples};

const THRESHOLDS: Thresholds = Thresholds { runtime: 5.0, memory: 15.0, gpu: 10.0 };

fn rules(design: Design, tests: usize) -> Rules {
    Rules { design, thresholds: THRESHOLDS, tests }
}

/// Makes a benchmark with a process for each of these times, and lets `change` edit its input and its samples.
fn function(times: &[f64], change: impl Fn(&mut Input, &mut Samples)) -> TimedFunction {
    let mut input = Input { cold: Some(false), ..Input::default() };
    let mut samples = Vec::new();
    for &time in times {
        let mut process = Samples {
            wall_ns: vec![time],
            cpu_ns: vec![time],
            reference_ns: vec![1.0],
            ..Samples::default()
        };
        change(&mut input, &mut process);
        samples.push(process);
    }
    TimedFunction {
        kind: "function".to_owned(),
        metrics: metrics(&samples),
        benchmark: Some(summary(input, samples)),
        ..TimedFunction::default()
    }
}

fn steady(time: f64, change: impl Fn(&mut Input, &mut Samples)) -> TimedFunction {
    function(&[time, time * 1.001, time * 0.999], change)
}

fn plain(time: f64) -> TimedFunction {
    steady(time, |_, _| ())
}

fn verdicts(baseline: &TimedFunction, current: &TimedFunction, design: Design) -> String {
    let rows = judge(baseline, current, rules(design, 1));
    rows.iter().map(|row| format!("{} {}", row.metric, row.verdict.name())).collect::<Vec<_>>().join(", ")
}

fn cached(cold: f64, warm: f64) -> TimedFunction {
    steady(cold, |input, process| {
        input.cold = Some(true);
        process.warm_wall_ns = vec![warm];
    })
}

#[test]
fn one_of_many_comparisons_needs_more_evidence_and_gets_more_rounds() {
    let baseline = function(&[100.0; 4], |_, _| ());
    let current = function(&[106.0, 108.0, 110.0, 112.0], |_, _| ());
    let outcome = |tests| {
        let rules = rules(Design::Revisions, tests);
        (judge(&baseline, &current, rules)[0].verdict, is_undecided(&baseline, &current, rules))
    };
    assert_eq!([1, 100].map(outcome), [(Verdict::Regressed, false), (Verdict::Inconclusive, true)]);
}

#[test]
fn a_cached_function_is_judged_cold_and_warm() {
    let of = |baseline, current| verdicts(&baseline, &current, Design::Revisions);
    assert_eq!(of(cached(2e6, 40.0), cached(4e6, 40.0)), "wall_ns regressed, warm_wall_ns unchanged");
    assert_eq!(of(cached(2e6, 40.0), plain(2e6)), "wall_ns unchanged, warm_wall_ns regressed");
    let moved_inside = steady(40.0, |_, process| process.cold_wall_ns = vec![2e6]);
    assert_eq!(of(moved_inside, cached(2e6, 40.0)), "cold_wall_ns unchanged, warm_wall_ns unchanged");
}

#[test]
fn a_baseline_that_timed_less_of_the_work_shows_no_regression() {
    let old = steady(40.0, |input, _| input.cold = None);
    let of = |current| verdicts(&old, &current, Design::SeparateRuns);
    assert_eq!(of(cached(2e6, 40.0)), "warm_wall_ns unchanged");
    assert_eq!(of(steady(900.0, |input, _| input.fresh_args = true)), "wall_ns inconclusive");
    assert_eq!(of(TimedFunction { kind: "iterator".to_owned(), ..plain(900.0) }), "wall_ns inconclusive");
    assert_eq!(of(plain(900.0)), "wall_ns regressed");
}

#[test]
fn a_smaller_input_or_a_lazy_result_is_no_improvement() {
    let sized = |time, size| steady(time, move |input, _| input.size = Some(size));
    let of = |baseline, current| verdicts(&baseline, &current, Design::Revisions);
    assert_eq!(of(sized(300.0, 300), sized(200.0, 100)), "wall_ns inconclusive");
    assert_eq!(of(sized(300.0, 300), sized(600.0, 100)), "wall_ns regressed");
    assert_eq!(of(sized(100.0, 100), sized(300.0, 300)), "wall_ns inconclusive");
    assert_eq!(of(sized(100.0, 100), sized(900.0, 120)), "wall_ns regressed");
    let lazy = steady(1.0, |input, _| input.lazy_type = Some("QuerySet".to_owned()));
    assert_eq!(of(plain(100.0), lazy), "wall_ns inconclusive");
}

#[test]
fn the_cpu_time_of_children_is_judged_between_revisions_only() {
    let parallel = |child_ns| steady(100.0, move |_, process| process.child_cpu_ns = vec![child_ns]);
    let of = |design| verdicts(&parallel(200.0), &parallel(400.0), design);
    assert_eq!(of(Design::Revisions), "wall_ns unchanged, total_cpu_ns regressed");
    assert_eq!(of(Design::Alternatives), "wall_ns unchanged");
}

#[test]
fn native_memory_regresses_unless_it_has_only_moved_into_the_call() {
    let growing = |before: f64, growth: f64| {
        steady(100.0, move |_, process| {
            process.rss_before_bytes = Some(before * 1e6);
            process.peak_rss_growth_bytes = Some(growth * 1e6);
        })
    };
    let of = |current| verdicts(&growing(50.0, 1.0), &current, Design::Revisions);
    assert_eq!(of(growing(50.0, 200.0)), "wall_ns unchanged, peak_rss_growth_bytes regressed");
    assert_eq!(of(growing(20.0, 31.0)), "wall_ns unchanged, peak_rss_growth_bytes unchanged");
    assert_eq!(of(growing(50.0, 2.0)), "wall_ns unchanged");
}

#[test]
fn the_memory_of_a_cold_call_is_not_compared_with_that_of_a_warm_one() {
    let with_peak = |cold, peak| {
        steady(40.0, move |input, process| {
            input.cold = cold;
            process.peak_memory_bytes = Some(peak);
        })
    };
    let of = |baseline| verdicts(&baseline, &with_peak(Some(true), 4e5), Design::SeparateRuns);
    assert_eq!(of(with_peak(None, 0.0)), "wall_ns unchanged");
    assert_eq!(of(with_peak(Some(true), 0.0)), "wall_ns unchanged, peak_memory_bytes regressed");
}
