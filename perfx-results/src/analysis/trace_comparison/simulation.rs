//! Compares simulated traces, to show what `compare` catches and how often it raises a false alarm.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::analysis::comparison::{RoundTrips, Verdicts, compare};
use crate::analysis::statistics::distribution;
use crate::model::comparison::{Comparison, Thresholds, Verdict};
use crate::model::{Distribution, Environment, Report, Warning};

const MS: f64 = 1e6;

fn lognormal(random: &mut Rng, median: f64, sigma: f64) -> f64 {
    let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    median * (sigma * normal).exp()
}

fn draw(calls: usize, mut one: impl FnMut(usize) -> f64) -> Vec<f64> {
    (0..calls).map(&mut one).collect()
}

pub fn in_whole_nanoseconds(times: &[f64]) -> Distribution {
    distribution(times).unwrap().map(|time| time.round() as u64)
}

/// Makes a function that was seen throughout, with calls of these lengths in this order.
pub fn function(name: &str, times: &[f64]) -> Value {
    let period = |times: &[f64]| {
        let max_ns = times.iter().copied().fold(0.0, f64::max) as u64;
        json!({"start_ns": 0, "length_ns": 1, "calls": times.len(), "errors": 0, "median_ns": 0, "p99_ns": 0, "max_ns": max_ns})
    };
    // A trace's histogram rounds too, which keeps it small.
    let rounded: Vec<f64> = times.iter().map(|time| ((time.ln() * 128.0).round() / 128.0).exp()).collect();
    let none = json!({"unavailable": "not simulated"});
    json!({
        "name": name, "file": "app.py", "line": 1, "kind": "function", "notes": [], "engine": "watch",
        "calls": times.len(), "errors": 0, "recursive_calls": 0, "open_call_count": 0, "open_calls": [],
        "coverage": 1.0, "cpu_coverage": 1.0, "slowest_calls": [], "processes": [],
        "metrics": {
            "wall_ns": in_whole_nanoseconds(&rounded),
            "self_ns": none, "cpu_ns": none, "runqueue_ns": none, "blocked_ns": none, "context_switches": none,
        },
        "over_time": times.chunks(times.len().div_ceil(25)).map(period).collect::<Vec<_>>(),
    })
}

/// Makes a trace of ten seconds of a running process.
pub fn trace(functions: &[Value]) -> Value {
    json!({
        "format": "perfx-result", "version": 1, "kind": "trace", "duration_ns": 10_000_000_000_u64,
        "ended_by": "duration", "environment": Environment::default(), "functions": functions,
        "started_at": "", "target": {"pid": 7}, "tree": [],
        "overhead": {"hits": 0, "cost_per_call_ns": 0, "percent": 0.0, "gaps": 0},
        "lost": {
            "ring_buffer_full": 0, "table_full": 0, "start_not_seen": 0, "end_not_seen": 0, "cut_by_gap": 0,
            "unexpected_state": 0, "unhandled_hits": 0,
        },
    })
}

fn of_calls(times: &[f64]) -> Value {
    trace(&[function("f", times)])
}

pub fn as_a_command(mut trace: Value) -> Value {
    trace["ended_by"] = "target_exit".into();
    trace["target"] = json!({"pid": 7, "command": ["python", "job.py"], "exit_status": 0});
    trace
}

/// Marks the first function as censored: gaps cut `cut_calls` of its calls, and the trace saw the shares
/// `time_seen` of the time and `work_seen` of the work.
pub fn cut(mut trace: Value, cut_calls: u64, time_seen: f64, work_seen: f64) -> Value {
    let function = &mut trace["functions"][0];
    function["censored"] =
        json!({"longest_window_ns": 50_000_000, "cut_calls": cut_calls, "longest_cut_ns": 1});
    function["coverage"] = time_seen.into();
    function["cpu_coverage"] = work_seen.into();
    function["processes"] = json!([{"calls": function["calls"], "errors": 0, "coverage": time_seen, "wall_ns": {"unavailable": ""}}]);
    trace
}

