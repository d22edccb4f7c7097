//! Explains made-up profiles, whose differences are known.

use serde_json::json;

use super::{Calls, Function, Profile, Weight, explain};
use crate::model::comparison::Comparison;
use crate::model::reason::Reason;

const FILE: &str = "/srv/shop.py";

/// Finds a function by its `def`. A name with a dot is of a library, and any other is native.
fn function(profile: &mut Profile, name: &str) -> usize {
    let definition = profile.sources[FILE].iter().position(|line| line.contains(&format!("def {name}(")));
    let (file, name, first_line) = match (definition, name.split_once('.')) {
        (Some(index), _) => (FILE.to_owned(), name, index as u32 + 1),
        (None, Some((module, name))) => (format!("/usr/lib/python3.13/{module}.py"), name, 1),
        (None, None) => (String::new(), name, 0),
    };
    profile.add_function(Function { name: name.to_owned(), file, first_line })
}

/// Adds a stack such as `total:2 rate:5`, which has the outermost frame first.
fn stack(profile: &mut Profile, text: &str) -> Option<usize> {
    text.split_whitespace().fold(None, |parent, frame| {
        let (name, line) = frame.split_once(':').unwrap();
        let function = function(profile, name);
        Some(profile.add_frame(parent, function, line.parse().unwrap()))
    })
}

/// Makes a profile from the samples of each stack, and from the calls that stacks make.
fn profile(source: &str, samples: &[(&str, usize)], calls: &[(&str, &str, u64)]) -> Profile {
    let mut profile = Profile::default();
    profile.sources.insert(FILE.to_owned(), source.lines().map(str::to_owned).collect());
    for &(text, count) in samples {
        let frame = stack(&mut profile, text);
        profile.weights.extend((0..count).map(|turn| Weight { frame, amount: 1.0, turn }));
    }
    let calls = calls.iter().map(|&(caller, name, count)| Calls {
        caller: stack(&mut profile, caller),
        function: function(&mut profile, name),
        count,
    });
    let calls = Some(calls.collect());
    Profile { calls, ..profile }
}

fn row(metric: &str, baseline: f64, current: f64) -> Comparison {
    let row = json!({"function": "shop.total", "metric": metric, "baseline": baseline, "current": current,
        "ratio": current / baseline, "threshold_percent": 5, "verdict": "regressed"});
    serde_json::from_value(row).unwrap()
}

/// Explains a change from 1 ms to `current_ms`.
fn reason(baseline: &Profile, current: &Profile, current_ms: f64) -> Reason {
    explain(&row("wall_ns", 1e6, current_ms * 1e6), baseline, current, Vec::new())
}

fn blamed_lines(reason: &Reason) -> Vec<(u32, &str)> {
    reason.lines.iter().map(|line| (line.line, line.text.as_str())).collect()
}

const SHOP: &str = "def total():\n  load()\n  rate()\n\ndef rate():\n  look_up()\n";

#[test]
fn a_function_that_is_called_more_is_named_with_its_line() {
    let baseline = profile(SHOP, &[("total:2", 900), ("total:3 rate:6", 100)], &[("total:3", "rate", 2)]);
    let current = profile(SHOP, &[("total:2", 900), ("total:3 rate:6", 1100)], &[("total:3", "rate", 22)]);
    let reason = reason(&baseline, &current, 2.0);
    assert_eq!(
        reason.summary,
        "shop.total takes 1.00 ms longer; 100 % of that is in shop.rate (shop.py:6), which is now called 22 \
         times, up from 2"
    );
    assert_eq!(blamed_lines(&reason), [(6, "look_up()")]);
    assert_eq!(reason.calls[0].from.as_deref(), Some("shop.py:3"));
    let frames = reason.frames.iter().map(|frame| (&*frame.function, frame.cost.map(f64::round)));
    assert_eq!(
        frames.collect::<Vec<_>>(),
        [("all", [1e6, 2e6]), ("shop.total", [1e6, 2e6]), ("shop.rate", [1e5, 1.1e6])]
    );
}

#[test]
fn lines_that_only_shift_are_not_blamed() {
    let edited = "import os\n\ndef total():\n  check()\n  load()\n  rate()\n\ndef rate():\n  look_up()\n";
    let baseline = profile(SHOP, &[("total:2", 2000), ("total:3 rate:6", 2000)], &[]);
    let current = profile(edited, &[("total:4", 1000), ("total:5", 2000), ("total:6 rate:9", 2000)], &[]);
    assert_eq!(blamed_lines(&reason(&baseline, &current, 1.25)), [(4, "check()")]);
}

#[test]
fn a_renamed_function_and_an_extracted_line_are_not_blamed() {
    let edited =
        "def total():\n  fetch()\n  tax()\n  check()\n\ndef tax():\n  look_up()\n\ndef fetch():\n  load()\n";
    let baseline = profile(SHOP, &[("total:2", 2000), ("total:3 rate:6", 2000)], &[("total:3", "rate", 2)]);
    let samples = [("total:2 fetch:10", 2000), ("total:3 tax:7", 2000), ("total:4", 1000)];
    let reason = reason(&baseline, &profile(edited, &samples, &[("total:3", "tax", 2)]), 1.25);
    assert_eq!(blamed_lines(&reason), [(4, "check()")]);
    assert_eq!(reason.functions.len(), 1);
    assert!(reason.calls.is_empty());
}

