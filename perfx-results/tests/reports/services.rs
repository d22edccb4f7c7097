//! Traces that were made with no selector: of web services, and of a launched script.
//!
//! The end-to-end test of the HTML page includes this file too, so it uses nothing but `serde_json`.

use serde_json::{Value, json};

const MS: u64 = 1_000_000;
const PACKAGES: &str = "/srv/venv/lib/python3.12/site-packages";
const DJANGO_ENTRY: &str = "django.core.handlers.wsgi.WSGIHandler.__call__";
const MIDDLEWARE: [&str; 7] = ["security", "sessions", "common", "csrf", "auth", "messages", "clickjacking"];

/// Sets each key of `changes` in the object `target`, and returns that object.
fn with(mut target: Value, changes: &Value) -> Value {
    for (key, value) in changes.as_object().unwrap() {
        target[key] = value.clone();
    }
    target
}

fn own(file: &str, line: u32, function: &str) -> Value {
    json!({"function": function, "file": format!("/srv/shop/{file}"), "line": line})
}

fn library(file: &str, line: u32, function: &str) -> Value {
    json!({"function": function, "file": format!("{PACKAGES}/{file}"), "line": line})
}

fn standard(file: &str, line: u32, function: &str) -> Value {
    json!({"function": function, "file": format!("/usr/lib/python3.12/{file}"), "line": line})
}

/// Summarizes values that are given in rising order, each with its count.
pub fn distribution(buckets: &[(u64, u64)]) -> Value {
    let values: Vec<u64> =
        buckets.iter().flat_map(|&(value, count)| std::iter::repeat_n(value, count as usize)).collect();
    let total: u64 = values.iter().sum();
    let mean = total as f64 / values.len() as f64;
    let variance =
        values.iter().map(|&value| (value as f64 - mean).powi(2)).sum::<f64>() / values.len() as f64;
    let at = |percent: usize| values[(values.len() * percent).div_ceil(100) - 1];
    let (bucket_values, counts): (Vec<u64>, Vec<u64>) = buckets.iter().copied().unzip();
    json!({"count": values.len(), "total": total, "min": values[0], "max": at(100), "mean": mean,
        "median": at(50), "p90": at(90), "p95": at(95), "p99": at(99), "stddev": variance.sqrt(),
        "histogram": {"values": bucket_values, "counts": counts}})
}

/// The buckets of `calls` values around a median.
pub fn around(median_ns: u64, calls: u64) -> Vec<(u64, u64)> {
    let fifth = calls / 5;
    vec![(median_ns * 9 / 10, fifth), (median_ns, calls - 2 * fifth), (median_ns * 12 / 10, fifth)]
}

fn part(cause: &str, time_ns: u64, whole_ns: u64) -> Value {
    let part = json!({"cause": cause, "time_ns": time_ns, "share": time_ns as f64 / whole_ns as f64});
    if cause == "compute" { with(part, &json!({"samples": time_ns / (2 * MS)})) } else { part }
}

/// A group whose time is all at one line, and `percent` of it from one cause.
fn group(key: &str, buckets: &[(u64, u64)], cause: &str, percent: u64, line: &Value) -> Value {
    let wall = distribution(buckets);
    let total_ns = wall["total"].as_u64().unwrap();
    let largest = part(cause, total_ns * percent / 100, total_ns);
    let rest = part("runqueue", total_ns * (100 - percent) / 100, total_ns);
    json!({"key": key, "is_estimate": false, "calls": wall["count"], "errors": 0, "wall_ns": wall,
        "parts": [largest, rest], "lines": [with(largest, line)], "slowest_calls": [], "typical_call": null})
}

fn call(wall_ns: u64, details: &Value) -> Value {
    let call = json!({"started_at": "2026-12-25T12:55:23.434483Z", "pid": 4242, "thread": 4243, "error": false,
        "wall_ns": wall_ns, "self_ns": 20_000});
    with(call, details)
}