/// Makes a trace of a web view that is called `views` times. Each call spends about 3 ms itself, and makes
/// the number of queries that `queries` returns.
fn requests(
    random: &mut Rng,
    views: usize,
    query_ns: f64,
    mut queries: impl FnMut(&mut Rng) -> usize,
) -> Value {
    let mut query_times = Vec::new();
    let view_times = draw(views, |_| {
        let times = draw(queries(random), |_| lognormal(random, query_ns, 0.3));
        query_times.extend(&times);
        lognormal(random, 3.0 * MS, 0.3) + times.iter().sum::<f64>()
    });
    let node = |name: &str, times: &[f64], children: Value| {
        let wall_ns = times.iter().sum::<f64>() as u64;
        json!({"function": name, "calls": times.len(), "errors": 0, "wall_ns": wall_ns, "self_ns": 0, "children": children})
    };
    let mut trace = trace(&[function("query", &query_times), function("view", &view_times)]);
    trace["tree"] = json!([node("view", &view_times, json!([node("query", &query_times, json!([]))]))]);
    trace
}

pub fn reports(before: &Value, now: &Value) -> [Report; 2] {
    [("before", before), ("now", now)].map(|(id, trace)| {
        let mut trace = trace.clone();
        trace["run_id"] = id.into();
        Report::from_json(&trace, None).unwrap()
    })
}

fn compared(before: &Value, now: &Value) -> Verdicts {
    let [before, now] = reports(before, now);
    compare(&before, &now, |_| Thresholds { runtime: 10.0, memory: 15.0, gpu: 10.0 }, RoundTrips::Advisory)
        .unwrap()
}

fn rows(before: &Value, now: &Value) -> Vec<Comparison> {
    compared(before, now).comparisons
}

/// Describes each row of the first function by its metric and its verdict.
fn verdicts(before: &Value, now: &Value) -> String {
    let rows = rows(before, now);
    let own = rows.iter().filter(|row| row.function == rows[0].function);
    own.map(|row| format!("{} {}", row.metric, row.verdict.name())).collect::<Vec<_>>().join(", ")
}

/// Counts the comparisons, of `pairs` in all, in which a figure other than the median regressed.
fn alarms(pairs: usize, mut pair: impl FnMut(&mut Rng) -> [Value; 2]) -> usize {
    let mut random = Rng::with_seed(13);
    let is_alarm = |row: &Comparison| row.metric != "wall_ns" && row.verdict == Verdict::Regressed;
    (0..pairs)
        .map(|_| pair(&mut random))
        .filter(|[before, now]| rows(before, now).iter().any(is_alarm))
        .count()
}

fn steady(random: &mut Rng, calls: usize, median_ns: f64) -> Value {
    of_calls(&draw(calls, |_| lognormal(random, median_ns, 0.2)))
}

#[test]
fn identical_code_seldom_raises_an_alarm_over_its_tail() {
    type Shape = fn(&mut Rng) -> f64;
    let shapes: [(&str, usize, Shape); 4] = [
        ("narrow", 0, |random| lognormal(random, 10.0 * MS, 0.2)),
        ("wide", 1, |random| lognormal(random, 10.0 * MS, 1.0)),
        ("Pareto", 2, |random| 10.0 * MS / (1.0 - random.f64()).powf(0.8)),
        ("2 % cache misses", 5, |random| {
            let median_ns = if random.f64() < 0.02 { 300.0 * MS } else { 10.0 * MS };
            lognormal(random, median_ns, 0.1)
        }),
    ];
    for (name, most, shape) in shapes {
        let found = alarms(200, |random| {
            [(); 2].map(|()| {
                let calls = random.usize(100..1_000);
                of_calls(&draw(calls, |_| shape(random)))
            })
        });
        println!("{name}: {found} false alarms in 200");
        assert!(found <= most, "{name}: {found}");
    }
}

#[test]
fn identical_code_seldom_raises_an_alarm_over_its_counts_whatever_the_traffic() {
    type Queries = fn(&mut Rng) -> usize;
    let shapes: [(&str, usize, Queries); 3] = [
        ("fixed", 0, |_| 3),
        ("wide", 1, |random| 1 + lognormal(random, 3.0, 1.0) as usize),
        ("rare bursts", 1, |random| if random.f64() < 0.03 { 100 } else { 1 }),
    ];
    for (name, most, queries) in shapes {
        let found = alarms(200, |random| {
            [(); 2].map(|()| {
                let views = random.usize(5..150);
                requests(random, views, 0.2 * MS, queries)
            })
        });
        println!("{name}: {found} false alarms in 200");
        assert!(found <= most, "{name}: {found}");
    }
}

