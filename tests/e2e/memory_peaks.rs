//! The finding `memory_peak` names the call and the line that grew the process, and accuses nothing else.

use std::fs;

use perfx_tests::depth::Depth;
use perfx_tests::launched::Launched;
use perfx_tests::python::{self, Python, QUICK_MINOR, TOOLS_MINOR};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use serde_json::Value;

use crate::findings::service::{DJANGO, FASTAPI, Service, WebApp};
use crate::support::json::{contains_text, counts, is_within, items};
use crate::support::schema::assert_fits_the_schema;

const ENGINES: [&str; 2] = ["watch", "hook"];
const WORKLOAD: &str = "memory_peaks.py";
const MB: f64 = 1e6;

fn start() -> Workload {
    Workload::start(&Python::conda(QUICK_MINOR), "memory_peaks")
}

/// Traces the workload's `functions` while it evaluates each of the `calls`.
fn trace(workload: &mut Workload, options: &str, functions: &[&str], calls: &[&str]) -> Value {
    let selectors: Vec<String> = functions.iter().map(|name| format!("--func memory_peaks.{name}")).collect();
    let tracer = Tracer::attach(workload.pid, &format!("{options} {}", selectors.join(" ")));
    for call in calls {
        workload.ask(&format!("memory_peaks.{call}"));
    }
    let result = tracer.stop().json();
    println!("{options}: {}\n{:#}", counts(&result), result["findings"]);
    result
}

fn peaks(result: &Value) -> Vec<&Value> {
    items(&result["findings"]).iter().filter(|finding| finding["code"] == "memory_peak").collect()
}

fn peak_of<'a>(result: &'a Value, function: &str) -> &'a Value {
    let found = peaks(result).into_iter().find(|peak| peak["function"] == format!("memory_peaks.{function}"));
    found.unwrap_or_else(|| panic!("{function} has no memory peak"))
}

/// Checks that a finding is a peak of about this size, at the line that has this marker.
fn assert_peak(finding: &Value, file: &str, marker: &str, megabytes: f64) {
    let source = fs::read_to_string(workload::folder().join(file)).unwrap();
    let line = source.lines().position(|line| line.ends_with(&format!("# planted: {marker}"))).unwrap() + 1;
    let place = format!("{}:{line}", file.rsplit('/').next().unwrap());
    assert_eq!(finding["code"], "memory_peak", "{finding:#}");
    assert_eq!(items(&finding["path"]).last().unwrap()["line"], line, "{finding:#}");
    assert!(
        contains_text(&finding["summary"], &place) && contains_text(&finding["summary"], "about"),
        "{finding:#}"
    );
    assert!(
        is_within(&finding["bytes"], megabytes * MB, 0.25) && finding["is_estimate"] == true,
        "{finding:#}"
    );
}

#[test]
fn memory_that_is_freed_before_the_call_ends_is_the_first_finding() {
    for engine in ENGINES {
        let result = trace(&mut start(), &format!("--engine {engine}"), &["spike"], &["spike()"; 3]);
        assert_peak(&result["findings"][0], WORKLOAD, "spike", 200.0);
        assert_eq!((items(&result["findings"]).len(), &peak_of(&result, "spike")["count"]), (1, &3.into()));
        assert_fits_the_schema(&result);
    }
}

#[test]
fn a_peak_is_what_the_call_held_at_once_at_the_line_that_held_it() {
    let functions = ["repeated_spikes", "many_objects", "leak_beside_a_buffer"];
    let calls = ["repeated_spikes()", "many_objects()", "leak_beside_a_buffer()"];
    let result = trace(&mut start(), "", &functions, &calls);
    assert_peak(peak_of(&result, "repeated_spikes"), WORKLOAD, "spike", 100.0);
    assert_peak(peak_of(&result, "many_objects"), WORKLOAD, "many_objects", 182.0);
    assert_peak(peak_of(&result, "leak_beside_a_buffer"), WORKLOAD, "leak_beside_a_buffer", 170.0);
}

#[test]
fn numpys_huge_pages_count_in_full() {
    let mut command = Python::conda(TOOLS_MINOR).command();
    command.env("PYTHONPATH", python::tools_folder()).arg(workload::folder().join("driver.py"));
    let mut workload = Workload::spawn(command.args(["numpy", "memory_peaks"]));
    let result = trace(&mut workload, "", &["huge_pages"], &["huge_pages()"; 2]);
    let peak = peak_of(&result, "huge_pages");
    // NumPy is not under `site-packages` here, so its own frames count as the user's.
    assert!(
        items(&peak["path"])[0]["function"] == "huge_pages" && is_within(&peak["bytes"], 400.0 * MB, 0.15)
    );
}

