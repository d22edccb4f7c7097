//! `perfx benchmark` and `perfx overhead` measure a function that they call themselves.

use std::os::unix::fs::{MetadataExt, chown};

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use serde_json::json;

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::benchmarks::{QUICK_BENCHMARK, benchmark_project, json_result, take_logged_calls};
use crate::support::json::{is_within, number, place};
use crate::support::processes::wait_until;
use crate::support::users::{NOBODY, as_user, public_copy};

#[test]
fn the_statistics_agree_with_numpy_and_scipy() {
    let project = benchmark_project();
    for file in ["first", "second"] {
        assert_eq!(project.run(&format!("benchmark benchmarked:uneven --timing-only --iterations 20 --processes 4 --output {file}.json")).code, Some(0));
    }
    project.run("compare first.json second.json --output compared.json");
    let pairs = project.ask(
        "import json, numpy as np; from scipy import stats
load = lambda name: json.load(open(name + '.json'))
first, second = (load(name)['functions'][0] for name in ('first', 'second'))
times = lambda side, key: np.array([one[key] for one in side['benchmark']['samples']])
wall, found, summary = times(first, 'wall_ns'), first['metrics']['wall_ns'], first['benchmark']
pairs = [(found[key], getattr(np, key)(wall)) for key in ('min', 'max', 'mean', 'median')]
pairs += [(found[f'p{rank}'], np.percentile(wall, rank)) for rank in (90, 95, 99)]
pairs += [(found['stddev'], wall.std(ddof=1)), (found['total'], wall.sum()), (summary['calls_per_second'], 1e9 / wall.mean())]
means = wall.mean(axis=1)
pairs += zip(summary['interval_ns'], stats.t.interval(0.95, 3, means.mean(), stats.sem(means)))
low, high = np.percentile(wall, [25, 75]) + np.array([-1.5, 1.5]) * stats.iqr(wall)
pairs += [(sum(one['wall_ns'] for one in summary['outliers']), wall[(wall < low) | (wall > high)].sum())]
def levelled(side):
    cpu = np.minimum(times(side, 'cpu_ns'), times(side, 'wall_ns'))
    return times(side, 'wall_ns') - cpu + cpu * np.median(times(first, 'reference_ns')) / times(side, 'reference_ns')
def welch(figure):
    later, earlier = (np.log(np.median(figure(side), axis=1)) for side in (second, first))
    return np.exp(stats.ttest_ind(later, earlier, equal_var=False).confidence_interval())
both = np.array([welch(lambda side: times(side, 'wall_ns')), welch(levelled)])
ratios, margin = np.sqrt(both.prod(axis=1)), np.sqrt(both[:, 1] / both[:, 0]).min()
pairs += zip(load('compared')['comparisons'][0]['interval'], [ratios.min() / margin, ratios.max() * margin])
print(json.dumps([[float(one) for one in pair] for pair in pairs]))",
    );
    assert_eq!(pairs.as_array().unwrap().len(), 15);
    assert!(
        pairs.as_array().unwrap().iter().all(|pair| is_within(&pair[0], number(&pair[1]), 1e-6)),
        "{pairs}"
    );
    assert!(
        number(&project.json("first.json")["functions"][0]["metrics"]["wall_ns"]["max"]) >= 50e6,
        "outliers are kept"
    );
}

#[test]
fn the_default_is_five_warm_ups_and_thirty_calls_in_six_processes() {
    let project = benchmark_project();
    let mut command = project.command("benchmark benchmarked.logs --timing-only --format json");
    let result = Tracer::spawn(command.env("OMP_NUM_THREADS", "3")).wait().json();
    // Each process makes five warm-up calls, five timed calls, and one more to measure memory.
    assert_eq!(take_logged_calls(&project), [5 + 5 + 1; 6]);
    let function = &result["functions"][0];
    let environment = &result["environment"];
    assert_eq!(
        json!([result["kind"], function["name"], function["calls"]]),
        json!(["benchmark", "benchmarked.logs", 30])
    );
    assert!(
        number(&function["metrics"]["cpu_ns"]["median"])
            < 0.2 * number(&function["metrics"]["wall_ns"]["median"])
    );
    assert_eq!(environment["thread_settings"], json!({"OMP_NUM_THREADS": "3"}));
    assert_eq!(environment["python"], project.python.evaluate("sys.version.split()[0]"));
    assert!(!project.path("__pycache__").exists());
}

#[test]
fn each_kind_of_function_is_timed_whole_on_old_and_new_pythons() {
    let project = benchmark_project();
    for python in ["3.8", "3.15"].map(Python::named) {
        for (arguments, kind, least_ns, most_ns) in [
            ("benchmarked:short", "function", 1e6, 1.1e6),
            ("benchmarked.Shelf.count", "function", 1.0, 500.0),
            ("benchmarked:awaits", "coroutine", 3e6, 5e6),
            ("benchmarked:starts_a_task", "coroutine", 3e6, 5e6),
            ("benchmarked:yields", "generator", 2e6, 2.2e6),
            (
                "benchmarked:consumes --fresh-args --setup |three = 3| --args |(short() or [three],)|",
                "function",
                1e5,
                1.5e5,
            ),
            ("benchmarked:prints_junk", "function", 1e3, 1e7),
        ] {
            let result = json_result(
                &project,
                &format!("benchmark {arguments} {QUICK_BENCHMARK} --python {}", python.executable.display()),
            );
            let function = &result["functions"][0];
            let wall = &result["functions"][0]["metrics"]["wall_ns"];
            assert!(
                function["kind"] == kind && (least_ns..most_ns).contains(&number(&wall["min"])),
                "{arguments} on {}: {wall}",
                python.label
            );
        }
    }
}

