//! A captured value is what Python would give, or else unavailable. Reading it runs no code and changes nothing.

use perfx_tests::python::Python;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use super::support::{pythons, trace, trace_calls};
use crate::support::json::{contains_text, items};

#[test]
fn every_kind_of_object_has_its_value_or_a_reason() {
    for python in pythons() {
        let mut workload = Workload::start(&python, "captured_values");
        let expressions = workload.ask("' --capture '.join(captured_values.EXPRESSIONS)");
        let arguments = format!("--func captured_values.probe --capture {}", expressions.as_str().unwrap());
        let (calls, outcome) = trace_calls(&mut workload, &arguments, "captured_values.probe_all()");
        let [expected, has_run, is_unchanged] = items(&outcome) else { unreachable!() };
        assert_eq!((has_run, is_unchanged), (&json!([]), &json!(true)), "on {}", python.label);
        assert_eq!(calls.len(), items(expected).len());
        for (index, (call, expected)) in calls.iter().zip(items(expected)).enumerate() {
            for (expression, expected) in expected.as_object().unwrap() {
                let found = call["captured"].get(expression).unwrap();
                let is_right = match expected["unavailable"].as_str() {
                    Some(reason) => contains_text(&found["unavailable"], reason),
                    None => found == expected,
                };
                assert!(is_right, "{expression} of case {index} on {}: {found}", python.label);
            }
        }
    }
}

#[test]
fn an_argument_is_read_at_the_start_and_the_result_at_the_end() {
    const FUNCTIONS: &str = "changes has_a_cell variadic takes_a_result fails recurses generator coroutine";
    for python in pythons() {
        let mut workload = Workload::start(&python, "captured_values");
        let selectors = FUNCTIONS.split(' ').map(|name| format!("--func captured_values.{name} "));
        let arguments =
            selectors.collect::<String>() + "--capture len(items) --capture result --capture return";
        let (calls, _) = trace_calls(&mut workload, &arguments, "captured_values.call_each_kind()");
        let outline = |call: &Value| {
            let value = |expression| Some(&call["captured"][expression]).filter(|value| !value.is_object());
            json!([
                call["function"].as_str().unwrap().rsplit('.').next(),
                value("len(items)"),
                value("result")
            ])
        };
        let expected = json!([
            ["changes", 1, "returned"],
            ["has_a_cell", 2, "returned"],
            ["variadic", 3, "returned"],
            ["takes_a_result", 0, "argument"],
            ["fails", 1, null],
            ["recurses", 0, "returned"],
            ["recurses", 1, "returned"],
            ["recurses", 2, "returned"],
            ["generator", 5, "returned"],
            ["generator", 6, null],
            ["coroutine", 3, 1],
            ["coroutine", 2, 2],
            ["coroutine", 1, 3],
        ]);
        assert_eq!(calls.iter().map(outline).collect::<Value>(), expected, "on {}", python.label);
        assert_eq!(calls[3]["captured"]["return"], "returned");
        assert_eq!(calls[4]["captured"]["result"], json!({"unavailable": "the call returned nothing"}));
    }
}

#[test]
fn an_open_call_has_its_arguments_and_an_expression_applies_where_its_argument_is() {
    let mut workload = Workload::start(&Python::conda(12), "captured_values");
    let arguments = "--func captured_values.hangs --func captured_values.probe \
        --capture len(items) --capture value --capture result";
    let (result, _) =
        trace(&mut workload, arguments, "captured_values.start_hanging(), captured_values.probe(5)");
    assert_eq!(result["functions"][0]["open_calls"][0]["captured"], json!({"len(items)": 4}));
    assert_eq!(result["functions"][1]["slowest_calls"][0]["captured"], json!({"value": 5, "result": null}));
}

#[test]
fn objects_that_another_thread_replaces_are_read_whole_without_a_gil() {
    const EXPRESSION: &str = r#"value.name["key"][-1].name"#;
    let mut workload = Workload::start(&Python::free_threaded(), "captured_values");
    let arguments = format!("--func captured_values.probe --timing-only --group-by {EXPRESSION}");
    let (result, has_run) = trace(&mut workload, &arguments, "captured_values.probe_while_changing(4_000)");
    assert_eq!(has_run, json!([]));
    let groups = items(&result["functions"][0]["groups"]);
    let whole = "x".repeat(256) + "…";
    assert_eq!(result["functions"][0]["calls"], 8_000);
    assert!(
        groups.iter().all(|group| group["key"] == whole || group["key"] == "(unavailable)"),
        "{groups:?}"
    );
    assert!(groups.iter().any(|group| group["key"] == whole && group["calls"].as_u64() > Some(4_000)));
}
