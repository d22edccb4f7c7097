//! `--otlp` sends slow calls as spans. OpenTelemetry's own library decodes them here.

use std::collections::HashSet;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use perfx_tests::python::Python;
use perfx_tests::tracer::{Finished, Tracer, perfx};
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::findings::service::{FLASK, Service};
use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::exporter::{ESCAPED_NAME, driver_with_protocols, start_handlers};
use crate::support::json::{items, number};
use crate::support::processes::wait_until;
use crate::support::users::{NOBODY, public_copy};

const SECRET: &str = "s3cret";

fn trace(workload: &Workload, arguments: &str) -> Command {
    let mut command = perfx(&format!(
        "trace --pid {} --format json --max-overhead off --func handlers.handle {arguments}",
        workload.pid
    ));
    command.env("OTEL_EXPORTER_OTLP_HEADERS", format!("x-key={SECRET}%20key, x-team = shop"));
    command.env("OTEL_SERVICE_NAME", "shop").env("OTEL_RESOURCE_ATTRIBUTES", "service.name=no,region=north");
    command
}

fn assert_no_secret(finished: &Finished) -> &Finished {
    assert!(!format!("{finished:?}").contains(SECRET), "{finished:?}");
    finished
}

#[test]
fn slow_calls_arrive_as_spans() {
    let mut workload = start_handlers();
    let mut collector = Workload::spawn(&mut driver_with_protocols("otlp_collector time"));
    let port = collector.ask("otlp_collector.script.append(503) or otlp_collector.start()");
    let arguments =
        format!("--func handlers.odd* --slower-than 200ms --otlp http://me:{SECRET}%2F@127.0.0.1:{port}");
    let tracer = Tracer::armed(&mut trace(&workload, &arguments));
    let before_ns = number(&collector.ask("time.time_ns()"));
    workload.ask("handlers.serve(20), handlers.serve(1, 0.21), handlers.serve(1, 0.21, True)");
    // These two spans are sent while the trace runs, in spite of the 503. The third is sent at its end.
    wait_until(|| collector.ask("len(otlp_collector.spans)") == 2);
    workload.ask("handlers.serve_hostile(1, 0.21)");
    let result = assert_no_secret(&tracer.stop()).json();
    assert!(!result["warnings"].to_string().contains("span"), "{}", result["warnings"]);

    let spans = collector.ask("otlp_collector.spans");
    let after_ns = number(&collector.ask("time.time_ns()"));
    let spans = spans.as_array().unwrap();
    let outline: Value = spans.iter().map(|span| json!([span["name"], span["status"]])).collect();
    let fine = "STATUS_CODE_UNSET";
    let hostile = format!("handlers.{ESCAPED_NAME}");
    assert_eq!(
        outline,
        json!([["handlers.handle", fine], ["handlers.handle", "STATUS_CODE_ERROR"], [hostile, fine]])
    );
    assert_eq!(spans[2]["attributes"]["perfx.cause.file"], format!("/{ESCAPED_NAME}.py"));
    let ids: HashSet<&str> =
        spans.iter().flat_map(|span| [0, 1].map(|at| span["ids"][at].as_str().unwrap())).collect();
    assert_eq!((ids.len(), ids.iter().map(|id| id.len()).sum::<usize>()), (6, 3 * (32 + 16)));

    let span = &spans[0];
    let function = &result["functions"][0];
    let pick = |part: &str, keys: &str| keys.split(' ').map(|key| span[part][key].clone()).collect::<Value>();
    assert_eq!(
        json!([span["path"], span["scope"], span["kind"]]),
        json!(["/v1/traces", "perfx", "SPAN_KIND_INTERNAL"])
    );
    assert_eq!(pick("resource", "service.name region"), json!(["shop", "north"]));
    assert_eq!(
        pick("headers", "content-type x-key x-team authorization"),
        json!(["application/x-protobuf", "s3cret key", "shop", "Basic bWU6czNjcmV0Lw=="])
    );
    assert_eq!(
        pick(
            "attributes",
            "code.file.path code.line.number process.pid thread.id perfx.cause.name perfx.cause.line"
        ),
        json!([
            function["file"],
            function["line"],
            workload.pid,
            workload.pid,
            "sleep",
            function["line"].as_u64().unwrap() + 2
        ])
    );
    let wall_ns = span["end_ns"].as_u64().unwrap() - span["start_ns"].as_u64().unwrap();
    let call =
        function["slowest_calls"].as_array().unwrap().iter().find(|call| call["wall_ns"] == wall_ns).unwrap();
    assert_eq!(span["attributes"]["perfx.time.sleep_ns"], call["sleep_ns"]);
    assert!(before_ns < number(&span["start_ns"]) && number(&span["end_ns"]) < after_ns);
}