#[test]
fn peak_memory_is_measured_and_an_unreliable_run_is_warned_of() {
    let project = benchmark_project();
    let peak = &json_result(
        &project,
        &format!("benchmark benchmarked:allocates --args 5_000_000 {QUICK_BENCHMARK}"),
    )["functions"][0]["metrics"]["peak_memory_bytes"];
    assert!(is_within(&peak["median"], 5e6, 0.001), "{peak}");
    assert_warns(
        &json_result(
            &project,
            &format!("benchmark benchmarked:appends --args [] --shared-args {QUICK_BENCHMARK}"),
        ),
        "--shared-args",
    );
    assert_warns(
        &json_result(&project, "benchmark benchmarked:cold --warmup 0 --iterations 18 --timing-only"),
        "too little warm-up",
    );
}

#[test]
fn a_change_inside_an_object_or_a_table_is_noticed() {
    let project = benchmark_project();
    project.write("tables.py", "import pandas\ndef thins(table): table.drop_duplicates(inplace=True)\ndef reads(table): return table.b.max()");
    for (arguments, is_changed) in [
        ("benchmarked:drains --args Basket()", true),
        ("builtins:id --setup |import benchmarked| --args benchmarked.Basket()", false),
        ("tables:thins --args |pandas.DataFrame({'a': 'x', 'b': [1.5, 1.5]})|", true),
        ("tables:reads --args |pandas.DataFrame({'a': 'x', 'b': [1.5, 1.5]})|", false),
    ] {
        let result =
            json_result(&project, &format!("benchmark {arguments} --timing-only --iterations 2 --warmup 0"));
        assert_eq!(result["functions"][0]["benchmark"]["fresh_args"], is_changed, "{arguments}");
    }
}

#[test]
fn with_privileges_a_separate_pass_adds_telemetry_for_one_call() {
    let project = benchmark_project();
    let function = &json_result(&project, "benchmark time:sleep --args 0.002 --iterations 4 --processes 2")["functions"]
        [0];
    assert_eq!(function["bottleneck"]["class"], "sleep", "{}", function["bottleneck"]);
    assert!(
        is_within(&function["metrics"]["sleep_ns"]["median"], 2.1e6, 0.1),
        "{}",
        function["metrics"]["sleep_ns"]
    );
    let function =
        &json_result(&project, "benchmark benchmarked:short --iterations 4 --processes 2")["functions"][0];
    assert!(place(&function["explanation"]["hot_lines"][0]).starts_with("spin benchmarked.py:"));
}

#[test]
fn it_needs_no_root_and_under_sudo_the_function_and_the_store_are_the_users() {
    let Some(python) = Python::system() else { return };
    let copy = public_copy();
    let project = benchmark_project();
    chown(&project.folder, Some(NOBODY), Some(NOBODY)).unwrap();
    let arguments = format!(
        "benchmark benchmarked:owner --iterations 2 --format json --python {}",
        python.executable.display()
    );
    let mut under_sudo = project.command(&arguments);
    Tracer::spawn(under_sudo.env("SUDO_UID", NOBODY.to_string())).wait().json();
    let stored = std::fs::read_dir(project.path("store")).unwrap().flatten();
    assert_eq!(stored.map(|file| file.metadata().unwrap().uid()).collect::<Vec<_>>(), [NOBODY]);

    let as_nobody = |arguments: &str| {
        Tracer::spawn(
            project.enter(as_user(NOBODY, "", &copy.path().join("perfx")).args(arguments.split(' '))),
        )
        .wait()
        .json()
    };
    assert_eq!(as_nobody("report benchmarked.owner")["kind"], "benchmark");
    let unprivileged = as_nobody(&arguments);
    assert!(
        unprivileged["functions"][0]["metrics"]["page_faults"]["unavailable"]
            .as_str()
            .unwrap()
            .contains("missing privilege")
    );
    assert!(
        as_nobody(&arguments.replacen("benchmark", "overhead", 1))["engines"][0]["unavailable"]
            .as_str()
            .unwrap()
            .contains("missing privilege")
    );
}

