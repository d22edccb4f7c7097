//! Real programs. Their counts come from workloads/census, in the very run that perfx traces.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use perfx_tests::launched::Launched;
use perfx_tests::python::{self, Python, SERVING, TOOLED};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};

use crate::support::json::losses;

/// By name: the calls, and the errors unless it is a generator or a coroutine.
type Census = BTreeMap<String, (u64, Option<u64>)>;

struct Program<'a> {
    python: &'a Python,
    /// The first has `run()`.
    imports: &'a str,
    /// Python to evaluate before an attach.
    prepare: &'a str,
    /// The modules that hook traces whole.
    counted: &'a str,
    /// The busiest functions. As many as fit are watched.
    watched: [&'a str; 4],
    follows_children: bool,
}

impl Program<'_> {
    fn complete<'c>(&self, command: &'c mut Command, folder: &Path) -> &'c mut Command {
        let tools = (self.python.minor == TOOLED).then(python::tools_folder);
        let path = [workload::folder().join("call_counter"), python::site_folder(self.python.minor)];
        command.env("PYTHONPATH", std::env::join_paths(path.into_iter().chain(tools)).unwrap());
        command
            .env("CALL_COUNTER_FOLDER", folder)
            .env("CALL_COUNTER_MODULES", self.counted)
            .current_dir(folder);
        command.arg(workload::folder().join("driver.py")).args(self.imports.split(' '))
    }

    fn start(&self, folder: &Path) -> Workload {
        let mut workload = Workload::spawn(self.complete(&mut self.python.command(), folder));
        workload.ask(self.prepare);
        workload
    }

    fn run(&self) -> String {
        format!("{}.run()", self.imports.split(' ').next().unwrap())
    }

    fn arguments(&self, selectors: impl Iterator<Item = String>) -> String {
        let scope = (!self.follows_children).then(|| "--no-subprocesses".to_owned());
        selectors.map(|selector| format!("--func {selector}")).chain(scope).collect::<Vec<_>>().join(" ")
    }

    fn census(&self, folder: &Path, root: u32) -> Census {
        let mut census = Census::new();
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
                let sum = census.entry(name.to_owned()).or_insert((0, Some(0)));
                *sum = (sum.0 + calls, sum.1.filter(|_| kind == "plain").map(|earlier| earlier + errors));
            }
        }
        census
    }

    /// Returns what the program did.
    fn watch(&self) -> Value {
        let folder = tempfile::tempdir().unwrap();
        let mut workload = self.start(folder.path());
        let watched = &self.watched[..[3, 2, 4][self.python.minor.clamp(10, 12) as usize - 10]];
        let tracer =
            Tracer::attach(workload.pid, &self.arguments(watched.iter().map(|&name| name.to_owned())));
        let before = self.census(folder.path(), workload.pid);
        let outcome = workload.ask(&self.run());
        let result = tracer.stop().json();
        let mut census = self.census(folder.path(), workload.pid);
        census.retain(|name, _| watched.contains(&name.as_str()));
        for (function, (calls, errors)) in &mut census {
            let (earlier_calls, earlier_errors) = before[function];
            (*calls, *errors) =
                (*calls - earlier_calls, errors.zip(earlier_errors).map(|(all, old)| all - old));
            assert!(*calls > 0, "{function:?} is never called");
        }
        assert_eq!(census.len(), watched.len());
        self.assert_equal(&result, &census);
        outcome
    }

    /// From its first import to its exit. Returns what the program did.
    fn hook(&self) -> Value {
        let folder = tempfile::tempdir().unwrap();
        let arguments = self.arguments(self.counted.split(' ').map(|module| format!("{module}.*")));
        let mut launched = Launched::spawn(self.python, &arguments, |command| {
            self.complete(command.arg(&self.python.executable), folder.path());
        });
        launched.ask(self.prepare);
        let (outcome, root) = (launched.ask(&self.run()), launched.workload.pid);
        self.assert_equal(&launched.finish().json(), &self.census(folder.path(), root));
        outcome
    }

    /// Also those that were never called: perfx must have invented no call.
    fn assert_equal(&self, result: &Value, census: &Census) {
        let functions = result["functions"].as_array().unwrap().iter();
        let by_name: BTreeMap<&str, &Value> =
            functions.map(|one| (one["name"].as_str().unwrap(), one)).collect();
        let mut faults = Vec::new();
        for (name, &(calls, errors)) in census {
            let found = by_name.get(name.as_str()).map_or((0, errors.and(Some(0))), |one| {
                assert_eq!(one["coverage"], 1.0, "{name} on {}: {}", self.python.label, result["warnings"]);
                let count = |key: &str| one[key].as_u64().unwrap();
                (count("calls") + count("open_call_count"), errors.and(Some(count("errors"))))
            });
            if found != (calls, errors) {
                faults.push(format!("{name} had {:?}, and perfx has {found:?}", (calls, errors)));
            }
        }
        let calls: u64 = census.values().map(|(calls, _)| calls).sum();
        let summary = format!("{} on {}: {calls} calls", result["functions"][0]["engine"], self.python.label);
        eprintln!("{summary} of {} functions", census.values().filter(|(calls, _)| *calls > 0).count());
        assert!(
            calls >= 100 && faults.is_empty() && losses(result).is_empty(),
            "{summary}: {faults:#?} {:?}",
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
fn django_serving_requests() {
    serve_with_django(&Python::conda(SERVING[1]));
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
fn pools_of_each_kind() {
    work_in_pools(&Python::conda(10));
}

#[test]
fn a_pandas_job() {
    let program = Program {
        python: &Python::conda(TOOLED),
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
    // The census itself may upset a few tests.
    let untraced = program.start(folder.path()).ask(&program.run());
    assert!(
        untraced["run"].as_u64() > Some(100) && untraced["failed"].as_array().unwrap().len() < 5,
        "{untraced}"
    );
    eprintln!("untraced: {untraced}");
    assert_eq!([program.watch(), program.hook()], [untraced.clone(), untraced], "{}", python.label);
}

/// Debian's first. The census needs 3.10.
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
    serve_with_django(&Python::conda(SERVING[0]));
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
