//! `--prometheus` serves metrics. Prometheus and promtool read them here.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use perfx_tests::python::Python;
use perfx_tests::skip;
use perfx_tests::tracer::{self, Tracer, perfx};
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::findings::service::{DJANGO, FASTAPI, Service, group};
use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::exporter::{ESCAPED_NAME, Exporter, start_handlers};
use crate::support::json::{is_within, number};
use crate::support::processes::{start_service, wait_until};

fn trace(pid: u32, arguments: &str) -> (Tracer, Exporter) {
    Exporter::start(&mut perfx(&format!("trace --pid {pid} --format json --prometheus 0 {arguments}")))
}

fn program(name: &str) -> Command {
    Command::new(perfx_tests::paths::prometheus_folder().join("usr/bin").join(name))
}

fn assert_promtool_passes(exporter: &Exporter) {
    let mut promtool = program("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(exporter.get("/metrics").as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}

#[test]
fn prometheus_scrapes_the_workloads_calls() {
    if program("promtool").arg("--version").output().is_err() {
        return skip("Prometheus is not installed");
    }
    let mut workload = start_handlers();
    let (tracer, exporter) =
        trace(workload.pid, "--func handlers.handle --func handlers.odd* --max-overhead off");
    assert!(exporter.0.starts_with("127.0.0.1:"));
    assert_eq!(
        exporter
            .get("/metrics")
            .lines()
            .filter(|line| line.starts_with("perfx_calls_total{") && line.ends_with("} 0"))
            .count(),
        2
    );
    assert_promtool_passes(&exporter);

    let folder = tempfile::tempdir().unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let job = json!({"job_name": "perfx", "scrape_interval": "200ms", "static_configs": [{"targets": [exporter.0]}]});
    fs::write(folder.path().join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
    let mut server = program("prometheus");
    server.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={port}"),
    ]);
    let mut server = Tracer::spawn(server.current_dir(&folder));
    workload.ask("handlers.serve(500), handlers.serve(7, 0.03), handlers.serve(3, fails=True), handlers.serve_hostile(2, 0)");

    // Clients that send nothing, half a request or nonsense must not hold up the others.
    let mut silent: Vec<_> = (0..100).map(|_| TcpStream::connect(&exporter.0).unwrap()).collect();
    silent[99].write_all(b"GET /metr").unwrap();
    for (request, status) in
        [("\0\x01\r\n\r\n", 400), ("GET /etc HTTP/1.1\r\n\r\n", 404), ("PUT / HTTP/1.1\r\n\r\n", 405)]
    {
        assert!(exporter.send(request).starts_with(&format!("HTTP/1.1 {status} ")));
    }
    exporter.wait_for("perfx_calls_total", 512);
    assert_promtool_passes(&exporter);

    server.wait_for("Server is ready");
    let query = |expression: &str| -> Value {
        let mut promtool = program("promtool");
        promtool.args(["query", "instant", "--format=json", &format!("http://{port}"), expression]);
        serde_json::from_slice(&promtool.output().unwrap().stdout).unwrap()
    };
    let of_handle = |series: &str, labels: &str| {
        let found = query(&format!("{series}{{function='handlers.handle',{labels}}}"));
        found[0]["value"][1].as_str().map_or(f64::NAN, |value| value.parse().unwrap())
    };
    wait_until(|| query("sum(perfx_calls_total)")[0]["value"][1] == "512");
    let counts = [
        "perfx_calls_total",
        "perfx_call_duration_seconds_count",
        "perfx_errors_total",
        "perfx_unseen_seconds_total",
    ];
    assert_eq!(json!(counts.map(|series| of_handle(series, ""))), json!([510.0, 510.0, 3.0, 0.0]));
    assert_eq!(query("perfx_calls_total == 2")[0]["metric"]["function"], format!("handlers.{ESCAPED_NAME}"));
    let under_25_ms = of_handle("perfx_call_duration_seconds_bucket", "le='0.025'");
    let [wall, sleep] = [
        of_handle("perfx_call_duration_seconds_sum", ""),
        of_handle("perfx_time_seconds_total", "cause='sleep'"),
    ];
    let parts = exporter.value("perfx_time_seconds_total{function=\"handlers.handle\"");

    let result = tracer.stop().json();
    let metrics = &result["functions"][0]["metrics"];
    for (key, seconds) in [("wall_ns", wall), ("wall_ns", parts), ("sleep_ns", sleep)] {
        assert!(is_within(&metrics[key]["total"], seconds * 1e9, 1e-6), "{seconds} for {}", metrics[key]);
    }
    assert!((490.0..=503.0).contains(&under_25_ms) && sleep > 0.2, "{under_25_ms} {sleep}");
}

#[test]
fn each_route_has_series_and_an_unknown_outcome_has_none() {
    if program("promtool").arg("--version").output().is_err() {
        return skip("Prometheus is not installed");
    }
    let mut service = Service::web(&Python::conda(13), DJANGO);
    let requests =
        "client.request_all(['GET /orders/1?fault=slow_route', 'GET /broken', 'GET /archive/2020'] * 2)";
    let function = r#"function="django.core.handlers.wsgi.WSGIHandler.__call__""#;

    let (tracer, exporter) = trace(service.pid, "--engine hook --max-overhead off");
    service.client.ask(requests);
    exporter.wait_for("perfx_calls_total", 6);
    assert_promtool_passes(&exporter);
    let of_route = |series: &str, key: &str, more: &str| {
        exporter.value(&format!(r#"perfx_group_{series}{{{function},group="{key}",estimate="false"{more}}}"#))
    };
    let counts = [&service.key, "GET /broken"].map(|key| {
        ["calls_total", "errors_total", "call_duration_seconds_count"].map(|series| of_route(series, key, ""))
    });
    assert_eq!(json!(counts), json!([[2.0, 0.0, 2.0], [2.0, 2.0, 2.0]]));
    assert_eq!(exporter.count("perfx_group_calls_total"), 6);
    // The function's own series have no further label, and count only exceptions.
    assert_eq!(exporter.count(&format!("perfx_errors_total{{{function}}}")), 0);
    assert_eq!(of_route("call_duration_seconds_bucket", &service.key, r#",le="0.1""#) as u64, 0);
    let seconds = of_route("call_duration_seconds_sum", &service.key, "");
    assert!(is_within(&group(&tracer.stop().json(), &service.key)["wall_ns"]["total"], seconds * 1e9, 1e-6));

    let (_tracer, exporter) = trace(service.pid, "--max-overhead off");
    service.client.ask(requests);
    exporter.wait_for("perfx_calls_total", 6);
    assert_promtool_passes(&exporter);
    let page = exporter.get("/metrics");
    let is_the_view = |line: &str| {
        line.starts_with("perfx_group_calls_total") && line.ends_with(r#"show_order",estimate="true"} 2"#)
    };
    assert!(page.lines().any(is_the_view), "{page}");
    assert!(!page.contains("perfx_group_errors_total{") && !page.contains(r#"estimate="false""#), "{page}");
}

#[test]
fn the_wait_for_the_event_loop_is_one_of_the_causes_that_add_up_to_the_wall_time() {
    let mut service = Service::web(&Python::conda(13), FASTAPI);
    let (_tracer, exporter) = trace(service.pid, "--engine hook --max-overhead off");
    // The second request blocks the loop for 300 ms, while the first awaits a sleep of 120 ms.
    let paths = "[client.order_path('slow_route', 0), client.order_path('blocked_loop', 9)]";
    service
        .client
        .ask(&format!("[client.read_status(one) for one in [client.send('GET', path) for path in {paths}]]"));
    exporter.wait_for("perfx_calls_total", 2);
    let page = exporter.get("/metrics");
    let waits = page.lines().filter(|line| line.contains(r#"cause="event_loop""#));
    let waited: f64 = waits.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    let unexplained =
        exporter.value("perfx_call_duration_seconds_sum") - exporter.value("perfx_time_seconds_total");
    assert!(waited > 0.1 && unexplained.abs() < 1e-6, "{page}");
}

#[test]
fn what_the_guard_leaves_out_is_counted() {
    let mut workload = start_handlers();
    let (tracer, exporter) = trace(workload.pid, "--func handlers.handle --timing-only --max-overhead 1");
    workload.ask("handlers.keep_calling(handlers.handle, pause=0)");
    wait_until(|| exporter.value("perfx_unseen_seconds_total") > 0.3);
    let unseen = exporter.value("perfx_unseen_seconds_total");
    assert!(exporter.value("perfx_present_seconds_total") > unseen);
    // What was not measured has no series at all, so it cannot be mistaken for zero.
    assert!(
        !exporter.get("/metrics").contains("cause=\"gil\"")
            && exporter.value("perfx_time_seconds_total") > 0.0
    );
    let result = tracer.stop().json();
    assert!(
        (1.0 - number(&result["functions"][0]["coverage"])) * number(&result["duration_ns"])
            >= 0.99e9 * unseen
    );
}

#[test]
fn functions_past_the_limit_share_a_label() {
    let mut workload = start_handlers();
    workload.ask("len(many := [handlers.renamed(handlers.handle, f'many{n}') for n in range(300)])");
    let (tracer, exporter) =
        trace(workload.pid, "--engine hook --func handlers.many* --func handlers.serve --max-overhead off");
    workload.ask("[handlers.serve(1, function=one) for one in many]");
    exporter.wait_for("perfx_calls_total", 600);
    assert_eq!(exporter.get("/metrics").matches("\nperfx_calls_total{").count(), 257);
    let calls = ["handlers.serve", "(other)"]
        .map(|label| exporter.count(&format!("perfx_calls_total{{function=\"{label}\"")));
    assert_eq!(calls, [300, 45]);

    let busy = format!("trace --pid {} --func handlers.handle --prometheus {}", workload.pid, exporter.0);
    assert_refused(&tracer::run(&busy), &["cannot serve metrics", "in use"]);
    assert_warns(&tracer.stop().json(), "45 functions together");
}

#[test]
fn a_split_that_is_unknown_has_no_series() {
    let mut workload = Workload::start(&Python::conda(12), "function_kinds");
    let (_tracer, exporter) = trace(workload.pid, "--func function_kinds.coroutine");
    workload.ask("function_kinds.finish(function_kinds.coroutine())");
    exporter.wait_for("perfx_calls_total", 1);
    let page = exporter.get("/metrics");
    assert!(page.contains("cause=\"unknown\"") && !page.contains("cause=\"cpu\""), "{page}");
}

#[test]
fn a_stderr_that_nobody_reads_does_not_stall_the_metrics() {
    let mut workload = start_service();
    let options = "--func service.first --slower-than 0s --prometheus 0 --max-overhead off --format json";
    let mut command = perfx(&format!("trace --pid {} {options}", workload.pid));
    let result = tempfile::NamedTempFile::new().unwrap();
    let mut child = command.stdout(result.reopen().unwrap()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let exporter = Exporter::named_in(&said.find(|line| line.contains("serving metrics")).unwrap());
    said.find(|line| line.starts_with("perfx: tracing")).unwrap();
    workload.ask("service.repeat(service.first, 10_000)");
    exporter.wait_for("perfx_calls_total", 10_000);
    drop(workload);
    assert!((1_000..10_000).contains(&said.filter(|line| line.starts_with("slow:")).count()));
    assert!(child.wait().unwrap().success());
    assert_warns(&serde_json::from_reader(result).unwrap(), "read too slowly");
}