#[test]
fn an_edited_line_keeps_its_cost_in_the_baseline() {
    let baseline = profile(SHOP, &[("total:2", 1000)], &[]);
    let current = profile(&SHOP.replace("load()", "load(2) + 1"), &[("total:2", 1000)], &[]);
    let reason = reason(&baseline, &current, 2.0);
    assert_eq!(blamed_lines(&reason), [(2, "load(2) + 1")]);
    assert_eq!(json!(reason.lines[0].cost), json!([1e6, 2e6]));
}

#[test]
fn the_users_line_answers_for_a_library_and_both_are_named() {
    let side = |samples, calls| {
        let stacks = [("total:2 json.loads:9 json.scan:3", samples), ("total:3", 500)];
        let calls = [("total:2", "json.loads", calls), ("total:2 json.loads:9", "json.scan", 50 * calls)];
        profile(SHOP, &stacks, &calls)
    };
    let reason = reason(&side(500, 1), &side(1500, 3), 2.0);
    assert!(
        reason.summary.ends_with("shop.total (shop.py:2), which now calls json.loads 3 times, up from 1")
    );
    assert_eq!(reason.calls.len(), 1);
}

#[test]
fn sampling_noise_is_never_blamed() {
    let source = format!("def total():\n{}", "  step()\n".repeat(40));
    let stacks: Vec<String> = (2..42).map(|line| format!("total:{line}")).collect();
    let mut random = fastrand::Rng::with_seed(1);
    // Only the first line grows, by a tenth of the whole.
    let mut side = |extra: usize| {
        let mut profile = profile(&source, &[], &[]);
        for turn in 0..4000 {
            let frame = stack(&mut profile, stacks.get(random.usize(..40 + extra)).unwrap_or(&stacks[0]));
            profile.weights.push(Weight { frame, amount: 1.0, turn });
        }
        profile
    };
    for _ in 0..20 {
        assert_eq!(blamed_lines(&reason(&side(0), &side(4), 1.1)), [(2, "step()")]);
    }
}

#[test]
fn samples_that_pile_up_in_one_turn_are_noise() {
    let baseline = profile(SHOP, &[("total:2", 1000), ("total:3", 1000)], &[]);
    let mut current = profile(SHOP, &[("total:2", 1000), ("total:3", 1000)], &[]);
    let frame = stack(&mut current, "total:3");
    current.weights.extend((0..400).map(|_| Weight { frame, amount: 1.0, turn: 0 }));
    let reason = reason(&baseline, &current, 1.01);
    assert!(reason.lines.is_empty() && reason.summary.ends_with("beyond the noise"), "{reason:?}");
}

#[test]
fn counts_are_exact_and_a_saving_is_told_from_the_increase() {
    let baseline = profile(SHOP, &[("total:2", 50), ("total:3 rate:6", 50)], &[]);
    let current = profile(SHOP, &[("total:2", 49), ("total:3 rate:6", 53)], &[]);
    let reason = explain(&row("work", 100.0, 102.0), &baseline, &current, Vec::new());
    assert_eq!(
        reason.summary,
        "shop.total executes 2 more instructions; shop.rate (shop.py:6) adds 3, and other code saves 1"
    );
    assert_eq!(blamed_lines(&reason), [(6, "look_up()"), (2, "load()")]);
}

#[test]
fn without_samples_the_calls_remain() {
    let side = |calls| profile(SHOP, &[], &[("total:2", "sorted", calls)]);
    let reason = reason(&side(1), &side(1200), 2.0);
    assert_eq!(
        reason.summary,
        "shop.total takes 1.00 ms longer; it now calls sorted (from shop.py:2) 1,200 times, up from 1"
    );
    assert!(reason.samples.is_none() && reason.frames.is_empty());
}

#[test]
fn two_different_benchmarks_correspond_and_a_recursion_is_one_frame() {
    let source = "def old():\n  load(1)\n\ndef total():\n  load(2)\n  copy.deep(cart)\n";
    let baseline = profile(source, &[("old:2", 1000)], &[]);
    let recursion = "total:6 copy.deep:2 copy.item:7";
    let samples = [("total:5", 1000), (&*format!("{recursion} copy.deep:3"), 1000)];
    let current = profile(source, &samples, &[("total:6", "copy.deep", 1), (recursion, "copy.deep", 99)]);
    let row = Comparison { against: Some("shop.old".to_owned()), ..row("wall_ns", 1e6, 2e6) };
    let reason = explain(&row, &baseline, &current, Vec::new());
    assert_eq!(blamed_lines(&reason), [(6, "copy.deep(cart)")]);
    assert_eq!(reason.calls[0].calls, [0, 1]);
    let frames: Vec<&str> = reason.frames.iter().map(|frame| &*frame.function).collect();
    assert_eq!(frames, ["all", "shop.total", "copy.deep"]);
}
