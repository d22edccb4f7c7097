//! A glob selects many functions, and their nested calls form a call tree whose times add up.

use std::fmt::Write as _;

use perfx_tests::launched::Launched;
use perfx_tests::python::Python;
use perfx_tests::tracer::{Tracer, perfx};
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::support::builds::each_mechanism;
use crate::support::json::{counts, losses, number, outline};

fn total_self_ns(nodes: &Value) -> u64 {
    let of = |node: &Value| node["self_ns"].as_u64().unwrap() + total_self_ns(&node["children"]);
    nodes.as_array().unwrap().iter().map(of).sum()
}

#[test]
fn nested_calls_form_a_tree_whose_self_times_add_up() {
    for (engine, python) in each_mechanism() {
        let mut workload = Workload::start(&python, "nested_calls");
        let (excluded, expected) = match (engine, python.minor) {
            ("watch", 11) => ("--exclude *.load --exclude *.save", "run 3(_parse 9)"),
            ("watch", 10) => ("--exclude *.save", "run 3(_parse 3, load 6(_parse 6))"),
            _ => ("", "run 3(load 6(_parse 6), save 3(_parse 3))"),
        };
        let tracer = Tracer::attach(
            workload.pid,
            &format!("--func nested_calls.Pipeline.* {excluded} --engine {engine}"),
        );
        workload.ask("[nested_calls.Pipeline().run() for _ in range(3)]");
        let result = tracer.stop().json();
        assert_eq!(outline(&result["tree"]), expected, "{engine} on {}", python.label);
        assert_eq!(result["tree"][0]["wall_ns"], total_self_ns(&result["tree"]));
        let run = &result["tree"][0];
        assert!((12e6..=number(&run["wall_ns"]) - 9e6).contains(&number(&run["self_ns"])), "{run}");
    }
}

#[test]
fn recursion_is_not_counted_twice() {
    for (engine, python) in each_mechanism() {
        let mut workload = Workload::start(&python, "nested_calls");
        let tracer = Tracer::attach(
            workload.pid,
            &format!("--func nested_calls.descend --func nested_calls.bounce --engine {engine}"),
        );
        let outermost_ns = number(&workload.ask("nested_calls.timed(nested_calls.descend, 20)"));
        let result = tracer.stop().json();
        let descend = &result["functions"][0];
        assert_eq!(outline(&result["tree"]), "descend 21(bounce 20)", "{engine} on {}", python.label);
        assert_eq!(descend["recursive_calls"], 20);
        assert!((21e6..=outermost_ns).contains(&number(&descend["metrics"]["wall_ns"]["total"])));
        assert_eq!(descend["metrics"]["wall_ns"]["total"], total_self_ns(&result["tree"]));
    }
}

#[test]
fn a_coroutines_children_stay_under_it_across_awaits() {
    // The watch engine on 3.11 has too few debug registers for both functions.
    for (engine, python) in
        each_mechanism().into_iter().filter(|(engine, python)| *engine != "watch" || python.minor > 11)
    {
        let mut workload = Workload::start(&python, "coroutines");
        let tracer = Tracer::attach(
            workload.pid,
            &format!("--func coroutines.parent --func coroutines.leaf --engine {engine}"),
        );
        workload.ask("coroutines.run_parents_and_leaves()");
        let tree = &tracer.stop().json()["tree"];
        assert_eq!(outline(tree), "leaf 10, parent 10(leaf 20)", "{engine} on {}", python.label);
        assert_eq!(tree[0]["wall_ns"], total_self_ns(&json!([tree[0]])));
    }
}

#[test]
fn a_thousand_functions_can_be_traced_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let methods = (0..1001).fold(String::new(), |mut text, index| {
        writeln!(text, "    def step{index}(self): pass").unwrap();
        text
    });
    std::fs::write(folder.path().join("wide.py"), format!("class Wide:\n{methods}")).unwrap();
    let import =
        format!("sys.path.append({:?}), (wide := __import__('wide'))", folder.path().to_str().unwrap());
    let work = "len([getattr(wide.Wide(), f'step{n}')() for n in range(1001) for _ in range(n % 7)])";
    let expected: Value =
        (0..1000).map(|index| (format!("wide.Wide.step{index}"), json!([index % 7, 0]))).collect();
    let selectors = "--func wide.Wide.* --exclude *.step1000";

    for (engine, python) in each_mechanism().into_iter().filter(|(engine, _)| *engine != "watch") {
        let mut workload = Workload::start(&python, "service");
        workload.ask(&import);
        let tracer = Tracer::attach(workload.pid, &format!("{selectors} --engine {engine}"));
        workload.ask(work);
        let mut runs = vec![tracer.stop()];
        if engine == "hook" {
            let mut launched = Launched::start(&python, selectors, "");
            launched.ask(&format!("{import}, {work}"));
            runs.push(launched.finish());
        }
        for finished in runs {
            assert!(finished.stderr.contains("wide.Wide.* matches 1000 functions"), "{}", finished.stderr);
            let result = finished.json();
            assert!(
                counts(&result) == expected && losses(&result).is_empty(),
                "{engine} on {}",
                python.label
            );
        }
    }
}

#[test]
fn the_console_shows_many_functions_in_a_table_and_a_tree() {
    let mut workload = Workload::start(&Python::conda(12), "nested_calls");
    let tracer = Tracer::armed(&mut perfx(&format!(
        "trace --pid {} --func nested_calls.* --engine hook",
        workload.pid
    )));
    workload.ask("nested_calls.Pipeline().run(), nested_calls.descend(1)");
    let report = tracer.stop().stdout;
    for text in ["6 of 10 functions were called", "Call tree", "      nested_calls.Pipeline._parse"] {
        assert!(report.contains(text), "no {text:?} in {report}");
    }
}
