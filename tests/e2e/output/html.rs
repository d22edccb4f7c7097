//! The HTML report shows the right things in Chromium, and works by keyboard.

#[path = "../../../perfx-results/tests/reports/services.rs"]
mod services;

use serde_json::{Value, json};

use crate::support::json::{contains_text, items};
use crate::support::reports::{
    assert_page_is_self_contained, project_with_samples, read_back, run_successfully, trace_report_contents,
};

const MOST_BYTES: usize = 3_000_000;

fn assert_draws(page: &Value, charts: &[&str]) {
    for chart in charts {
        assert!(page["charts"][chart].as_u64() > Some(0), "{chart}: {}", page["charts"]);
    }
}

#[test]
fn a_million_calls_make_a_small_page_that_works_by_keyboard_in_both_themes() {
    let Some(project) = project_with_samples(&["chromium"]) else { return };
    let options =
        "--func report_contents.deep --func report_contents.tiny --count 1000001 --output million.html";
    trace_report_contents(&project, options, "deep(); many(4_000_000)");
    assert!(project.read("million.html").len() < MOST_BYTES);
    let page = &read_back(&project, "pages('million.html', keyboard=True)")[0];
    assert_page_is_self_contained(page);
    assert!(contains_text(&page["chapters"]["Functions"], "1,000,000"));
    assert!(
        page["frames"][1] == 1200
            && contains_text(&page["chapters"]["Flame graphs"], "narrowest frames are left out")
    );

    let keyboard = &page["keyboard"];
    let is_dark = |theme: &str| {
        keyboard["themes"][theme][0].as_u64() < Some(50) && keyboard["themes"][theme][1].as_u64() > Some(200)
    };
    assert_eq!(["dark", "light", "toggled"].map(is_dark), [true, false, true]);
    assert!(keyboard["button"]["name"] == "theme" && keyboard["button"]["isMarked"] == true);
    let graphs = items(&keyboard["graphs"]);
    assert_eq!(graphs[1], graphs[0].as_u64().unwrap() + 1, "each flame graph is one stop of the Tab key");
    let [down, right, zoomed, unzoomed, up] = items(&keyboard["flame"]) else { panic!("{keyboard}") };
    assert_eq!([down, right, up].map(|frame| frame["level"].as_u64().unwrap()), [5, 5, 4]);
    assert!(
        down["left"].as_f64() < right["left"].as_f64()
            && right["isMarked"] == true
            && right["share"].as_f64() < Some(60.0),
        "{keyboard}"
    );
    assert!(zoomed["share"] == 100 && unzoomed["share"] == right["share"], "{keyboard}");
}

#[test]
fn a_service_opens_with_its_findings_and_leads_to_a_slow_call() {
    let Some(project) = project_with_samples(&["chromium"]) else { return };
    let cases = [
        ("django", services::django_with_a_slow_tail(), "GET /orders/<id>: the slowest 2"),
        ("async", services::async_service_with_a_stall_and_a_hung_call(), "The event loop stalled 40 times"),
        ("healthy", services::healthy_service(), "Nothing stands out: 1,200 requests on 3 routes"),
        ("script", services::script(), "Nothing stands out: the script ran for 2.10 s"),
    ];
    for (name, result, _) in &cases {
        project.write(&format!("{name}.json"), result.to_string());
        run_successfully(&project, &format!("report {name}.json --output {name}.html"));
    }
    let pages = read_back(&project, "pages('django.html', 'async.html', 'healthy.html', 'script.html')");
    for (page, (_, _, opening)) in items(&pages).iter().zip(&cases) {
        assert_page_is_self_contained(page);
        assert!(contains_text(&page["verdict"], opening), "{}", page["verdict"]);
    }

    let seen = read_back(&project, "explore('django.html')");
    assert_eq!(seen["complaints"], json!([]));
    let on_cpu = |step: &str| &seen[step][0];
    let views = ["search views.py:67", "order_detail views.py:41"];
    let chain = "… 14 library frames";
    let last_middleware = "Middleware.__call__ clickjacking.py:134";
    let folded =
        ["all", chain, last_middleware, views[0], "rank catalog.py:23", views[1], "charge billing.py:88"];
    assert_eq!(on_cpu("at first")["frames"], json!(folded));

    assert_eq!(on_cpu("views")["matches"], json!(views));
    assert_eq!(on_cpu("views")["share"], "Matches: 99.5 % of the time");
    assert_eq!(on_cpu("middleware")["matches"], json!([chain, last_middleware]));
    assert_eq!(on_cpu("middleware")["share"], "Matches: 100.0 % of the time", "nested matches count once");
    assert_eq!(on_cpu("nothing")["share"], "No match");

    let frame_counts = |step: &str| [0, 1].map(|graph| items(&seen[step][graph]["frames"]).len());
    assert_eq!(["at first", "chain clicked", "unfolded"].map(frame_counts), [[7, 11], [20, 11], [20, 26]]);

    assert_eq!(items(&seen["slow"]).len(), 2);
    assert_eq!(on_cpu("slow")["frames"], json!(["all", "… 15 library frames", views[1]]));
    assert_eq!(on_cpu("slow")["share"], "No match", "the search applies to the slow calls too");

    let finding = &seen["finding"];
    assert!(finding["title"] == "GET /orders/<id>" && finding["isInView"] == true, "{finding}");
    assert_eq!(finding["cards"][0], "Slowest request: 412 ms, against a typical 2.00 ms");
    assert!(contains_text(&finding["timeline"][3], "network wait at billing.py:88"), "{finding}");
    let row = &seen["row"];
    assert!(
        row["title"] == "GET /search" && row["isInView"] == true && row["cards"][0] == "Slowest calls",
        "{row}"
    );
}