#[test]
fn threads_that_grow_at_once_each_get_their_own_part() {
    for engine in ENGINES {
        let functions = ["grow_much", "grow_less", "reuse_a_buffer"];
        let result =
            trace(&mut start(), &format!("--engine {engine}"), &functions, &["grow_in_three_threads()"]);
        assert_peak(peak_of(&result, "grow_much"), WORKLOAD, "grow_much", 240.0);
        assert_peak(peak_of(&result, "grow_less"), WORKLOAD, "grow_less", 100.0);
        assert_eq!(peaks(&result).len(), 2);
    }
}

#[test]
fn a_coroutine_has_its_own_growth_and_its_workers_but_not_another_coroutines() {
    let mut workload = start();
    for engine in ENGINES {
        let options = format!("--engine {engine}");
        for call in ["spike_beside_a_bystander()", "spike_in_a_worker()"] {
            let result = trace(&mut workload, &options, &["awaited_spike"], &[call]);
            assert_peak(peak_of(&result, "awaited_spike"), WORKLOAD, "spike", 200.0);
        }
        // A coroutine takes three of the four debug registers, so the other is traced apart.
        let result = trace(&mut workload, &options, &["bystander"], &["spike_beside_a_bystander()"]);
        assert_eq!((&result["functions"][0]["calls"], peaks(&result).len()), (&1.into(), 0));
    }
}

#[test]
fn faults_that_leave_no_peak_and_imports_are_not_accused() {
    let functions =
        ["reuse_a_buffer", "import_a_large_module", "read_a_mapped_file", "write_to_shared_pages"];
    let calls = ["reuse_a_buffer()", "import_a_large_module()", "read_a_mapped_file()", "copy_on_write()"];
    for engine in ENGINES {
        let result = trace(&mut start(), &format!("--engine {engine}"), &functions, &calls);
        assert!(items(&result["functions"]).iter().all(|function| function["calls"] == 1));
        assert_eq!(peaks(&result).len(), 0);
    }
}

#[test]
fn timing_only_samples_no_faults() {
    let result = trace(&mut start(), "--timing-only", &["spike"], &["spike()"]);
    assert_eq!((&result["functions"][0]["calls"], peaks(&result).len()), (&1.into(), 0));
}

#[test]
fn a_launched_script_is_accused_of_a_spike_and_not_of_what_it_loads_at_its_start() {
    let run = |statements: &str| {
        let python = Python::conda(QUICK_MINOR);
        let folder = tempfile::TempDir::new().unwrap();
        let script = folder.path().join("script.py");
        // The script goes on for as long again as it has run, so that its growth lies in its first half.
        let source = format!(
            "import os, sys, time\nstart = time.monotonic()\nsys.path.append({:?})\nimport memory_peaks\n{statements}\n\
             time.sleep(0.2 + 2 * (time.monotonic() - start))\nprint(os.getpid(), flush=True)\nsys.stdin.read()\n",
            workload::folder().to_str().unwrap()
        );
        fs::write(&script, source).unwrap();
        let launched =
            Launched::spawn(&python, "", |command| _ = command.arg(&python.executable).arg(&script));
        launched.finish().json()
    };
    assert_peak(&run("memory_peaks.spike()")["findings"][0], WORKLOAD, "spike", 200.0);
    assert_eq!(peaks(&run("size = 200_000_000\ntable = b'x' * size")), [&Value::Null; 0]);
}

/// Plants a spike in a route, whose view has this name.
fn assert_route_is_named(app: WebApp, view: &str) {
    let mut service = Service::web(&Python::conda(13), app);
    for engine in ENGINES {
        let (result, _) = service.trace(engine, "client.plant('spike', 4)");
        let finding = &result["findings"][0];
        assert_peak(finding, "planted/memory_apps.py", "spike", 200.0);
        let group = if engine == "hook" { &service.key } else { view };
        assert!(
            contains_text(&finding["group"], group) && contains_text(&finding["summary"], group),
            "{finding:#}"
        );
        assert_eq!(peaks(&result).len(), 1);
    }
}

#[test]
fn a_spike_in_django_names_its_route() {
    let command = "gunicorn --log-level error --bind fd://{fd} planted.memory_apps:django_wsgi()";
    assert_route_is_named(WebApp { command, ..DJANGO }, "show_order");
}

#[test]
fn a_spike_in_an_async_service_names_its_route_even_from_a_worker_thread() {
    let command = "uvicorn --fd {fd} --log-level error --factory planted.memory_apps:fastapi";
    assert_route_is_named(WebApp { command, route: "/orders/{id}", ..FASTAPI }, "show_order");
    if Depth::current() == Depth::Heavy {
        assert_route_is_named(WebApp { command, ..FASTAPI }, "await_order");
        let command =
            "uvicorn --fd {fd} --log-level error --lifespan off --factory planted.memory_apps:django_asgi";
        assert_route_is_named(WebApp { command, ..DJANGO }, "show_order");
    }
}