#[test]
fn a_few_calls_that_became_slow_are_caught() {
    let found = alarms(100, |random| {
        [0.0, 0.04].map(|slow_share| {
            of_calls(&draw(500, |_| {
                let extra_ns = if random.f64() < slow_share { 330.0 * MS } else { 0.0 };
                lognormal(random, 65.0 * MS, 0.3) + extra_ns
            }))
        })
    });
    println!("caught {found} of 100");
    assert!(found >= 98, "{found}");
}

#[test]
fn a_tail_is_named_and_blamed_on_the_code_only_if_nothing_else_explains_it() {
    let mut random = Rng::with_seed(1);
    let mut slowed = |calls, median_ns, is_slow: fn(usize) -> bool| {
        of_calls(&draw(calls, |call| {
            if is_slow(call) { 400.0 * MS } else { lognormal(&mut random, median_ns, 0.1) }
        }))
    };
    let usual = slowed(500, 10.0 * MS, |_| false);
    let spread = slowed(500, 10.0 * MS, |call| call % 25 == 0);
    assert_eq!(verdicts(&usual, &spread), "wall_ns unchanged, p99_wall_ns regressed");
    assert_eq!(verdicts(&spread, &usual), "wall_ns unchanged, p99_wall_ns improved");
    let faster_for_most = slowed(500, 4.0 * MS, |call| call % 25 == 0);
    assert_eq!(verdicts(&usual, &faster_for_most), "wall_ns inconclusive, p99_wall_ns regressed");
    let rare = slowed(5_000, 10.0 * MS, |call| call % 200 == 0);
    assert_eq!(
        verdicts(&slowed(5_000, 10.0 * MS, |_| false), &rare),
        "wall_ns unchanged, mean_wall_ns regressed"
    );

    let doubtful = "wall_ns unchanged, p99_wall_ns inconclusive";
    assert_eq!(verdicts(&usual, &slowed(500, 10.0 * MS, |call| (200..220).contains(&call))), doubtful);
    let few = slowed(100, 10.0 * MS, |call| call % 25 == 0);
    assert_eq!(verdicts(&slowed(100, 10.0 * MS, |_| false), &few), doubtful);
    let mut loaded = spread;
    let waits = draw(500, |call| if call % 25 == 0 { 390.0 * MS } else { 0.0 });
    loaded["functions"][0]["metrics"]["runqueue_ns"] = json!(in_whole_nanoseconds(&waits));
    assert_eq!(verdicts(&usual, &loaded), doubtful);
}

#[test]
fn a_query_in_a_loop_is_judged_by_its_calls_and_time_for_each_caller() {
    let random = &mut Rng::with_seed(2);
    let looping = requests(random, 15, 0.09 * MS, |_| 400);
    // The later trace has more traffic, and so more time in all.
    let fixed = requests(random, 600, 0.18 * MS, |_| 8);
    assert_eq!(verdicts(&looping, &fixed), "calls improved, total_wall_ns improved");
    assert_eq!(verdicts(&fixed, &looping), "calls regressed, total_wall_ns regressed");
    let calls = &rows(&looping, &fixed)[0];
    assert_eq!((calls.baseline, calls.current, calls.caller.as_deref()), (400.0, 8.0, Some("view")));

    let few_and_long = requests(random, 600, 2.0 * MS, |_| 8);
    let many_and_short = requests(random, 600, MS, |_| 16);
    assert_eq!(verdicts(&few_and_long, &many_and_short), "total_wall_ns unchanged");
    let slower_and_quieter = requests(random, 20, 0.36 * MS, |_| 8);
    assert_eq!(verdicts(&fixed, &slower_and_quieter), "wall_ns regressed");
}

