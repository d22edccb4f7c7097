//! perfx names the lines at which a call computes, waits or awaits, and the steps that block an event loop.

use perfx_tests::launched::Launched;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::Value;

use crate::support::builds::{builds, each_mechanism};
use crate::support::json::{is_within, number, place, share};
use crate::support::schema::assert_fits_the_schema;

/// Lists the lines that have at least a twentieth of the time, the largest first.
fn main_lines(function: &Value, list: &str) -> Vec<String> {
    let lines =
        function["explanation"][list].as_array().unwrap_or_else(|| panic!("{}", function["explanation"]));
    // Time in the run queue is left out, because preemption happens by chance.
    let is_main = |line: &&Value| number(&line["share"]) >= 0.05 && line["cause"] != "runqueue";
    lines
        .iter()
        .filter(is_main)
        .map(|line| format!("{} {}", line["cause"].as_str().unwrap(), place(line)))
        .collect()
}

fn at(lines: &Value, what: &str, name: &str) -> String {
    format!("{what} marked_lines.py:{}", lines[name])
}

#[test]
fn every_engine_and_build_names_the_lines() {
    for (engine, python) in builds() {
        let mut workload = Workload::start(&python, "marked_lines");
        let lines = workload.ask("marked_lines.lines()");
        let tracer = Tracer::attach(
            workload.pid,
            &format!("--func marked_lines.outer --func marked_lines.naps --engine {engine}"),
        );
        workload.ask("marked_lines.outer(), marked_lines.on_a_new_thread()");
        let result = tracer.stop().json();
        let outer = &result["functions"][0];
        let context = format!("{engine} on {}", python.label);

        assert_eq!(main_lines(outer, "hot_lines"), [at(&lines, "compute computes", "hot")], "{context}");
        let waits = [at(&lines, "sleep naps", "nap"), at(&lines, "lock waits_in_the_library", "library")];
        assert_eq!(main_lines(outer, "waiting_lines"), waits, "{context}");
        assert_eq!(main_lines(&result["functions"][1], "waiting_lines"), waits[..1], "{context}");
        let explanation = &outer["explanation"];
        let in_the_library = explanation["waiting_lines"]
            .as_array()
            .unwrap()
            .iter()
            .find(|line| line["cause"] == "lock")
            .unwrap();
        assert!(
            place(&in_the_library["inside"][0]).starts_with("wait threading.py:"),
            "{context}: {in_the_library}"
        );
        assert_eq!(in_the_library["waits"], 2, "{context}");
        assert!(
            number(&explanation["hot_lines"][0]["samples"]) >= 10.0
                && in_the_library.get("samples").is_none()
        );
    }
}

#[test]
fn code_that_takes_another_codes_address_keeps_its_own_name() {
    for python in [10, 13].map(Python::conda) {
        let mut workload = Workload::start(&python, "marked_lines");
        let tracer = Tracer::attach(workload.pid, "--func marked_lines.runs_new_code");
        workload.ask("marked_lines.runs_new_code(8)");
        let mut found = main_lines(&tracer.stop().json()["functions"][0], "waiting_lines");
        found.sort();
        assert_eq!(
            found,
            (0..8).map(|index| format!("sleep <module> made{index}.py:{}", index + 1)).collect::<Vec<_>>()
        );
    }
}

#[test]
fn suspension_goes_to_the_awaits_and_a_blocking_step_is_reported() {
    for (engine, python) in each_mechanism().into_iter().filter(|(engine, _)| *engine != "watch") {
        let mut workload = Workload::start(&python, "marked_lines");
        let lines = workload.ask("marked_lines.lines()");
        let tracer = Tracer::attach(workload.pid, &format!("--func marked_lines.handler --engine {engine}"));
        workload.ask("marked_lines.run_handlers()");
        let result = tracer.stop().json();
        assert_fits_the_schema(&result);
        let function = &result["functions"][0];
        let context = format!("{engine} on {}", python.label);

        let awaits = [at(&lines, "suspended handler", "long"), at(&lines, "suspended handler", "short")];
        assert_eq!(main_lines(function, "await_lines"), awaits, "{context}");
        assert_eq!(
            function["metrics"]["loop_wait_ns"]["unavailable"].is_string(),
            engine != "hook",
            "{context}"
        );
        let listed = function["explanation"]["await_lines"].as_array().unwrap().iter();
        assert_eq!(
            Some(listed.map(|line| line["time_ns"].as_u64().unwrap()).sum()),
            function["metrics"]["suspended_ns"]["total"].as_u64()
        );
        assert!(is_within(&function["metrics"]["sleep_ns"]["total"], 40e6, 0.2), "{context}");
        let step = &function["explanation"]["blocking_steps"]["longest"][0];
        assert_eq!(place(&step["mostly"]), at(&lines, "handler", "blocks"), "{context}: {step}");
        assert_eq!(step["wall_ns"], function["metrics"]["longest_step_ns"]["max"]);
        assert!(number(&function["metrics"]["longest_step_ns"]["median"]) < 10e6);
        assert!(
            function["bottleneck"]["recommendations"][0]
                .as_str()
                .unwrap()
                .starts_with(&format!("marked_lines.py:{},", lines["long"]))
        );
    }
}

#[test]
fn a_generator_and_a_greenlet_have_only_their_own_waits() {
    for python in [10, 13].map(Python::conda) {
        let mut launched = Launched::start(
            &python,
            "--func marked_lines.numbers --func marked_lines.consumes --func marked_lines.in_a_greenlet",
            "marked_lines",
        );
        let lines = launched.ask("marked_lines.lines()");
        launched.ask("marked_lines.consumes(), marked_lines.run_greenlets()");
        let functions = &launched.finish().json()["functions"];

        let step = at(&lines, "sleep numbers", "step");
        assert_eq!(main_lines(&functions[0], "waiting_lines"), [step.as_str()]);
        assert_eq!(
            functions[0]["bottleneck"]["class"], "sleep",
            "the consumer's time is not the generator's"
        );
        assert_eq!(
            main_lines(&functions[1], "waiting_lines"),
            [at(&lines, "sleep consumes", "consumer"), step]
        );
        let mut own = main_lines(&functions[2], "waiting_lines");
        own.sort();
        assert_eq!(own, ["own", "again"].map(|name| at(&lines, "sleep in_a_greenlet", name)));
        assert!(share(&functions[2], &["suspended"]) > 0.6);
    }
}

#[test]
fn a_native_function_has_its_python_callers_line() {
    let mut workload = Workload::start(&Python::conda(12), "marked_lines");
    let lines = workload.ask("marked_lines.lines()");
    let tracer = Tracer::attach(workload.pid, "--native libc.so:clock_nanosleep");
    workload.ask("marked_lines.naps()");
    assert_eq!(
        main_lines(&tracer.stop().json()["functions"][0], "waiting_lines"),
        [at(&lines, "sleep naps", "nap")]
    );
}
