//! perfx's counts are exact in real programs: Django, process pools, pandas and CPython's own tests.
//!
//! The true counts come from `workloads/call_counter`, which runs in the very process that perfx traces.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use perfx_tests::launched::Launched;
use perfx_tests::python::{self, Python, TOOLS_MINOR, WEB_MINORS};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};

use crate::support::json::losses;

/// Maps each function's name to its calls and its errors. The errors of a generator or a coroutine are not
/// counted.
type TrueCounts = BTreeMap<String, (u64, Option<u64>)>;

struct Program<'a> {
    python: &'a Python,
    /// The modules to import, separated by spaces. The first one must have a function `run()`.
    imports: &'a str,
    /// A Python expression to evaluate before the trace begins.
    prepare: &'a str,
    /// The modules in which the hook engine traces every function.
    counted: &'a str,
    /// The busiest functions. The watch engine traces as many of them as fit in its debug registers.
    watched: [&'a str; 4],
    follows_children: bool,
}

impl Program<'_> {
    fn add_driver<'c>(&self, command: &'c mut Command, folder: &Path) -> &'c mut Command {
        let mut path = vec![workload::folder().join("call_counter"), python::site_folder(self.python.minor)];
        if self.python.minor == TOOLS_MINOR {
            path.push(python::tools_folder());
        }
        command.env("PYTHONPATH", std::env::join_paths(path).unwrap());
        command
            .env("CALL_COUNTER_FOLDER", folder)
            .env("CALL_COUNTER_MODULES", self.counted)
            .current_dir(folder);
        command.arg(workload::folder().join("driver.py")).args(self.imports.split(' '))
    }

    fn start(&self, folder: &Path) -> Workload {
        let mut workload = Workload::spawn(self.add_driver(&mut self.python.command(), folder));
        workload.ask(self.prepare);
        workload
    }

    fn run(&self) -> String {
        format!("{}.run()", self.imports.split(' ').next().unwrap())
    }

    fn arguments(&self, selectors: impl Iterator<Item = String>) -> String {
        let mut words: Vec<String> = selectors.map(|selector| format!("--func {selector}")).collect();
        if !self.follows_children {
            words.push("--no-subprocesses".to_owned());
        }
        words.join(" ")
    }

    /// Adds up the call counter's files in `folder`: those of the process `root`, and of its children if they
    /// are followed.
    fn true_counts(&self, folder: &Path, root: u32) -> TrueCounts {
        let mut true_counts = TrueCounts::new();
        for file in fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()) {
            let is_roots = file.file_name().unwrap().to_string_lossy().starts_with(&format!("{root}-"));
            if file.extension().is_none_or(|extension| extension != "names")
                || !(is_roots || self.follows_children)
            {
                continue;
            }
            let counts = fs::read(file.with_extension("counts")).unwrap();
            for (line, pair) in fs::read_to_string(file).unwrap().lines().zip(counts.chunks(16)) {
                let (name, kind) = line.split_once(' ').unwrap();
                let [calls, errors] =
                    [0, 8].map(|at| u64::from_le_bytes(pair[at..at + 8].try_into().unwrap()));
                let (all_calls, all_errors) = true_counts.entry(name.to_owned()).or_insert((0, Some(0)));
                *all_calls += calls;
                *all_errors = if kind == "plain" { all_errors.map(|earlier| earlier + errors) } else { None };
            }
        }
        true_counts
    }

    /// Attaches the watch engine, checks its counts, and returns the result of the program's `run()`.
    fn watch(&self) -> Value {
        let folder = tempfile::tempdir().unwrap();
        let mut workload = self.start(folder.path());
        let capacity = match self.python.minor {
            ..=10 => 3,
            11 => 2,
            _ => 4,
        };
        let watched = &self.watched[..capacity];
        let tracer =
            Tracer::attach(workload.pid, &self.arguments(watched.iter().map(|&name| name.to_owned())));
        let before = self.true_counts(folder.path(), workload.pid);
        let outcome = workload.ask(&self.run());
        let result = tracer.stop().json();
        let mut true_counts = self.true_counts(folder.path(), workload.pid);
        true_counts.retain(|name, _| watched.contains(&name.as_str()));
        for (function, (calls, errors)) in &mut true_counts {
            let (earlier_calls, earlier_errors) = before[function];
            *calls -= earlier_calls;
            *errors = errors.zip(earlier_errors).map(|(all, old)| all - old);
            assert!(*calls > 0, "{function:?} is never called");
        }
        assert_eq!(true_counts.len(), watched.len());
        self.assert_equal(&result, &true_counts);
        outcome
    }

    /// Traces the program with the hook engine from its first import to its exit, checks the counts, and
    /// returns the result of the program's `run()`.
    fn hook(&self) -> Value {
        let folder = tempfile::tempdir().unwrap();
        let arguments = self.arguments(self.counted.split(' ').map(|module| format!("{module}.*")));
        let mut launched = Launched::spawn(self.python, &arguments, |command| {
            self.add_driver(command.arg(&self.python.executable), folder.path());
        });
        launched.ask(self.prepare);
        let outcome = launched.ask(&self.run());
        let root = launched.workload.pid;
        self.assert_equal(&launched.finish().json(), &self.true_counts(folder.path(), root));
        outcome
    }

    /// Compares the counts of every function. That includes the functions that were never called, so the
    /// check also fails if perfx reports a call that did not happen.
    fn assert_equal(&self, result: &Value, true_counts: &TrueCounts) {
        let functions = result["functions"].as_array().unwrap().iter();
        let by_name: BTreeMap<&str, &Value> =
            functions.map(|one| (one["name"].as_str().unwrap(), one)).collect();
        let mut mismatches = Vec::new();
        for (name, &(calls, errors)) in true_counts {
            let found = by_name.get(name.as_str()).map_or((0, errors.and(Some(0))), |one| {
                assert_eq!(one["coverage"], 1.0, "{name} on {}: {}", self.python.label, result["warnings"]);
                let count = |key: &str| one[key].as_u64().unwrap();
                (count("calls") + count("open_call_count"), errors.and(Some(count("errors"))))
            });
            if found != (calls, errors) {
                mismatches.push(format!("{name} had {:?}, and perfx has {found:?}", (calls, errors)));
            }
        }
        let calls: u64 = true_counts.values().map(|(calls, _)| calls).sum();
        let summary = format!("{} on {}: {calls} calls", result["functions"][0]["engine"], self.python.label);
        eprintln!("{summary} of {} functions", true_counts.values().filter(|(calls, _)| *calls > 0).count());
        assert!(
            calls >= 100 && mismatches.is_empty() && losses(result).is_empty(),
            "{summary}: {mismatches:#?} {:?}",
            losses(result)
        );
    }
}

