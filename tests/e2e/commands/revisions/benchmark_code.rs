//! Both sides run the working tree's benchmark code, and never its library code.

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::benchmarks::comparison_outcome;
use crate::support::repository::{Repository, log};

fn library(version: &str) -> String {
    format!("def total(size):\n    {}", log(&format!("'{version}', size")))
}

fn benchmark(size: &str) -> String {
    format!("from shop.cart import total\ndef bench_total():\n    total({size})")
}

/// Commits `files` with an old library, which the working tree then replaces with a new one.
fn shop(files: &[(&str, &str)]) -> Repository {
    let repository =
        Repository::new(&[files, &[("shop/__init__.py", ""), ("shop/cart.py", &library("old"))]].concat());
    repository.write("shop/cart.py", library("new"));
    repository
}

#[test]
fn a_smaller_input_does_not_hide_a_slower_library() {
    let cart = |passes: u32| format!("def total(size):\n    for _ in range(size * {passes}):\n        pass");
    let repository = Repository::new(&[
        ("shop/__init__.py", ""),
        ("shop/cart.py", &cart(1)),
        ("bench.py", &benchmark("3000")),
    ]);
    repository.write_all(&[("shop/cart.py", &cart(2)), ("bench.py", &benchmark("1000"))]);
    let script = "perfx benchmark bench:bench_total --against HEAD --metric work --format json";
    let (code, _, result) = comparison_outcome(&repository.spawn(script).wait());
    assert_eq!(code, Some(1), "{result}");
    assert!((result["comparisons"][0]["ratio"].as_f64().unwrap() - 2.0).abs() < 0.05, "{result}");
    assert_warns(&result, "has changed since HEAD, in bench.py");
}

#[test]
fn a_new_or_outside_benchmark_runs_on_both_sides() {
    let repository = shop(&[]);
    repository.write("timing.py", benchmark("1"));
    std::fs::write(repository.outside("timing.py"), benchmark("1")).unwrap();
    for target in ["timing:bench_total", "$OUTSIDE/timing.py:bench_total", "../${OUTSIDE##*/}/timing.py"] {
        repository.quickly(&format!("perfx benchmark {target} --against HEAD")).json();
        assert_eq!(repository.logged(), ["old 1", "new 1"], "{target}");
    }
}

#[test]
fn a_suite_brings_its_helpers_and_data_but_no_library_code() {
    for (folder, path) in [("shop/tests", "."), ("speed", "speed")] {
        let helpers = if folder == "speed" { "sizes" } else { "shop.tests.sizes" };
        let size = format!(
            "(__import__('{helpers}', fromlist='*').SIZE, open('{folder}/size').read(), open('n.csv').read())"
        );
        let inputs = [format!("{folder}/sizes.py"), format!("{folder}/size")];
        let repository = shop(&[
            (&format!("{folder}/bench_cart.py"), &benchmark(&size)),
            (if folder == "speed" { "README" } else { "shop/tests/__init__.py" }, ""),
            (&inputs[0], "SIZE = 1"),
            (&inputs[1], "1"),
            ("n.csv", "1"),
        ]);
        repository.write_all(&[(&inputs[0], "SIZE = 2"), (&inputs[1], "2"), ("n.csv", "2")]);
        let result = repository.quickly(&format!("perfx benchmark {path} --against HEAD")).json();
        assert_eq!(repository.logged(), ["old (2, '2', '2')", "new (2, '2', '2')"], "{folder}");
        assert_warns(&result, &inputs[0]);
    }
}

#[test]
fn a_changed_script_that_imports_changed_code_is_refused_unless_the_project_imports_it() {
    let repository = shop(&[("timing.py", &benchmark("1")), ("shop/checkout.py", &benchmark("1"))]);
    repository.write_all(&[("timing.py", &benchmark("2")), ("shop/checkout.py", &benchmark("2"))]);
    let run =
        |module: &str| repository.quickly(&format!("perfx benchmark {module}:bench_total --against HEAD"));
    assert_refused(&run("timing"), &["both timing.py and shop/cart.py have changed", "bench_*.py"]);

    run("shop.checkout").json();
    assert_eq!(repository.logged(), ["old 1", "new 2"]);

    repository.write("main.py", "import timing");
    assert_warns(&run("timing").json(), "each side ran its own version of timing.py");
    assert_eq!(repository.logged(), ["old 1", "new 2"]);
}

#[test]
fn a_library_with_a_name_like_a_benchmarks_stays_each_sides_own() {
    let repository = Repository::new(&[
        ("perf_tools/__init__.py", ""),
        ("perf_tools/cart.py", &library("old")),
        ("perf_tools/bench_cart.py", &benchmark("1").replace("shop", "perf_tools")),
    ]);
    repository.write("perf_tools/cart.py", library("new"));
    repository.quickly("perfx benchmark perf_tools --against HEAD").json();
    assert_eq!(repository.logged(), ["old 1", "new 1"]);
}

#[test]
fn a_benchmark_inside_a_library_module_does_not_make_it_benchmark_code() {
    let with_benchmark = |version| format!("{}\ndef bench_total():\n    total(1)", library(version));
    let repository = Repository::new(&[("shop/__init__.py", ""), ("shop/cart.py", &with_benchmark("old"))]);
    repository.write("shop/cart.py", with_benchmark("new"));
    repository.quickly("perfx benchmark . --against HEAD").json();
    assert_eq!(repository.logged(), ["old 1", "new 1"]);
}

#[test]
fn a_changed_benchmark_that_fails_only_at_the_revision_has_no_verdict_and_an_unchanged_one_has_failed() {
    let expecting =
        |answer| format!("from shop import ANSWER\ndef bench_answer():\n    assert ANSWER == {answer}");
    let repository = Repository::new(&[
        ("shop/__init__.py", "ANSWER = 1"),
        ("bench_changed.py", &expecting(1)),
        ("bench_same.py", &expecting(2)),
    ]);
    repository.write_all(&[("shop/__init__.py", "ANSWER = 2"), ("bench_changed.py", &expecting(2))]);
    let finished = repository.quickly("perfx benchmark . --against HEAD");
    let result: serde_json::Value = serde_json::from_str(&finished.stdout).unwrap();
    let statuses = [0, 1].map(|row| result["unmeasured"][row]["status"].as_str());
    assert_eq!((finished.code, statuses), (Some(3), [Some("changed"), Some("failed")]), "{result}");
}

#[test]
fn a_new_import_leaves_the_other_benchmarks_of_its_file_compared() {
    let repository = shop(&[("bench_cart.py", &benchmark("1"))]);
    repository.write("shop/tax.py", "def rate(): pass");
    let both = "from shop.cart import total\nfrom shop import cart, tax\ndef bench_total(): total(1)\ndef bench_rate(): tax.rate()";
    repository.write("bench_cart.py", both);
    let result = repository.quickly("perfx benchmark . --against HEAD").json();
    assert_eq!(repository.logged(), ["old 1", "new 1"]);
    assert_eq!(result["unmeasured"][0]["function"], "bench_cart.py::bench_rate", "{result}");
    assert_eq!(result["unmeasured"][0]["status"], "only_current");
}