/// Traces a service while its client evaluates `expression`. Returns the name, the status and the attributes of
/// the group of each span.
fn spans_of(service: &mut Service, arguments: &str, expression: &str) -> Vec<Value> {
    let mut collector = Workload::spawn(&mut driver_with_protocols("otlp_collector"));
    let port = collector.ask("otlp_collector.start()");
    let tracer = Tracer::attach(service.pid, &format!("--otlp 127.0.0.1:{port} {arguments}"));
    service.client.ask(expression);
    tracer.stop().json();
    let outline = |span: &Value| {
        let mut attributes = span["attributes"].as_object().unwrap().clone();
        attributes.retain(|key, _| {
            ["http.", "perfx.group.", "perfx.task."].iter().any(|start| key.starts_with(start))
        });
        json!([span["name"], span["status"], attributes])
    };
    items(&collector.ask("otlp_collector.spans")).iter().map(outline).collect()
}

#[test]
fn a_requests_span_has_its_route_and_an_estimate_is_marked() {
    let mut service = Service::web(&Python::conda(13), FLASK);
    let requests = "client.request_all(['GET /users/ada', 'GET /unavailable', 'GET /nowhere'])";
    let spans = spans_of(&mut service, "--engine hook", requests);
    let of_route = |route: &str, status: &str| {
        let key = format!("GET {route}");
        let attributes = json!({
            "http.request.method": "GET",
            "http.route": route,
            "perfx.group.key": key,
            "perfx.group.is_estimate": false,
        });
        json!([key, status, attributes])
    };
    let no_route = json!({"perfx.group.key": "(unknown)", "perfx.group.is_estimate": false});
    assert_eq!(spans.len(), 3, "{spans:?}");
    for expected in [
        of_route("/users/<name>", "STATUS_CODE_UNSET"),
        of_route("/unavailable", "STATUS_CODE_ERROR"),
        json!(["flask.app.Flask.wsgi_app", "STATUS_CODE_UNSET", no_route]),
    ] {
        assert!(spans.contains(&expected), "{expected} is not in {spans:?}");
    }

    let spans = spans_of(&mut service, "", "client.request_all(['GET /orders/1?fault=slow_route'])");
    let view = spans[0][0].as_str().unwrap();
    assert!(view.ends_with("show_order"), "{view}");
    assert_eq!(
        spans,
        [json!([view, "STATUS_CODE_UNSET", {"perfx.group.key": view, "perfx.group.is_estimate": true}])]
    );
}

#[test]
fn a_tasks_span_has_its_name() {
    let mut service = Service::task_queue("celery");
    let spans = spans_of(&mut service, "--engine hook --slower-than 100ms", "client.plant('slow_route')");
    let name = &service.key;
    let attributes =
        json!({"perfx.task.name": name, "perfx.group.key": name, "perfx.group.is_estimate": false});
    assert!(spans.contains(&json!([name, "STATUS_CODE_UNSET", attributes])), "{spans:?}");
}