fn function(name: &str, file: &str, buckets: &[(u64, u64)], cause: &str, line: &Value) -> Value {
    let wall = distribution(buckets);
    let total_ns = wall["total"].as_u64().unwrap();
    let largest = part(cause, total_ns / 10 * 8, total_ns);
    let lines = json!([with(with(largest.clone(), line), &json!({"inside": []}))]);
    let (hot_lines, waiting_lines) = if cause == "compute" { (lines, json!([])) } else { (json!([]), lines) };
    let untimed = json!({"unavailable": "the calls were only timed"});
    json!({"name": name, "file": file, "line": 1, "kind": "function", "notes": [], "engine": "hook",
        "calls": wall["count"], "errors": 0, "recursive_calls": 0, "open_call_count": 0, "open_calls": [],
        "coverage": 1.0, "cpu_coverage": 1.0, "censored": null,
        "metrics": {"wall_ns": wall, "self_ns": wall, "cpu_ns": untimed, "runqueue_ns": untimed,
            "blocked_ns": untimed, "context_switches": untimed},
        "bottleneck": {"class": if cause == "compute" { "cpu" } else { "io" }, "evidence": [],
            "recommendations": [format!("Look at {}", line["function"].as_str().unwrap())]},
        "explanation": {"calls": wall["count"], "unexplained_calls": 0, "wall_ns": total_ns, "samples": 900,
            "sample_period_ns": 2 * MS, "parts": [largest, part("runqueue", total_ns / 10 * 2, total_ns)],
            "hot_lines": hot_lines, "waiting_lines": waiting_lines, "await_lines": [],
            "slow_vs_typical": {"unavailable": "no call was slow"}},
        "slowest_calls": [call(wall["max"].as_u64().unwrap(), &json!({}))], "processes": []})
}

/// An entry point whose calls are those of its groups.
fn entry_point(name: &str, file: &str, groups: &[Value], cause: &str, line: &Value) -> Value {
    let mut buckets: Vec<(u64, u64)> = Vec::new();
    for histogram in groups.iter().map(|group| &group["wall_ns"]["histogram"]) {
        let numbers = |key: &str| histogram[key].as_array().unwrap().iter().map(|one| one.as_u64().unwrap());
        buckets.extend(numbers("values").zip(numbers("counts")));
    }
    buckets.sort_unstable();
    let function = function(name, &format!("{PACKAGES}/{file}"), &buckets, cause, line);
    with(function, &json!({"unit_of_work": "request", "groups": groups}))
}

fn trace(function: &Value, details: &Value) -> Value {
    let trace = json!({"format": "perfx-result", "version": 1, "kind": "trace",
        "run_id": "d2c0c01f-1577-4dbc-9261-4a4606dcfcd8", "started_at": "2026-12-25T12:55:21.342442Z",
        "duration_ns": 20_000 * MS, "ended_by": "duration",
        "environment": {"perfx": "0.1.0", "python": "3.12.8", "kernel": "6.12.0", "cpu": "AMD EPYC", "cpus": 2,
            "cores": 2},
        "target": {"pid": 4242, "executable": "/usr/bin/python3.12"},
        "findings": [], "functions": [function], "tree": [],
        "overhead": {"hits": 2400, "cost_per_call_ns": 410, "percent": 1.2, "budget_percent": 5.0, "gaps": 0},
        "lost": {"ring_buffer_full": 0, "table_full": 0, "start_not_seen": 0, "end_not_seen": 0, "cut_by_gap": 0,
            "unexpected_state": 0, "unhandled_hits": 0},
        "warnings": []});
    with(trace, details)
}

/// One function in a chain of calls, each inside the one before.
struct Step {
    name: String,
    place: Value,
    /// The time at the step's own lines, in a typical call.
    self_ns: u64,
}

impl Step {
    fn new(name: &str, place: Value, self_ns: u64) -> Self {
        Self { name: name.to_owned(), place, self_ns }
    }

    fn is_own(&self) -> bool {
        self.name.starts_with("shop.")
    }
}

/// The steps from Django's entry point through its middleware.
fn middleware() -> Vec<Step> {
    let mut steps = vec![Step::new(
        DJANGO_ENTRY,
        library("django/core/handlers/wsgi.py", 124, "WSGIHandler.__call__"),
        20_000,
    )];
    for name in MIDDLEWARE {
        let inner = library("django/core/handlers/exception.py", 55, "inner");
        steps.push(Step::new("django.core.handlers.exception.inner", inner, 2_000));
        let place = library(&format!("django/middleware/{name}.py"), 134, "Middleware.__call__");
        steps.push(Step::new(&format!("django.middleware.{name}.Middleware.__call__"), place, 8_000));
    }
    steps
}

