use super::*;
use crate::analysis::fixtures::breakdown;
use crate::model::blocker::{Blocker, Holder};
use crate::model::breakdown::Cause::{self, Compute, EventLoop, Gil, Lock, Network, Runqueue, Sleep};
use crate::model::breakdown::{Breakdown, Entry, Place, Site};
use crate::model::{Distribution, Histogram};

const MS: u64 = 1_000_000;

fn subject(group: &str) -> Subject<'_> {
    Subject { function: "handler", unit_of_work: Some("request"), group: Some(group), is_estimate: false }
}

/// Makes a route from its usual calls and its slow ones. Each has a count, and one call's milliseconds by cause
/// and line.
fn route<'a>(
    key: &'a str,
    usual: (u64, &[(Cause, u32, u64)]),
    slow: (u64, &[(Cause, u32, u64)]),
) -> Calls<'a> {
    let total = |(calls, entries): (u64, &[(Cause, u32, u64)])| -> Vec<_> {
        entries.iter().map(|&(cause, line, time)| (cause, line, time * calls)).collect()
    };
    let length_ns = |entries: &[(Cause, u32, u64)]| entries.iter().map(|entry| entry.2 * MS).sum::<u64>();
    let all = breakdown(usual.0 + slow.0, &[total(usual), total(slow)].concat());
    let median = length_ns(usual.1);
    let wall = Distribution {
        count: all.calls,
        total: all.wall_ns,
        min: median,
        max: length_ns(slow.1),
        mean: 0.0,
        median,
        p90: median,
        p95: median,
        p99: median,
        stddev: 0.0,
        resolution: None,
        multiplexed: None,
        running_share: None,
        histogram: Histogram { values: vec![median, length_ns(slow.1)], counts: vec![usual.0, slow.0] },
    };
    let slow = if slow.0 == 0 { Breakdown::default() } else { breakdown(slow.0, &total(slow)) };
    Calls {
        subject: subject(key),
        wall,
        others_median_ns: Some(2 * MS),
        all,
        slow,
        typical: breakdown(usual.0, &total(usual)),
        slow_warm_up_calls: 0,
        is_sampled: false,
    }
}

fn summaries(evidence: &Evidence) -> Vec<String> {
    find(evidence).into_iter().map(|finding| finding.summary).collect()
}

fn of_routes(calls: Vec<Calls>) -> Vec<String> {
    summaries(&Evidence { calls, ..Evidence::default() })
}

const FAST: (u64, &[(Cause, u32, u64)]) = (980, &[(Compute, 1, 1), (Network, 2, 1)]);
const NONE: (u64, &[(Cause, u32, u64)]) = (0, &[]);

#[test]
fn a_tail_a_slow_route_and_a_hot_function_are_named_in_the_order_of_their_time() {
    let found = of_routes(vec![
        route("GET /orders/<id>", FAST, (20, &[(Compute, 1, 1), (Network, 2, 1), (Network, 88, 410)])),
        route("GET /report", (10, &[(Sleep, 5, 45), (Lock, 6, 15)]), NONE),
        route("GET /search", (100, &[(Compute, 7, 12)]), NONE),
    ]);
    assert_eq!(
        found,
        [
            "GET /orders/<id>: the slowest 2.0 % (20 requests) take 410 ms longer, waiting on a socket at app.py:88 in f.",
            "GET /search: a request takes 12.0 ms where others take 2.00 ms, computing at app.py:7 in f.",
            "GET /report: a request takes 60.0 ms where others take 2.00 ms, 75 % of that sleeping at app.py:5 in f.",
        ]
    );
}

#[test]
fn lesser_outliers_do_not_blur_a_tail_and_one_huge_outlier_does_not_hide_it() {
    let threshold_ms = |slow: &[(u64, u64)]| {
        let mut wall = route("GET /a", FAST, NONE).wall;
        let (values, counts) = slow.iter().map(|&(ms, calls)| (ms * MS, calls)).unzip();
        wall.histogram = Histogram { values, counts };
        tail_threshold_ns(&wall) / MS
    };
    assert_eq!(threshold_ms(&[(30, 4), (300, 5)]), 100);
    assert_eq!(threshold_ms(&[(60, 5), (3_000, 1)]), 22);
}

#[test]
fn a_healthy_service_on_a_noisy_machine_is_not_accused() {
    let found = of_routes(vec![
        route("GET /a", FAST, (9, &[(Compute, 1, 3), (Runqueue, 1, 60)])),
        route("GET /b", FAST, (2, &[(Network, 2, 300)])),
        route("GET /c", (50, &[(Network, 3, 25)]), NONE),
        route("GET /d", (50, &[(Compute, 4, 3), (Gil, 4, 50)]), NONE),
    ]);
    assert_eq!(found, [""; 0]);
}

#[test]
fn contention_is_reported_only_if_nothing_else_explains_it() {
    let victim = || route("GET /a", FAST, (20, &[(Compute, 1, 2), (Gil, 1, 200)]));
    assert!(of_routes(vec![victim()])[0].contains("waiting for the GIL"));
    let found = of_routes(vec![victim(), route("GET /b", (5, &[(Compute, 9, 300)]), NONE)]);
    assert!(matches!(&found[..], [only] if only.starts_with("GET /b: ")), "{found:?}");
}