#[test]
fn without_a_threshold_the_slowest_calls_are_sent_and_tls_works() {
    let mut workload = start_handlers();
    let mut collector = Workload::spawn(&mut driver_with_protocols("otlp_collector"));
    let folder = tempfile::tempdir().unwrap();
    let port = collector.ask(&format!("otlp_collector.start({})", json!(folder.path())));
    let arguments = format!("--otlp https://127.0.0.1:{port}/in");
    let without_certificate = Tracer::armed(&mut trace(&workload, &format!("{arguments} --count 1")));
    let tracer = Tracer::armed(
        trace(&workload, &arguments)
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", folder.path().join("certificate.pem")),
    );
    workload.ask("handlers.serve(5000), handlers.serve(1, 0.1)");
    assert_eq!(tracer.stop().json()["functions"][0]["calls"], 5_001);
    assert_warns(&without_certificate.wait().json(), "certificate");
    let spans = collector.ask("otlp_collector.spans");
    let count = spans.as_array().unwrap().len();
    let last = spans.as_array().unwrap().last().unwrap();
    assert!((101..500).contains(&count), "{count}");
    assert!(last["path"] == "/in" && number(&last["end_ns"]) - number(&last["start_ns"]) > 1e8, "{last}");
}

#[test]
fn a_collector_in_trouble_costs_spans_and_never_calls() {
    let mut workload = start_handlers();
    let mut collector = Workload::spawn(&mut driver_with_protocols("otlp_collector"));
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let port = collector.ask("otlp_collector.start()");
    for (port, script, calls, warning) in [
        (json!(closed), "[]", 6_000, "dropped 6000 of 6000 spans"),
        (port.clone(), "['hang']", 6_000, "did not take them in time"),
        (port.clone(), "[401]", 1, "it answered 401 Unauthorized"),
        (port, "['reject one']", 3, "dropped 1 of 3 spans"),
    ] {
        collector.ask(&format!("otlp_collector.script.extend({script})"));
        let arguments = format!(
            "--slower-than 0s --count {calls} --otlp http://me:{SECRET}@127.0.0.1:{port}/?key={SECRET}"
        );
        let tracer = Tracer::armed(&mut trace(&workload, &arguments));
        workload.ask(&format!("handlers.serve({calls})"));
        let result = assert_no_secret(&tracer.wait()).json();
        assert_eq!(result["functions"][0]["calls"], calls);
        assert_warns(&result, warning);
    }

    let refused =
        Tracer::spawn(&mut trace(&workload, &format!("--otlp grpc://me:{SECRET}@127.0.0.1"))).wait();
    assert_refused(assert_no_secret(&refused), &["--otlp is not an http"]);
    let mut command = trace(&workload, &format!("--otlp 127.0.0.1:{closed}"));
    let refused = Tracer::spawn(command.env("OTEL_EXPORTER_OTLP_HEADERS", SECRET)).wait();
    assert_refused(assert_no_secret(&refused), &["OTEL_EXPORTER_OTLP_HEADERS is malformed"]);
}

#[test]
fn the_otel_variables_reach_a_perfx_that_reruns_itself_under_sudo() {
    let Some(python) = Python::system() else { return };
    let copy = public_copy();
    if !Path::new("/etc/sudoers").exists() {
        return perfx_tests::skip("sudo is not installed");
    }
    let mut collector = Workload::spawn(&mut driver_with_protocols("otlp_collector"));
    let port = collector.ask("otlp_collector.start()");
    // The sudo rule exists only in this mount namespace.
    std::fs::write(copy.path().join("sudoers"), "nobody ALL=(root) NOPASSWD: ALL\n").unwrap();
    let script = format!(
        "mount --bind sudoers /etc/sudoers && exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups \
         ./perfx trace --no-save --func service.first --otlp 127.0.0.1:{port} -- \"$0\" driver.py service"
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", &script]).arg(&python.executable).current_dir(&copy);
    let mut workload = Workload::spawn(command.env("OTEL_EXPORTER_OTLP_HEADERS", format!("x-key={SECRET}")));
    workload.ask("service.repeat(service.first, 3)");
    assert_eq!(workload.finish(), Some(0));
    assert_eq!(
        collector.ask("[span['headers']['x-key'] for span in otlp_collector.spans]"),
        json!([SECRET, SECRET, SECRET])
    );
}