/// The steps of a request for an order, down to the read from the payment provider's socket.
fn order_steps() -> Vec<Step> {
    let mut steps = middleware();
    steps.extend([
        Step::new("shop.views.order_detail", own("views.py", 41, "order_detail"), 900_000),
        Step::new("shop.billing.charge", own("billing.py", 88, "charge"), 110_000),
        Step::new("requests.api.post", library("requests/api.py", 115, "post"), 10_000),
        Step::new(
            "requests.sessions.Session.send",
            library("requests/sessions.py", 703, "Session.send"),
            40_000,
        ),
        Step::new(
            "http.client.HTTPResponse.begin",
            standard("http/client.py", 331, "HTTPResponse.begin"),
            50_000,
        ),
        Step::new("socket.SocketIO.readinto", standard("socket.py", 720, "SocketIO.readinto"), 800_000),
    ]);
    steps
}

fn typical_ns(steps: &[Step]) -> u64 {
    steps.iter().map(|step| step.self_ns).sum()
}

/// The tree of `calls` calls through the steps, whose last step took `extra_ns` longer in all than is typical.
fn tree(steps: &[Step], calls: u64, extra_ns: u64) -> Vec<Value> {
    let [step, rest @ ..] = steps else { return Vec::new() };
    let self_ns = calls * step.self_ns + if rest.is_empty() { extra_ns } else { 0 };
    vec![json!({"function": step.name, "is_own": step.is_own(), "calls": calls, "errors": 0,
        "wall_ns": calls * typical_ns(steps) + extra_ns, "self_ns": self_ns,
        "waiting_ns": calls * steps[steps.len() - 1].self_ns + extra_ns, "typical_ns": typical_ns(steps),
        "children": tree(rest, calls, extra_ns)})]
}

fn callees(steps: &[Step], calls: u64, extra_ns: u64, switched_off: u64) -> Value {
    let mut functions: Vec<Value> = Vec::new();
    for index in 1..steps.len() {
        let step = &steps[index];
        if functions.iter().all(|function| function["name"] != step.name) {
            let node = &tree(&steps[index..], calls, extra_ns)[0];
            functions.push(json!({"name": step.name, "file": step.place["file"], "line": 1,
                "is_own": step.is_own(), "calls": calls, "errors": 0, "wall_ns": node["wall_ns"],
                "self_ns": node["self_ns"]}));
        }
    }
    functions.sort_by_key(|function| std::cmp::Reverse(function["self_ns"].as_u64()));
    json!({"functions": functions, "switched_off": switched_off})
}

/// A request for an order, which waited `extra_ns` longer for its socket than is typical.
fn order_call(extra_ns: u64) -> Value {
    let steps = order_steps();
    let wall_ns = typical_ns(&steps) + extra_ns;
    let mut spans = Vec::new();
    let mut start_ns = 0;
    for (depth, step) in steps.iter().enumerate() {
        spans.push(
            json!({"function": step.name, "is_own": step.is_own(), "depth": depth, "start_ns": start_ns,
            "wall_ns": typical_ns(&steps[depth..]) + extra_ns}),
        );
        start_ns += step.self_ns / 2;
    }
    let billing = own("billing.py", 88, "charge");
    let read = &spans[spans.len() - 1];
    let wait = json!({"cause": "network", "start_ns": read["start_ns"], "time_ns": read["wall_ns"]});
    let lines = [with(part("network", read["wall_ns"].as_u64().unwrap(), wall_ns), &billing)];
    call(
        wall_ns,
        &json!({"group": "GET /orders/<id>", "tree": tree(&steps, 1, extra_ns), "lines": lines,
            "timeline": {"spans": spans, "waits": [with(wait, &billing)]}}),
    )
}