#[test]
fn without_a_caller_counts_are_compared_only_for_the_same_command_or_against_the_median() {
    let random = &mut Rng::with_seed(3);
    let many = steady(random, 6_000, 0.09 * MS);
    let few = steady(random, 120, 0.18 * MS);
    let [many_in_a_job, few_in_a_job] = [&many, &few].map(|trace| as_a_command(trace.clone()));
    assert_eq!(verdicts(&many_in_a_job, &few_in_a_job), "calls improved, total_wall_ns improved");
    assert_eq!(verdicts(&few_in_a_job, &many_in_a_job), "calls regressed, total_wall_ns regressed");

    assert_eq!(verdicts(&many, &few), "wall_ns inconclusive, calls improved, total_wall_ns improved");
    assert_eq!(verdicts(&few, &many), "wall_ns inconclusive");
    assert_eq!(verdicts(&many, &steady(random, 120, 0.09 * MS)), "wall_ns unchanged");
    assert_eq!(verdicts(&many, &steady(random, 2_000, 0.18 * MS)), "wall_ns regressed");
    let mut other_job = few_in_a_job;
    other_job["target"]["command"] = json!(["python", "fixed.py"]);
    other_job["duration_ns"] = 400_000_000.into();
    assert_eq!(verdicts(&many_in_a_job, &other_job), verdicts(&many, &few));
    let mut shorter = few;
    shorter["duration_ns"] = 400_000_000.into();
    assert_eq!(verdicts(&many, &shorter), "wall_ns regressed");
}

#[test]
fn a_change_that_the_probes_could_have_made_has_no_verdict() {
    let random = &mut Rng::with_seed(5);
    let [fast, mut slow] = [7_400.0, 10_300.0].map(|median_ns| steady(random, 2_000, median_ns));
    assert_eq!(verdicts(&fast, &slow), "wall_ns regressed");
    slow["overhead"]["cost_per_call_ns"] = 14_000.into();
    assert_eq!(verdicts(&fast, &slow), "wall_ns inconclusive");
}

#[test]
fn no_verdict_rests_on_what_the_guard_has_cut() {
    let random = &mut Rng::with_seed(4);
    let [fast, slow] = [2.0 * MS, 5.0 * MS].map(|median_ns| steady(random, 2_000, median_ns));
    let even = |trace: &Value| cut(trace.clone(), 5, 0.2, 0.18);
    let without_its_tail = |trace: &Value| cut(trace.clone(), 80, 0.2, 0.18);
    let without_a_burst = |trace: &Value| cut(trace.clone(), 5, 0.91, 0.08);
    for (before, now, expected) in [
        (&slow, &even(&fast), "inconclusive"),
        (&fast, &even(&fast), "inconclusive"),
        (&without_its_tail(&fast), &slow, "inconclusive"),
        (&without_a_burst(&fast), &slow, "inconclusive"),
        (&fast, &without_a_burst(&slow), "inconclusive"),
        (&even(&fast), &even(&slow), "regressed"),
        (&fast, &without_its_tail(&slow), "regressed"),
        (&without_its_tail(&slow), &fast, "improved"),
    ] {
        assert_eq!(verdicts(before, now), format!("wall_ns {expected}"));
    }

    // Fewer calls were counted, which does not mean that fewer were made.
    let partly_seen = as_a_command(cut(steady(random, 100, 2.0 * MS), 1, 0.05, 0.05));
    assert_eq!(verdicts(&as_a_command(fast.clone()), &partly_seen), "wall_ns inconclusive");
    let mut unseen = even(&fast);
    unseen["functions"][0]["metrics"]["wall_ns"] =
        json!({"unavailable": "no call was seen from start to end"});
    assert_eq!(verdicts(&fast, &unseen), "wall_ns inconclusive");
}

#[test]
fn hung_calls_count_in_full_although_a_result_lists_only_the_oldest() {
    let before = steady(&mut Rng::with_seed(13), 1_000, MS);
    let mut now = before.clone();
    now["functions"][0]["open_call_count"] = 500.into();
    now["functions"][0]["open_calls"] =
        json!([{"pid": 7, "thread": null, "age_ns": 1_000_000_000, "age_is_lower_bound": false}]);
    let expected = Warning::MoreOpenCalls { function: "f".to_owned(), baseline: 0.0, current: 1.0 / 3.0 };
    assert!(compared(&before, &now).warnings.contains(&expected.to_string()));
}

/// Makes a trace of an entry point. Each route is its number of calls and its median time.
fn service(random: &mut Rng, routes: &[(usize, f64)], sigma: f64) -> Value {
    let mut all_times = Vec::new();
    let mut groups = Vec::new();
    for (index, &(calls, median_ns)) in routes.iter().enumerate().filter(|(_, route)| route.0 > 0) {
        let times = draw(calls, |_| lognormal(random, median_ns, sigma));
        groups.push(json!({"key": format!("GET /{index}"), "is_estimate": false, "calls": calls, "errors": 0,
            "wall_ns": function("", &times)["metrics"]["wall_ns"], "parts": [], "lines": [], "slowest_calls": []}));
        all_times.extend(times);
    }
    random.shuffle(&mut all_times);
    let mut trace = of_calls(&all_times);
    trace["functions"][0]["groups"] = groups.into();
    trace
}