fn gauge(scope: &str, unit: &str, readings: u64) -> Value {
    let series: Vec<Value> = (0..readings).map(|index| json!([index * 1_000_000, 10 + index % 80])).collect();
    json!({"scope": scope, "unit": unit, "window_ns": 166_000_000, "count": readings, "min": 10, "mean": 50, "max": 89, "last": 20, "series": series})
}

#[test]
fn each_kind_of_result_opens_with_its_verdict_and_draws_its_charts() {
    let Some(project) = project_with_samples(&["chromium"]) else { return };
    trace_report_contents(
        &project,
        "--func report_contents.outer --func report_contents.inner --output live.json",
        "[outer(0.06 if i == 9 else 0.008) for i in range(40)]",
    );
    let mut result = project.json("live.json");
    // A result of an earlier perfx has no findings, and opens with its main function's bottleneck.
    result.as_object_mut().unwrap().remove("findings");
    project.write("live.json", result.to_string());
    let metrics = json!({
        "utilization_percent": gauge("device", "percent", 50_000),
        "memory_bytes": gauge("process", "bytes", 3),
        "power_watts": {"unavailable": "it has no sensor"},
    });
    result["devices"] = json!([{"kind": "gpu", "backend": "b", "id": "1", "name": "Card", "properties": {}, "metrics": metrics}]);
    result["lost"]["ring_buffer_full"] = 12_345.into();
    project.write("edited.json", result.to_string());

    let mut one = project.json("trace.json")["functions"][0].take();
    one["metrics"]
        .as_object_mut()
        .unwrap()
        .values_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|metric| drop(metric.remove("histogram")));
    let functions = (0..2_000).map(|index| {
        one["name"] = format!("pkg.function_{index}").into();
        one.clone()
    });
    result["functions"] = functions.collect();
    project.write("thousands.json", result.to_string());

    let kinds = ["edited", "thousands", "benchmark", "complexity", "comparison", "overhead"];
    for kind in kinds {
        run_successfully(&project, &format!("report {kind}.json --output {kind}.html"));
    }
    run_successfully(&project, "merge live.json trace.json --output merged.html");
    let files = kinds.map(|kind| format!("'{kind}.html'")).join(", ");
    let pages = read_back(&project, &format!("pages({files}, 'merged.html')"));
    items(&pages).iter().for_each(assert_page_is_self_contained);
    let [edited, thousands, benchmark, complexity, comparison, overhead, merged] = items(&pages) else {
        panic!()
    };

    for part in [
        "Bottleneck: ",
        "report_contents.outer",
        "Evidence",
        "What to do",
        "of that was sleep at report_contents.py:",
    ] {
        assert!(contains_text(&edited["verdict"], part), "{part}: {}", edited["verdict"]);
    }
    assert_draws(
        edited,
        &["Latency", "Latency over time", "Where the time went", "Card: utilization", "Card: memory"],
    );
    let calls = |tip: &Value| tip.as_str().unwrap().rsplit(' ').nth(1).unwrap().parse::<u64>().unwrap();
    assert_eq!(items(&edited["histogram"]).iter().map(calls).sum::<u64>(), 40);
    assert!(
        contains_text(&edited["warnings"][0], "12,345 (ring buffer full)")
            && items(&edited["frames"]).len() == 2
    );
    let chapters = edited["chapters"].as_object().unwrap();
    for (chapter, part) in [
        ("report_contents.outer", "Slow against typical"),
        ("Call tree", "└ report_contents.inner"),
        ("Devices", "The whole device, whoever uses it; each reading averages 166 ms"),
        ("Devices", "The measured processes"),
        ("Environment", result["environment"]["kernel"].as_str().unwrap()),
    ] {
        assert!(contains_text(&chapters[chapter], part), "{chapter}: {part}");
    }
    let telling: Vec<&String> =
        chapters.keys().filter(|title| contains_text(&chapters[*title], "it has no sensor")).collect();
    assert_eq!(telling, ["Unavailable"]);
    assert!(project.read("edited.html").len() < MOST_BYTES / 10);

    assert!(
        contains_text(&thousands["chapters"]["Functions"], "And 1,700 more")
            && project.read("thousands.html").len() < MOST_BYTES / 4
    );
    for (page, verdict, charts) in [
        (benchmark, "A call takes", &["Latency", "Iterations"][..]),
        (complexity, "The time grows as O(", &["Time", "Peak memory"]),
        (overhead, "Tracing adds", &["Latency"]),
        (merged, "Bottleneck", &["Latency"]),
    ] {
        assert!(contains_text(&page["verdict"], verdict), "{}", page["verdict"]);
        assert_draws(page, charts);
    }
    let name = project.json("comparison.json")["comparisons"][0]["function"].take();
    let drawn = comparison["charts"]
        .as_object()
        .unwrap()
        .keys()
        .any(|title| title.starts_with(&format!("time of {}", name.as_str().unwrap())));
    assert!(drawn && contains_text(&comparison["verdict"], "Verdict: regressed"));
}