/// The stacks of the order's steps, and of a search that leaves them after the middleware.
fn django_stacks() -> Value {
    let mut places: Vec<Value> = order_steps().into_iter().map(|step| step.place).collect();
    let mut frames: Vec<Value> =
        (0..places.len()).map(|index| json!({"parent": index.checked_sub(1), "place": index})).collect();
    let view = middleware().len();
    let socket = places.len() - 1;
    let rank = socket + 2;
    places.extend([own("views.py", 67, "search"), own("catalog.py", 23, "rank")]);
    frames.extend([
        json!({"parent": view - 1, "place": socket + 1}),
        json!({"parent": socket + 1, "place": rank}),
    ]);
    let weight = |frame: usize, cause: &str, time_ms: u64| json!({"frame": frame, "cause": cause, "time_ns": time_ms * MS, "count": time_ms / 2});
    json!({"sample_period_ns": 2 * MS, "places": places, "frames": frames, "is_truncated": false,
        "weights": [weight(4, "compute", 20), weight(view, "compute", 780), weight(view + 1, "compute", 200),
            weight(rank, "compute", 3_000), weight(socket, "network", 7_200), weight(rank, "runqueue", 300)],
        "slow_weights": [weight(view, "compute", 16), weight(socket, "network", 6_570)]})
}

fn light_routes() -> [Value; 2] {
    [
        group("GET /", &around(1_200_000, 1_000), "compute", 93, &own("views.py", 12, "home")),
        group("GET /health", &around(300_000, 150), "compute", 96, &own("views.py", 8, "health")),
    ]
}

fn django_entry_point(groups: &[Value], cause: &str, line: &Value) -> Value {
    entry_point(DJANGO_ENTRY, "django/core/handlers/wsgi.py", groups, cause, line)
}

/// A Django service under `hook`, with deep middleware. One route has a slow tail, and one a hot helper.
pub fn django_with_a_slow_tail() -> Value {
    let billing = own("billing.py", 88, "charge");
    let rank = own("catalog.py", 23, "rank");
    let buckets = [around(2 * MS, 784), vec![(410 * MS, 15), (412 * MS, 1)]].concat();
    let orders = with(
        group("GET /orders/<id>", &buckets, "network", 88, &billing),
        &json!({"errors": 3, "slowest_calls": [order_call(410 * MS), order_call(408 * MS)],
            "typical_call": order_call(0)}),
    );
    let search = with(
        group("GET /search", &around(33 * MS, 100), "compute", 91, &rank),
        &json!({"slowest_calls": [call(39_600_000, &json!({}))]}),
    );
    let [home, health] = light_routes();
    let findings = json!([
        {"code": "slow_group", "function": DJANGO_ENTRY, "group": "GET /orders/<id>", "time_ns": 6_530 * MS,
            "summary": "GET /orders/<id>: the slowest 2 % take 408 ms longer, waiting on a socket at billing.py:88",
            "count": 16, "cause": "network", "path": [own("views.py", 41, "order_detail"), billing],
            "inside": standard("socket.py", 720, "SocketIO.readinto"), "is_estimate": false},
        {"code": "bottleneck", "function": "shop.catalog.rank", "group": "GET /search", "time_ns": 3_000 * MS,
            "summary": "GET /search: 89 % of its 33.0 ms is computing in rank at catalog.py:23",
            "count": 100, "cause": "compute", "path": [own("views.py", 67, "search"), rank], "is_estimate": false},
    ]);
    let steps = order_steps();
    trace(
        &django_entry_point(&[orders, search, home, health], "network", &billing),
        &json!({"findings": findings, "tree": tree(&steps, 800, 6_530 * MS), "stacks": django_stacks(),
            "callees": callees(&steps, 800, 6_530 * MS, 312)}),
    )
}

/// A Django service in which nothing stands out.
pub fn healthy_service() -> Value {
    let line = own("views.py", 12, "home");
    let [home, health] = light_routes();
    let login = group("POST /login", &around(2_500_000, 50), "compute", 90, &own("views.py", 30, "login"));
    trace(&django_entry_point(&[home, login, health], "compute", &line), &json!({}))
}