/// Lists what has regressed or improved, by its group or its function.
fn changes(before: &Value, now: &Value) -> Vec<String> {
    let describe = |row: Comparison| format!("{} {}", row.group.unwrap_or(row.function), row.verdict.name());
    let mut changes: Vec<String> =
        rows(before, now).into_iter().filter(Comparison::has_changed).map(describe).collect();
    changes.dedup();
    changes
}

#[test]
fn many_identical_routes_seldom_raise_an_alarm() {
    let mut random = Rng::with_seed(13);
    let mut alarms = 0;
    for _ in 0..60 {
        let [before, now] = [(); 2].map(|()| {
            let routes: Vec<_> =
                (1..=60).map(|route| (random.usize(20..120), f64::from(route) * MS)).collect();
            service(&mut random, &routes, 0.8)
        });
        alarms += usize::from(rows(&before, &now).iter().any(|row| row.verdict == Verdict::Regressed));
    }
    assert!(alarms <= 2, "{alarms} false alarms in 60");
}

#[test]
fn a_slower_route_is_named_although_the_whole_service_hides_it() {
    let mut random = Rng::with_seed(1);
    let mut routes = vec![(100, 5.0 * MS); 40];
    let before = service(&mut random, &routes, 0.2);
    routes[7].1 *= 1.3;
    assert_eq!(changes(&before, &service(&mut random, &routes, 0.2)), ["GET /7 regressed"]);
}

#[test]
fn a_change_in_the_mix_of_routes_is_no_change_of_the_entry_point() {
    let mut random = Rng::with_seed(1);
    let mut mixed = |light, heavy, factor: f64| {
        service(&mut random, &[(light, factor * 2.0 * MS), (heavy, factor * 50.0 * MS)], 0.2)
    };
    // The mixes move the median, move only the tail, rest on three calls, and gain a route.
    for [old, new] in
        [[(800, 200), (200, 800)], [(990, 10), (850, 150)], [(997, 3), (100, 900)], [(500, 0), (100, 400)]]
    {
        let before = mixed(old.0, old.1, 1.0);
        let now = mixed(new.0, new.1, 1.0);
        assert_eq!([changes(&before, &now), changes(&now, &before)], [[""; 0]; 2], "{old:?} to {new:?}");
        assert!(
            rows(&before, &now).iter().any(|row| row.note.as_ref().is_some_and(|note| note.contains("mix")))
        );
    }
    let all_slower = changes(&mixed(800, 200, 1.0), &mixed(200, 800, 1.5));
    assert_eq!(all_slower, ["f regressed", "GET /0 regressed", "GET /1 regressed"]);
}

#[test]
fn a_group_that_is_small_estimated_or_unnamed_never_changes() {
    let mut random = Rng::with_seed(1);
    let [before, now] = [1.0, 3.0].map(|factor| {
        let mut trace = service(&mut random, &[19, 200, 200].map(|calls| (calls, factor * MS)), 0.1);
        trace["functions"][0]["groups"][1]["is_estimate"] = true.into();
        trace["functions"][0]["groups"][2]["key"] = "(other)".into();
        trace
    });
    assert_eq!([changes(&before, &now), changes(&now, &before)], [["f regressed"], ["f improved"]]);
    let of_groups = rows(&before, &now).into_iter().filter(|row| row.group.is_some());
    assert_eq!(of_groups.map(|row| row.verdict).collect::<Vec<_>>(), [Verdict::Inconclusive; 3]);
}

#[test]
fn a_shift_among_estimated_groups_casts_doubt_on_the_calls_with_no_stack() {
    let mut random = Rng::with_seed(1);
    let mut estimated = |first, second, unknown_ns| {
        let mut trace = service(&mut random, &[(first, 0.3 * MS), (second, MS), (1_500, unknown_ns)], 0.1);
        let groups = trace["functions"][0]["groups"].as_array_mut().unwrap();
        for group in groups.iter_mut() {
            group["is_estimate"] = true.into();
        }
        groups[2]["key"] = "(unknown)".into();
        trace
    };
    assert_eq!(changes(&estimated(200, 100, 0.3 * MS), &estimated(20, 700, MS)), [""; 0]);
}
