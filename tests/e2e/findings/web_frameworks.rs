//! The first finding names the fault that is planted in a web application.

use std::fs;
use std::path::Path;

use perfx_tests::python::{Python, TOOLS_MINOR};
use perfx_tests::tracer::Tracer;
use perfx_tests::{paths, skip};
use serde_json::Value;

use super::cases::{HOOK, WATCH, run_cases};
use super::faults::Fault::{BlockedLoop, Healthy, HotHelper, HungCall, ShortStalls, SlowRoute, SlowTail};
use super::faults::{Culprit, View, assert_names_the_fault, first_finding, is_function, print_outline};
use super::service::{DJANGO, FASTAPI, FLASK, Readable, Service, WebApp, group_counts, stop};
use crate::support::users::{NOBODY, as_user};

const BARE_WSGI: WebApp = WebApp {
    command: "gunicorn --log-level error --bind fd://{fd} planted.bare_apps:wsgi",
    readable: Readable::Nothing,
    ..DJANGO
};
const BARE_ASGI: WebApp = WebApp {
    command: "uvicorn --fd {fd} --log-level error planted.bare_apps:asgi",
    readable: Readable::Nothing,
    ..FASTAPI
};
const DJANGO_UNDER_UVICORN: WebApp = WebApp {
    command: "uvicorn --fd {fd} --log-level error --factory planted.django_app:asgi",
    route: "/async/orders/<int:id>",
    ..FASTAPI
};

#[test]
fn faults_are_named_in_django_under_gunicorn() {
    let usual = [(Healthy, HOOK), (SlowRoute, WATCH), (SlowTail, HOOK), (HungCall, WATCH), (HotHelper, HOOK)];
    DJANGO.check_faults(13, &usual);
}

#[test]
fn faults_are_named_in_flask_under_gunicorn() {
    let usual =
        [(Healthy, WATCH), (SlowRoute, HOOK), (SlowTail, WATCH), (HungCall, HOOK), (HotHelper, WATCH)];
    FLASK.check_faults(11, &usual);
}

#[test]
fn faults_are_named_in_fastapi_on_asyncio() {
    FASTAPI.check_faults(11, &[(Healthy, WATCH), (SlowTail, HOOK), (BlockedLoop, WATCH), (HungCall, HOOK)]);
}

#[test]
fn faults_are_named_in_fastapi_on_uvloop() {
    let command =
        "uvicorn --fd {fd} --log-level error --loop uvloop --http httptools planted.fastapi_app:app";
    let usual = [(Healthy, HOOK), (SlowRoute, WATCH), (BlockedLoop, HOOK), (ShortStalls, WATCH)];
    WebApp { command, ..FASTAPI }.check_faults(13, &usual);
}

#[test]
fn faults_are_named_in_a_sync_endpoint_of_fastapi() {
    let app = WebApp { route: "/orders/{id}", view: View::Blocking, ..FASTAPI };
    app.check_faults(13, &[(SlowRoute, HOOK), (SlowTail, WATCH)]);
}

#[test]
fn faults_are_named_behind_fastapis_http_middleware() {
    let command =
        "uvicorn --fd {fd} --log-level error --factory planted.fastapi_app:app_with_http_middleware";
    WebApp { command, ..FASTAPI }.check_faults(13, &[(SlowRoute, WATCH), (SlowTail, HOOK)]);
}

