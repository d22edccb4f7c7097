//! `perfx complexity` fits a model to a function's time and memory.
//!
//! `cargo xtask bench complexity` measures how often the model is right.

use serde_json::{Value, json};

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::benchmarks::{benchmark_project, json_result};

const QUICK: &str = "--timing-only --budget 1s";

fn sizes(result: &Value) -> Value {
    result["functions"][0]["complexity"]["points"]
        .as_array()
        .unwrap()
        .iter()
        .map(|point| point["size"].clone())
        .collect()
}

#[test]
fn time_and_memory_have_their_own_models_and_the_workload_is_not_timed() {
    let project = benchmark_project();
    let found = &json_result(
        &project,
        "complexity benchmarked:spins_for_pairs --workload n --timing-only --budget 2s",
    )["functions"][0]["complexity"];
    assert_eq!(
        json!([found["label"], found["best_model"], found["memory"]["best_model"]]),
        json!(["Empirical Complexity Estimate", "O(n^2)", "O(n)"]),
        "{found}"
    );
    let arguments = format!(
        "complexity benchmarked:spins_regardless --workload benchmarked:slow_to_make --fresh-args --sizes 10,100,1000,5000 {QUICK}"
    );
    let found = &json_result(&project, &arguments)["functions"][0]["complexity"];
    assert_eq!(
        json!([found["candidates"], found["memory"]["best_model"]]),
        json!([["O(1)"], "O(1)"]),
        "{found}"
    );
    let console = project.run("report benchmarked.spins_regardless --format console").stdout;
    assert!(
        ["Empirical Complexity Estimate", "Time:   O(1)", "not a proof"]
            .iter()
            .all(|text| console.contains(text)),
        "{console}"
    );
}

#[test]
fn each_form_of_workload_gives_the_inputs_real_size() {
    let project = benchmark_project();
    for (function, workload, expected) in [
        ("builtins:len", "lambda n: 'ab' * n", [2, 4, 6, 8]),
        ("builtins:len", "tuple(range(n))", [1, 2, 3, 4]),
        ("builtins:len", "benchmarked.slow_to_make", [1, 2, 3, 4]),
        ("operator:contains", "([0] * n, 1)", [1, 2, 3, 4]),
        ("builtins:len --setup |import pandas|", "pandas.DataFrame({'a': range(n), 'b': 0})", [1, 2, 3, 4]),
        ("numpy:sum", "numpy.ones((n, n))", [1, 4, 9, 16]),
    ] {
        let result = json_result(
            &project,
            &format!("complexity {function} --workload |{workload}| --sizes 4,2,1,3 {QUICK}"),
        );
        assert_eq!(sizes(&result), json!(expected), "{workload}");
        if expected[3] == 16 {
            assert_warns(&result, "not in proportion to n");
        }
    }
}

#[test]
fn a_function_that_changes_its_input_gets_a_fresh_one() {
    let result = json_result(
        &benchmark_project(),
        &format!(
            "complexity benchmarked:sorts --workload |list(range(n, 0, -1))| --sizes 1,10,100,1000 {QUICK}"
        ),
    );
    assert_eq!(result["functions"][0]["complexity"]["fresh_args"], true);
}

#[test]
fn it_needs_a_workload_that_works_and_enough_sizes() {
    for (arguments, text) in [
        ("", "--workload"),
        ("--workload nowhere(n)", "NameError"),
        ("--workload n --sizes 1,2,2,3", "3 different sizes"),
        ("--workload n --sizes 0", "from 1 up"),
    ] {
        assert_refused(
            &benchmark_project().run(&format!("complexity benchmarked:allocates {arguments}")),
            &[text],
        );
    }
}