#[test]
fn a_stall_stands_for_the_route_that_causes_it_and_for_those_that_wait() {
    let calls = vec![
        route("GET /block", (4, &[(Sleep, 9, 200)]), NONE),
        route("GET /a", FAST, (20, &[(EventLoop, 3, 150)])),
    ];
    let stalls = vec![Stalls { time: breakdown(4, &[(Sleep, 9, 800)]), longest_ns: 205 * MS }];
    let found = find(&Evidence { calls, stalls, ..Evidence::default() });
    let [only] = &found[..] else { panic!("{found:?}") };
    assert_eq!(
        only.summary,
        "GET /block: the event loop was blocked 4 times, for up to 205 ms, sleeping at app.py:9 in f."
    );
    assert_eq!(only.time_ns, 3_800 * MS);
}

#[test]
fn routes_with_the_same_culprit_are_one_finding() {
    let slow = |key, calls| route(key, (calls, &[(Lock, 4, 200)]), NONE);
    let found = of_routes(vec![slow("GET /a", 5), slow("GET /b", 9)]);
    assert!(
        matches!(&found[..], [only] if only.starts_with("GET /b") && only.ends_with("also slows GET /a.")),
        "{found:?}"
    );
}

#[test]
fn a_call_hangs_only_far_beyond_the_usual_length() {
    let open = |age_ms, usual_ms: u64| OpenCall {
        subject: Subject { group: None, ..subject("") },
        view: None,
        age_ns: age_ms * MS,
        is_older: false,
        usual_ns: Some([usual_ms * MS; 2]),
        time: breakdown(1, &[(Lock, 4, age_ms)]),
        now: breakdown(1, &[(Lock, 4, age_ms)]),
    };
    let open_calls = vec![open(900, 1), open(3_000, 500), open(2_000, 1), open(5_000, 1)];
    assert_eq!(
        summaries(&Evidence { open_calls, ..Evidence::default() }),
        [
            "2 requests are still open, the oldest for 5.00 s where most take 1.00 ms, waiting for a lock at app.py:4 in f."
        ]
    );
}

#[test]
fn a_hung_call_keeps_its_own_view_when_another_route_is_slow_at_its_line() {
    let hung = OpenCall {
        subject: Subject { group: None, ..subject("") },
        view: Some("views.a"),
        age_ns: 8_000 * MS,
        is_older: false,
        usual_ns: None,
        time: breakdown(1, &[(Lock, 4, 8_000)]),
        now: breakdown(1, &[(Lock, 4, 8_000)]),
    };
    let calls = vec![route("GET /b", (5, &[(Lock, 4, 200)]), NONE)];
    let found = summaries(&Evidence { calls, open_calls: vec![hung], ..Evidence::default() });
    assert!(
        matches!(&found[..], [only] if only.starts_with("views.a: ") && only.ends_with("also slows GET /b.")),
        "{found:?}"
    );
}

#[test]
fn time_that_is_spread_over_a_library_is_put_down_to_the_function_where_it_gathers() {
    let place = |function: &str| Place {
        function: function.into(),
        file: "/env/site-packages/orm/query.py".into(),
        line: 7,
    };
    let site = |names: &[&str]| Site {
        place: place(names[names.len() - 1]),
        inside: None,
        is_own: false,
        callers: names[..names.len() - 1].iter().map(|name| place(name)).collect(),
        is_in_template: false,
        is_paging: false,
    };
    let sites = [
        site(&["get", "fetch", "a"]),
        site(&["get", "fetch", "b"]),
        site(&["get", "fetch", "c"]),
        site(&["get", "d"]),
    ];
    let entries: Vec<_> = sites.iter().map(|site| Entry::new(Compute, Some(site), 1.0, 1)).collect();
    let culprit = culprit::Culprit::of(&entries).unwrap();
    assert_eq!(
        culprit.describe(),
        "computing in the library function fetch (orm/query.py:7), most of all in c (33 %)"
    );
}

/// Gives the entries at one line a blocker, and this many round trips in each call.
fn blocked<'a>(mut calls: Calls<'a>, line: u32, blocker: &'a Blocker, round_trips: u64) -> Calls<'a> {
    for time in [&mut calls.all, &mut calls.typical, &mut calls.slow] {
        for entry in time.entries.iter_mut().filter(|entry| entry.site.unwrap().place.line == line) {
            entry.blocker = Some(blocker);
            entry.round_trips = round_trips * time.calls;
        }
    }
    calls
}

#[test]
fn a_peer_is_slow_if_it_has_few_round_trips_and_in_a_loop_if_it_has_many() {
    let database = Blocker::Peer("10.0.0.7:5432".to_owned());
    let found = |round_trips| {
        let calls = route("GET /a", (10, &[(Compute, 1, 30), (Network, 41, 90)]), NONE);
        of_routes(vec![blocked(calls, 41, &database, round_trips)])
    };
    assert_eq!(
        found(9),
        [
            "GET /a: a request takes 120 ms where others take 2.00 ms, 75 % of that waiting for 10.0.0.7:5432 at app.py:41 in f."
        ]
    );
    assert_eq!(
        found(212),
        [
            "GET /a: 212 round trips to 10.0.0.7:5432 in each request, all from app.py:41 in f, take 90.0 ms (75 % of its time)."
        ]
    );
}

#[test]
fn a_short_wait_for_the_gil_is_a_finding_only_if_the_holder_runs_in_the_background() {
    let found = |is_background| {
        let path = vec![Place { function: "index".into(), file: "/srv/search.py".into(), line: 53 }];
        let holder = Blocker::Holder(Holder {
            thread: Some("indexer".to_owned()),
            path,
            is_background,
            ..Holder::default()
        });
        of_routes(vec![blocked(route("GET /a", (50, &[(Compute, 1, 2), (Gil, 4, 30)]), NONE), 4, &holder, 0)])
    };
    assert!(
        found(true)[0]
            .ends_with("GIL at app.py:4 in f, which the thread indexer held at search.py:53 in index.")
    );
    assert_eq!(found(false), [""; 0]);
}