fn serve_with_django(python: &Python) {
    let program = Program {
        python,
        imports: "django_site",
        prepare: "0",
        counted: "django_site django.core.handlers django.urls django.template.base django.db.models.query",
        watched: [
            "django_site.book",
            "django.urls.resolvers.URLResolver.resolve",
            "django.template.base.Node.render_annotated",
            "django.db.models.query.QuerySet._fetch_all",
        ],
        follows_children: true,
    };
    let statuses = json!({"200": 60, "404": 40, "500": 20});
    assert_eq!([program.watch(), program.hook()], [statuses.clone(), statuses]);
}

#[test]
fn django_is_counted_exactly() {
    serve_with_django(&Python::conda(WEB_MINORS[1]));
}

fn work_in_pools(python: &Python) {
    let program = Program {
        python,
        imports: "process_pools",
        prepare: "process_pools.start()",
        counted: "process_pools multiprocessing.pool",
        watched: [
            "process_pools.steps",
            "multiprocessing.pool.mapstar",
            "multiprocessing.pool.MapResult._set",
            "process_pools.job",
        ],
        follows_children: true,
    };
    assert_eq!(program.watch(), program.hook());
}

#[test]
fn pools_of_each_kind_are_counted_exactly() {
    work_in_pools(&Python::conda(10));
}

#[test]
fn a_pandas_job_is_counted_exactly() {
    let program = Program {
        python: &Python::conda(TOOLS_MINOR),
        imports: "pandas_job",
        prepare: "0",
        counted: "pandas_job pandas.core.series pandas.core.apply pandas.core.internals pandas.core.reshape.merge",
        watched: [
            "pandas_job.margin",
            "pandas.core.series.Series.__getitem__",
            "pandas.core.series.Series.__init__",
            "pandas.core.internals.managers.SingleBlockManager.internal_values",
        ],
        follows_children: true,
    };
    assert_eq!(program.watch(), program.hook());
}

fn run_the_suite(python: &Python, modules: &str, watched: [&str; 4]) {
    let program = Program {
        python,
        imports: &format!("cpython_test_suite {modules}"),
        prepare: "0",
        counted: &format!("unittest.case {modules}"),
        watched,
        follows_children: false,
    };
    let folder = tempfile::tempdir().unwrap();
    // The call counter itself may break a few tests, so an untraced run is the baseline.
    let untraced = program.start(folder.path()).ask(&program.run());
    assert!(
        untraced["run"].as_u64() > Some(100) && untraced["failed"].as_array().unwrap().len() < 5,
        "{untraced}"
    );
    eprintln!("untraced: {untraced}");
    assert_eq!([program.watch(), program.hook()], [untraced.clone(), untraced], "{}", python.label);
}

/// Returns the builds that have CPython's test suite, with Debian's first. The call counter needs 3.10 or
/// later.
fn with_test_suites() -> Vec<Python> {
    let has_it = |python: &&Python| {
        python.minor >= 10
            && python.evaluate("bool(__import__('importlib.util').util.find_spec('test.test_generators'))")
                == "True"
    };
    Python::debian("python3.11").into_iter().chain(Python::all().iter().filter(has_it).cloned()).collect()
}

const LANGUAGE: &str = "test.test_exceptions test.test_generators test.test_coroutines";
const IN_THE_LANGUAGE: [&str; 4] = [
    "test.test_coroutines.run_async",
    "unittest.case._AssertRaisesBaseContext.handle",
    "unittest.case._AssertRaisesContext.__exit__",
    "unittest.case.TestCase.assertEqual",
];

#[test]
fn cpythons_tests_of_exceptions_generators_and_coroutines() {
    let Some(python) = Python::debian("python3.11") else { return };
    run_the_suite(&python, LANGUAGE, IN_THE_LANGUAGE);
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn the_same_programs_on_more_builds() {
    serve_with_django(&Python::conda(WEB_MINORS[0]));
    work_in_pools(&Python::conda(14));
    for python in &with_test_suites()[1..] {
        run_the_suite(python, LANGUAGE, IN_THE_LANGUAGE);
    }
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn cpythons_tests_of_threading() {
    for python in &with_test_suites() {
        let watched = [
            "test.test_threading.TestThread.run",
            "unittest.case.TestCase.assertEqual",
            "test.test_threading.Counter.inc",
            "unittest.case._AssertRaisesContext.__exit__",
        ];
        run_the_suite(python, "test.test_threading", watched);
    }
}