#[test]
fn a_function_that_fails_is_exit_3_with_its_traceback() {
    let project = benchmark_project();
    project.write("broken.py", "raise KeyError('at import')");
    for (arguments, texts) in [
        ("benchmarked:raises", ["in raises", r"ValueError: no \u{1b}[31mgood"]),
        ("benchmarked:crashes", ["in crashes", "signal 11"]),
        ("benchmarked:exits", ["crashed", "status 7"]),
        ("benchmarked:hangs --timeout 200ms", ["in hangs", "--timeout"]),
        ("broken:f", ["broken.py", "importing broken.f raised KeyError"]),
    ] {
        let finished = project.run(&format!("benchmark {arguments}"));
        assert_eq!((finished.code, &*finished.stdout), (Some(3), ""), "{finished:?}");
        assert!(
            texts.iter().all(|text| finished.stderr.contains(text))
                && !finished.stderr.contains("<perfx>")
                && !finished.stderr.contains("<string>"),
            "{}",
            finished.stderr
        );
    }
    assert!(!project.path("store").exists());
}

#[test]
fn no_worker_outlives_perfx() {
    for signal in [rustix::process::Signal::INT, rustix::process::Signal::KILL] {
        let project = benchmark_project();
        let tracer = Tracer::spawn(&mut project.command("benchmark benchmarked:hangs"));
        wait_until(|| project.read("calls.log").ends_with('\n'));
        tracer.signal(signal);
        tracer.wait();
        let status = format!("/proc/{}/status", project.read("calls.log").trim());
        wait_until(|| std::fs::read_to_string(&status).map_or(true, |status| status.contains("zombie")));
    }
}

#[test]
fn a_request_that_cannot_be_met_is_exit_2_and_calls_nothing() {
    let project = benchmark_project();
    project.write("pyproject.toml", "[tool.perfx.functions.\"benchmarked.logs\"]\nrepeatable = false");
    project.write(
        "alias.py",
        "import functools, benchmarked\nother = benchmarked.logs\nbound = functools.partial(benchmarked.charges, 1)",
    );
    for (arguments, text) in [
        ("benchmark mesured:short", "No module named 'mesured'"),
        ("benchmark benchmarked.shrot", "did you mean short"),
        ("benchmark benchmarked:calls", "not a function"),
        ("benchmark benchmarked:short --args (", "--args failed: SyntaxError"),
        ("benchmark benchmarked:short --setup 1/0", "--setup failed: ZeroDivisionError"),
        ("benchmark benchmarked:short --iterations 1", "a single run is never a benchmark"),
        ("benchmark benchmarked:short --python /bin/true", "does not work as a Python"),
        ("benchmark benchmarked:short --format junit", "only a comparison"),
        ("benchmark benchmarked:charges", "not repeatable"),
        ("benchmark benchmarked:logs", "not repeatable"),
        ("benchmark alias:bound", "not repeatable"),
        ("benchmark alias:other", "not repeatable"),
        ("benchmark benchmarked:hangs --vs benchmarked:charges", "not repeatable"),
        ("baseline benchmarked.charges", "not repeatable"),
        ("overhead benchmarked:charges", "not repeatable"),
        ("complexity benchmarked:charges --workload n", "not repeatable"),
    ] {
        assert_refused(&project.run(arguments), &[text]);
    }
    assert_eq!(project.read("calls.log"), "");
}

#[test]
fn flags_come_before_a_functions_settings_and_those_before_the_general_ones() {
    let project = benchmark_project();
    project.write("pyproject.toml", "\u{feff}[tool.perfx]\r\nmemory = false\r\ncpu = false\r\n[tool.perfx.benchmark]\r\nwarmup = 2\r\niterations = 9\r\n[tool.perfx.functions.\"benchmarked:logs\"]\r\niterations = 4\r\n");
    let metrics =
        &json_result(&project, "benchmark benchmarked:logs --processes 2")["functions"][0]["metrics"];
    assert_eq!(take_logged_calls(&project), [2 + 2; 2]);
    assert!(
        ["cpu_ns", "peak_memory_bytes"]
            .iter()
            .all(|&key| metrics[key]["unavailable"].as_str().unwrap().contains("pyproject.toml"))
    );
    json_result(&project, "benchmark benchmarked:logs --processes 2 --iterations 2 --warmup 3");
    assert_eq!(take_logged_calls(&project), [3 + 1; 2]);

    project.write("pyproject.toml", "[tool.perfx.benchmark]\n\nwarmups = 2");
    project.write("below/.keep", "");
    let finished =
        Tracer::spawn(project.command("benchmark time:time").current_dir(project.path("below"))).wait();
    assert_refused(&finished, &["pyproject.toml, line 3", "did you mean warmup?"]);
}

#[test]
fn overhead_is_given_for_each_engine_that_can_be_used() {
    let result = json_result(
        &benchmark_project(),
        "overhead benchmarked:nothing --iterations 4 --processes 2 --warmup 1",
    );
    let engines = result["engines"].as_array().unwrap();
    assert_eq!(
        engines.iter().map(|one| one["engine"].as_str().unwrap()).collect::<Vec<_>>(),
        ["watch", "hook", "usdt", "uprobe"]
    );
    // A trap into the kernel takes longer than 200 ns on any machine.
    assert!(
        engines[..2].iter().all(|one| number(&one["added_ns"]) > 200.0)
            && engines[2..].iter().all(|one| one["unavailable"].is_string()),
        "{result}"
    );
}
