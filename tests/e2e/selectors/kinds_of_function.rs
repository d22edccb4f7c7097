//! Selectors reach every kind of function and method, and `perfx list` shows them.

use perfx_tests::launched::Launched;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};

use crate::support::json::counts;
use crate::support::processes::start_service;

fn list(pid: u32, pattern: &str) -> Vec<Value> {
    tracer::run(&format!("list --pid {pid} --format json {pattern}")).json()["functions"]
        .as_array()
        .unwrap()
        .clone()
}

fn notes(pid: u32, selector: &str) -> String {
    Tracer::attach(pid, &format!("--func {selector}")).stop().json()["functions"][0]["notes"].to_string()
}

#[test]
fn each_shape_resolves_to_its_own_code() {
    for python in Python::versions() {
        let mut workload = Workload::start(&python, "shapes.kinds");
        let expected = workload.ask("shapes.kinds.calls_and_lines()");
        let names: Vec<&String> = expected.as_object().unwrap().keys().collect();
        assert_eq!(names.len(), 20);
        for pair in names.chunks(2) {
            let tracer = Tracer::attach(
                workload.pid,
                &format!("--func shapes.kinds.{} --func shapes.kinds:{}", pair[0], pair[1]),
            );
            workload.ask("shapes.kinds.call_all()");
            let result = tracer.stop().json();
            for (name, function) in pair.iter().zip(result["functions"].as_array().unwrap()) {
                assert_eq!(function["name"], format!("shapes.kinds.{name}"));
                assert_eq!(
                    json!([function["calls"], function["line"]]),
                    expected[name],
                    "{name} on {}",
                    python.label
                );
                assert!(function["file"].as_str().unwrap().ends_with("shapes/kinds.py"));
            }
        }

        let listed = list(workload.pid, "shapes.*");
        for name in names {
            let listed_name = format!("shapes.kinds.{name}");
            let entry = listed.iter().find(|entry| entry["name"] == listed_name);
            assert_eq!(
                entry.map(|entry| &entry["line"]),
                Some(&expected[name][1]),
                "{name} on {}",
                python.label
            );
        }
    }
}

#[test]
fn a_launched_command_resolves_the_same_shapes_before_their_first_call() {
    for python in Python::for_engine("hook") {
        let expected = Workload::start(&python, "shapes.kinds").ask("shapes.kinds.calls_and_lines()");
        let names = || {
            expected
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, truth)| (format!("shapes.kinds.{name}"), &truth[0]))
        };
        let each: Vec<String> = names().map(|(name, _)| format!("--func {name}")).collect();
        for arguments in [each.join(" "), "--func shapes.*".to_owned()] {
            let mut launched = Launched::start(&python, &arguments, "shapes.kinds");
            launched.ask("shapes.kinds.call_all()");
            let found = counts(&launched.finish().json());
            // A glob reports a function under its own name, and not under an alias.
            for (name, calls) in
                names().filter(|(name, _)| !(arguments.contains('*') && name.ends_with("partial")))
            {
                assert_eq!(&found[&name][0], calls, "{name} by {arguments} on {}", python.label);
            }
        }
    }
}

#[test]
fn shared_code_and_skipped_wrappers_are_pointed_out() {
    for python in [9, 12, 15].map(Python::conda) {
        let workload = Workload::start(&python, "shapes.kinds");
        let notes = |name| notes(workload.pid, &format!("shapes.kinds.{name}"));
        assert!(notes("Base.method").contains("inherited by Heir, Sibling:"));
        assert!(
            notes("Heir.method").contains("inherited from Base")
                && notes("Heir.method").contains("by Sibling:")
        );
        assert!(notes("instance.method").contains("all of its instances"));
        assert!(notes("hidden").contains("the wrapper shapes.kinds.wrapper is left out"));
        assert!(notes("cached").contains("functools._lru_cache_wrapper is left out"));
        assert!(notes("Base.value").contains("Base.value.setter"));
        assert_eq!(notes("Rebel.method"), "[]");
    }
}

#[test]
fn a_script_answers_to_main_and_to_its_file_name() {
    let mut workload = start_service();
    for name in ["__main__.in_the_script", "driver.in_the_script"] {
        let tracer = Tracer::attach(workload.pid, &format!("--func {name}"));
        workload.ask("in_the_script()");
        let finished = tracer.stop();
        assert_eq!(finished.json()["functions"][0]["calls"], 1);
        let file = workload::folder().join("driver.py");
        assert!(
            finished.stderr.contains(&format!("{name} is at {}:8", file.display())),
            "{}",
            finished.stderr
        );
        assert_eq!(list(workload.pid, name.replace("script", "*").as_str())[0]["name"], name);
    }
}

#[test]
fn list_says_what_cannot_be_traced() {
    let workload = start_service();
    let engines = |pattern| {
        list(workload.pid, pattern).iter().map(|entry| entry["engines"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(engines("kinds.takes"), [json!(["watch", "hook"])]);
    assert_eq!(engines("kinds.generator"), [json!(["hook"])]);
    assert!(engines("no_such_thing").is_empty());
    let everything = tracer::run(&format!("list --pid {}", workload.pid)).stdout;
    assert!(
        everything.contains("json.decoder.JSONDecoder.decode ") && everything.contains("it is a generator")
    );
}

#[test]
fn names_from_the_target_stay_text() {
    let workload = start_service();
    let trace = format!("trace --pid {} --func shapes.kinds.in_a_hostile_file --duration 1ms", workload.pid);
    for finished in [tracer::run(&trace), tracer::run(&format!("list --pid {} hostile", workload.pid))] {
        assert!(finished.stdout.contains("a\\u{1b}[2J\\n\u{fffd}.py"), "{finished:?}");
        assert!(!finished.stdout.contains('\x1b') && !finished.stderr.contains('\x1b'));
    }
    assert_eq!(list(workload.pid, "hostile")[0]["file"], "a\x1b[2J\n\u{fffd}.py");
}