/// A `FastAPI` service under `watch`, so its groups are estimates. One route blocks the loop, and one call hangs.
pub fn async_service_with_a_stall_and_a_hung_call() -> Value {
    let report = own("api.py", 31, "report");
    let thumbnail = own("images.py", 14, "thumbnail");
    let resize = library("PIL/Image.py", 2365, "Image.resize");
    let reserve = [own("api.py", 52, "checkout"), own("stock.py", 19, "reserve")];
    let acquire = standard("asyncio/locks.py", 113, "Lock.acquire");
    let estimate = json!({"is_estimate": true, "errors": null});
    let slowest = call(180 * MS, &json!({"lines": [with(part("compute", 172 * MS, 180 * MS), &thumbnail)]}));
    let groups = [
        with(
            group("shop.api.report", &around(150 * MS, 40), "compute", 97, &thumbnail),
            &json!({"slowest_calls": [slowest], "typical_call": call(150 * MS, &json!({}))}),
        ),
        group("shop.api.items", &around(6 * MS, 300), "suspended", 85, &own("api.py", 18, "items")),
        group("(unknown)", &around(MS, 900), "compute", 70, &own("api.py", 9, "ping")),
    ]
    .map(|group| with(group, &estimate));
    let stack = [
        library("fastapi/applications.py", 1054, "FastAPI.__call__"),
        library("starlette/routing.py", 73, "app"),
    ];
    let stack = [&stack[..], &reserve[..], std::slice::from_ref(&acquire)].concat();
    let function = with(
        entry_point(
            "fastapi.applications.FastAPI.__call__",
            "fastapi/applications.py",
            &groups,
            "compute",
            &thumbnail,
        ),
        &json!({"kind": "coroutine", "engine": "watch", "open_call_count": 2, "open_calls": [
            {"pid": 4242, "thread": 4242, "age_ns": 4_200 * MS, "age_is_lower_bound": false, "stack": stack,
                "cause": "suspended"},
            {"pid": 4242, "thread": 4242, "age_ns": 2 * MS, "age_is_lower_bound": false}]}),
    );
    let findings = json!([
        {"code": "loop_stall", "group": "shop.api.report", "time_ns": 5_900 * MS, "count": 40, "cause": "compute",
            "summary": "The event loop stalled 40 times, for up to 170 ms, computing at images.py:14",
            "path": [report, thumbnail], "inside": resize, "is_estimate": true},
        {"code": "hung_call", "time_ns": 4_200 * MS, "count": 1, "cause": "suspended",
            "summary": "A request has been open for 4.20 s, awaiting a lock at stock.py:19",
            "path": reserve, "inside": acquire, "is_estimate": false},
    ]);
    let stalls = json!([{"path": [report, thumbnail], "inside": resize, "cause": "compute", "count": 40,
        "total_ns": 5_900 * MS, "longest_ns": 170 * MS}]);
    trace(&function, &json!({"findings": findings, "loop_stalls": stalls}))
}

/// A launched script in which nothing stands out. Its callees hold the user's functions.
pub fn script() -> Value {
    let parse = own("importer.py", 27, "parse");
    let steps = [
        Step::new("importer.py", own("importer.py", 60, "<module>"), 90 * MS),
        Step::new("click.core.Command.__call__", library("click/core.py", 1161, "Command.__call__"), MS),
        Step::new("click.core.Command.main", library("click/core.py", 1082, "Command.main"), 2 * MS),
        Step::new("click.core.Context.invoke", library("click/core.py", 788, "Context.invoke"), MS),
        Step::new("shop.importer.main", own("importer.py", 48, "main"), 506 * MS),
        Step::new("shop.importer.parse", parse.clone(), 900 * MS),
        Step::new("json.loads", standard("json/__init__.py", 346, "loads"), 600 * MS),
    ];
    let wall_ns = typical_ns(&steps);
    let function = function("importer.py", "/srv/shop/importer.py", &[(wall_ns, 1)], "compute", &parse);
    trace(
        &with(function, &json!({"kind": "script"})),
        &json!({"duration_ns": wall_ns + 30 * MS, "ended_by": "target_exit", "tree": tree(&steps, 1, 0),
            "callees": callees(&steps, 1, 0, 41),
            "target": {"pid": 4242, "executable": null, "command": ["python", "importer.py"], "exit_status": 0}}),
    )
}