#[test]
fn faults_are_named_in_django_under_uvicorn() {
    DJANGO_UNDER_UVICORN.check_faults(13, &[(SlowRoute, HOOK), (BlockedLoop, WATCH)]);
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn faults_are_named_in_a_sync_view_of_django_under_uvicorn() {
    let app = WebApp { command: DJANGO_UNDER_UVICORN.command, ..DJANGO };
    app.check_faults(13, &[(SlowRoute, WATCH), (SlowTail, HOOK)]);
}

#[test]
fn faults_are_named_in_a_bare_wsgi_application() {
    BARE_WSGI.check_faults(13, &[(SlowTail, WATCH)]);
}

#[test]
fn faults_are_named_in_a_bare_asgi_application() {
    BARE_ASGI.check_faults(13, &[(SlowTail, HOOK)]);
}

/// Checks a healthy run and a slow tail, in a framework or a server that only a heavy run installs.
fn check_rarer(app: WebApp) {
    let mut service = Service::web(&Python::conda(TOOLS_MINOR), app);
    service.check_some_faults(&[Healthy, SlowTail], &[(SlowTail, WATCH), (SlowTail, HOOK)]);
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_slow_tail_is_named_in_bottle() {
    let command = "gunicorn --log-level error --bind fd://{fd} planted.rarer_apps:bottle_app()";
    check_rarer(WebApp { command, route: "/orders/<id:int>", readable: Readable::Routes, ..DJANGO });
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_slow_tail_is_named_in_falcon() {
    let command = "gunicorn --log-level error --bind fd://{fd} planted.rarer_apps:falcon_app()";
    let app = WebApp { command, route: "/orders/{id:int}", readable: Readable::Routes, ..DJANGO };
    check_rarer(app);
    let command = "uvicorn --fd {fd} --log-level error --factory planted.rarer_apps:falcon_asgi_app";
    check_rarer(WebApp { command, view: View::Async, ..app });
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_slow_tail_is_named_in_pyramid_under_waitress() {
    let command = "planted.rarer_apps waitress pyramid_app {fd}";
    check_rarer(WebApp { command, route: "/orders/{id}", ..DJANGO });
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_slow_tail_is_named_in_quart_under_hypercorn() {
    let command = "hypercorn --log-level error --bind fd://{fd} planted.rarer_apps:quart_app()";
    check_rarer(WebApp { command, route: "/orders/<int:id>", ..FASTAPI });
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_slow_tail_is_named_in_litestar() {
    let command = "uvicorn --fd {fd} --log-level error --factory planted.rarer_apps:litestar_app";
    check_rarer(WebApp { command, route: "/orders/{id}", readable: Readable::Routes, ..FASTAPI });
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_slow_tail_is_named_in_aiohttp() {
    let command = "planted.rarer_apps aiohttp aiohttp_app {fd}";
    check_rarer(WebApp { command, route: "/orders/{id}", ..FASTAPI });
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_slow_tail_is_named_in_a_bare_application_under_each_other_server() {
    for command in [
        "gunicorn --log-level error --bind fd://{fd} --threads 2 planted.bare_apps:wsgi",
        "gunicorn --log-level error --bind fd://{fd} --worker-class gevent planted.bare_apps:wsgi",
        "planted.rarer_apps waitress bare_app {fd}",
        "planted.rarer_apps werkzeug bare_app {fd}",
        "planted.rarer_apps wsgiref bare_app {fd}",
    ] {
        check_rarer(WebApp { command, ..BARE_WSGI });
    }
    for command in [
        "uvicorn --fd {fd} --log-level error --http h11 planted.bare_apps:asgi",
        "gunicorn --log-level error --bind fd://{fd} --worker-class asgi planted.bare_apps:asgi",
        "hypercorn --log-level error --bind fd://{fd} planted.bare_apps:asgi",
    ] {
        check_rarer(WebApp { command, ..BARE_ASGI });
    }
}

fn check_template(app: WebApp, template: &'static str, usual_engine: &'static str) {
    let mut service = Service::web(&Python::conda(13), app);
    service.client.ask("client.request_all(['GET /invoice'])");
    run_cases(template, &[SlowRoute], &[(SlowRoute, usual_engine)], |_, engine| {
        let (result, _) = service.trace(engine, "client.request_all(['GET /invoice', 'GET /health'] * 5)");
        Culprit::marked(template, "template").assert_blamed_by(first_finding(&result));
    });
}

#[test]
fn a_slow_line_of_a_django_template_is_named() {
    check_template(DJANGO, "templates/django_invoice.html", WATCH);
}

#[test]
fn a_slow_line_of_a_jinja_template_is_named() {
    check_template(FLASK, "templates/jinja_invoice.html", HOOK);
}

#[test]
fn watch_names_a_view_and_not_the_users_decorator_around_it() {
    let mut service = Service::web(&Python::conda(13), WebApp { route: "/audited/orders/<int:id>", ..FLASK });
    let (result, _) = service.trace_fault(SlowRoute, WATCH);
    assert!(is_function(&first_finding(&result)["group"], "audit_order"));
}

#[test]
fn a_launched_server_is_traced_from_its_first_request() {
    let python = Python::conda(13);
    let launcher = |home: &Path| {
        let options =
            format!("trace --no-save --max-overhead off --output {}/result.json --", home.display());
        let perfx = paths::perfx().to_str().unwrap();
        [perfx].into_iter().chain(options.split(' ')).map(str::to_owned).collect()
    };
    let mut interpreter = python.command();
    interpreter.env_remove("SUDO_UID").env_remove("SUDO_GID");
    let mut service = Service::web_with(interpreter, &python, FLASK, launcher);
    service.client.ask("client.plant('slow_tail')");
    let counts = service.client.ask("client.stop()");
    let result: Value = fs::read_to_string(service.home.path().join("result.json")).unwrap().parse().unwrap();
    print_outline(&result);
    assert_names_the_fault(&result, SlowTail, View::Blocking);
    assert_eq!(group_counts(&result), counts);
}

#[test]
fn an_ordinary_user_gets_exact_groups_and_the_slow_function_from_hook() {
    if fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.trim() != "0") {
        return skip("Yama lets an ordinary user attach only to their own descendants");
    }
    // The one capability lets that user read the test's interpreters and workloads.
    let as_nobody = |program| as_user(NOBODY, ",+dac_read_search", program);
    let python = Python::conda(13);
    let mut service = Service::web_with(as_nobody(&python.executable), &python, FLASK, |_| Vec::new());
    let arguments =
        format!("trace --pid {} --engine hook --max-overhead off --no-save --format json", service.pid);
    let tracer = Tracer::armed(as_nobody(paths::perfx()).args(arguments.split(' ')));
    let counts = service.client.ask("client.plant('slow_route')");
    let result = stop(tracer);

    service.assert_counts(&result, HOOK, counts);
    let finding = first_finding(&result);
    assert_eq!(finding["code"], "slow_group");
    assert_eq!(finding["group"], service.key);
    assert!(Culprit::of(SlowRoute, View::Blocking).is_named_in(&finding["summary"]));
}
