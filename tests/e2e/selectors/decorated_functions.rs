//! A selector means the function that the user wrote under that name, even if a decorator or other code has
//! replaced it.

use std::fs;

use perfx_tests::launched::Launched;
use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::{self, Workload};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::json::counts;

/// A running process that has imported one module of test cases. `workloads/shapes/selector_cases.py` says
/// what such a module holds.
struct Cases {
    workload: Workload,
    call_all: String,
    /// Maps each selector to the number of calls and the first line that the function itself reports.
    truth: Map<String, Value>,
}

impl Cases {
    fn start(python: &Python, module: &str) -> Self {
        let mut workload = Workload::start(python, module);
        let call_all = format!("shapes.selector_cases.call_all('{module}')");
        let truth = workload.ask(&call_all).as_object().unwrap().clone();
        Self { workload, call_all, truth }
    }

    fn arguments(&self) -> String {
        let each: Vec<String> = self.truth.keys().map(|selector| format!("--func {selector}")).collect();
        each.join(" ")
    }

    fn trace(&mut self, arguments: &str) -> Value {
        let tracer = Tracer::attach(self.workload.pid, arguments);
        self.workload.ask(&self.call_all);
        tracer.stop().json()
    }

    fn assert_exact(&self, result: &Value) {
        let functions = result["functions"].as_array().unwrap();
        let found = self.truth.keys().zip(functions).map(|(selector, function)| {
            assert_eq!(function["coverage"], 1.0, "{selector}: {}", result["warnings"]);
            (selector.clone(), json!([function["calls"], function["line"]]))
        });
        assert_eq!(found.collect::<Map<_, _>>(), self.truth);
    }

    fn assert_the_worker_agrees(&mut self) {
        let lookup = paths::root().join("perfx-user/src/benchmark/perfx_worker/lookup.py");
        let selectors = json!(self.truth.keys().collect::<Vec<_>>());
        let lines = self.workload.ask(&format!(
            "os.chdir(sys.path[0]) or shapes.selector_cases.lines_by_the_worker({}, {selectors})",
            json!(lookup)
        ));
        for (selector, truth) in &self.truth {
            assert_eq!(lines[selector], truth[1], "{selector}");
        }
    }
}

/// Returns the `--block` argument for the first line of a workload that contains `text`.
fn block_with(file: &str, text: &str) -> String {
    let source = fs::read_to_string(workload::folder().join(file)).unwrap();
    format!("--block {file}:{}", source.lines().position(|line| line.contains(text)).unwrap() + 1)
}

fn calls(result: &Value) -> Vec<u64> {
    result["functions"].as_array().unwrap().iter().map(|one| one["calls"].as_u64().unwrap()).collect()
}

#[test]
fn each_decorated_name_resolves_when_attached_when_launched_and_in_the_worker() {
    for python in [10, 14].map(Python::conda) {
        let mut cases = Cases::start(&python, "shapes.decorated");
        let attached = cases.trace(&format!("--engine hook {}", cases.arguments()));
        cases.assert_exact(&attached);

        let mut launched = Launched::start(&python, &cases.arguments(), "shapes.decorated");
        launched.ask(&cases.call_all);
        cases.assert_exact(&launched.finish().json());
        cases.assert_the_worker_agrees();
    }
}

#[test]
fn the_worker_resolves_the_plain_shapes_too() {
    let mut workload = Workload::start(&Python::conda(13), "shapes.kinds shapes.selector_cases");
    let expected = workload.ask("shapes.kinds.calls_and_lines()");
    // The benchmark's worker cannot call a nested function from outside, so those cases are left out.
    let cases = expected.as_object().unwrap().iter().filter(|(name, _)| !name.starts_with("outer."));
    let truth = cases.map(|(name, truth)| (format!("shapes.kinds.{name}"), truth.clone())).collect();
    Cases { workload, call_all: String::new(), truth }.assert_the_worker_agrees();
}

#[test]
fn real_decorators_resolve_by_name_by_glob_in_list_and_in_the_worker() {
    let python = Python::with_libraries();
    let mut cases = Cases::start(&python, "shapes.libraries");
    let by_name = cases.trace(&format!("--engine hook {}", cases.arguments()));
    cases.assert_exact(&by_name);

    let by_glob = counts(&cases.trace("--engine hook --func shapes.libraries.*"));
    let listing = tracer::run(&format!("list --pid {} --format json shapes.libraries.*", cases.workload.pid));
    let listed = listing.json()["functions"].as_array().unwrap().clone();
    for (name, truth) in &cases.truth {
        let line = listed.iter().find(|entry| entry["name"] == *name).map(|entry| &entry["line"]);
        assert_eq!(&json!([by_glob[name][0], line]), truth, "{name}");
    }

    let mut launched = Launched::start(&python, &cases.arguments(), "shapes.libraries");
    launched.ask(&cases.call_all);
    cases.assert_exact(&launched.finish().json());
    cases.assert_the_worker_agrees();

    let blocks = ["in a view", "in a task"].map(|text| block_with("shapes/libraries.py", text));
    let expected =
        ["orders", "send_mail"].map(|name| cases.truth[&format!("shapes.libraries.{name}")][0].clone());
    assert_eq!(json!(calls(&cases.trace(&format!("--engine hook {}", blocks.join(" "))))), json!(expected));
}

#[test]
fn an_assigned_name_means_its_own_function_and_no_shared_code() {
    let mut cases = Cases::start(&Python::with_libraries(), "shapes.assigned");
    let result = cases.trace(&format!("--engine hook {}", cases.arguments()));
    cases.assert_exact(&result);
    let pid = cases.workload.pid;
    for (name, reason) in [("form", "`post` at line"), ("lazy.get", "would have to run code")] {
        assert_refused(&tracer::run(&format!("trace --pid {pid} --func shapes.assigned.{name}")), &[reason]);
    }
}

#[test]
fn a_block_is_found_in_a_function_that_no_name_leads_to() {
    let mut cases = Cases::start(&Python::conda(13), "shapes.decorated");
    let truth = cases.truth["shapes.decorated.only_registered"].clone();
    let block = format!("--engine hook --block decorated.py:{}", truth[1].as_u64().unwrap() + 2);
    assert_eq!(cases.trace(&block)["functions"][0]["calls"], truth[0]);
}

fn serve(server: &str, folder: &TempDir) -> Workload {
    let mut command = Python::with_libraries().command();
    command
        .args(["-m", "shapes.servers", server])
        .env("PYTHONPATH", workload::folder())
        .env("C_FORCE_ROOT", "1");
    Workload::spawn(command.current_dir(folder))
}

fn trace_requests(server: &mut Workload, arguments: &str) -> Value {
    let tracer = Tracer::attach(server.pid, arguments);
    server.ask("10");
    tracer.stop().json()
}

#[test]
fn tasks_in_a_running_celery_worker_are_counted_exactly() {
    let folder = TempDir::new().unwrap();
    let tasks = ["send_mail", "resize", "clean_up"].map(|task| format!("--func shapes.libraries.{task}"));
    assert_eq!(calls(&trace_requests(&mut serve("celery", &folder), &tasks.join(" "))), [10; 3]);
}

#[test]
fn a_rest_framework_view_and_djangos_application_under_gunicorn_are_counted_exactly() {
    let folder = TempDir::new().unwrap();
    let arguments = "--func shapes.libraries.orders --func shapes.servers.application";
    let result = trace_requests(&mut serve("gunicorn", &folder), arguments);
    assert_eq!(calls(&result), [10, 30]);
    assert!(result["functions"][1]["notes"].to_string().contains("WSGIHandler.__call__"));
}

#[test]
fn a_view_that_ddtrace_rewrites_at_its_first_call_counts_once_for_each_call() {
    let folder = TempDir::new().unwrap();
    let result = trace_requests(&mut serve("ddtrace", &folder), "--func shapes.servers.home --engine hook");
    assert_eq!(json!([calls(&result), result["functions"][0]["coverage"]]), json!([[10], 1.0]));
    assert!(!result["warnings"].to_string().contains("replaced"), "{}", result["warnings"]);
}

#[test]
fn under_watch_replaced_code_is_named_as_the_cause_and_the_guard_is_not() {
    let mut workload = Workload::start(&Python::conda(13), "shapes.decorated");
    let tracer = Tracer::attach(workload.pid, "--func shapes.decorated.rewritten --count 5");
    workload.send("[(shapes.decorated.rewritten(), __import__('time').sleep(0.005)) for _ in range(20_000)]");
    let result = tracer.wait().json();
    assert_warns(&result, "shapes.decorated.rewritten was reloaded, replaced");
    assert!(!result["warnings"].to_string().contains("--max-overhead"), "{}", result["warnings"]);
}

#[test]
fn a_lazy_export_that_is_not_loaded_is_refused_as_that() {
    let mut workload = Workload::start(&Python::conda(13), "shapes.exports.branched importlib.util");
    workload.ask(
        "(spec := importlib.util.find_spec('shapes.lazy'), loader := importlib.util.LazyLoader(spec.loader), \
         loader.exec_module(sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec)))) and 0",
    );
    for name in ["shapes.exports.never_used", "shapes.exports.Model.generate", "shapes.lazy.later"] {
        let refused = tracer::run(&format!("trace --pid {} --duration 1ms --func {name}", workload.pid));
        assert_refused(&refused, &["lazily", "has not loaded its code"]);
    }
}

#[test]
fn a_module_with_a_made_up_name_answers_to_its_files_name() {
    let python = Python::conda(13);
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("storefront.wsgi");
    fs::write(&file, "def handle(): pass\nhandle()\n").unwrap();
    let load = format!(
        "importlib.machinery.SourceFileLoader('_server_4f1c', {}).exec_module(\
         sys.modules.setdefault('_server_4f1c', module := type(sys)('_server_4f1c')) \
         and setattr(module, '__file__', {0}) or module)",
        json!(file)
    );
    let call = "[module.handle() for _ in range(4)]";

    let mut workload = Workload::start(&python, "importlib.machinery");
    workload.ask(&load);
    for selector in ["storefront.handle", "storefront.*"] {
        let tracer = Tracer::attach(workload.pid, &format!("--func {selector}"));
        workload.ask(call);
        assert_eq!(counts(&tracer.stop().json()), json!({"storefront.handle": [4, 0]}));
    }

    let mut launched = Launched::start(&python, "--func storefront.handle", "importlib.machinery");
    launched.ask(&load);
    launched.ask(call);
    assert_eq!(counts(&launched.finish().json()), json!({"storefront.handle": [5, 0]}));
}

#[test]
fn each_process_counts_only_the_function_that_the_name_means_there() {
    // Each name means a different function in the parent than in the child, and the parent's function calls
    // the one that the name means in the child.
    let child =
        "[sys.executable, '-c', 'import copied_code; copied_code.backend(); copied_code.Backend().run()']";
    let arguments = "--func copied_code.backend --func copied_code.Backend.run";
    let mut launched = Launched::start(&Python::conda(13), arguments, "subprocess");
    assert_eq!(launched.ask(&format!("subprocess.call({child}, cwd=sys.path[0])")), 0);
    launched
        .ask("[(module.backend(), module.Backend().run()) for module in [__import__('copied_code')] * 10]");
    let result = launched.finish().json();
    assert_eq!(calls(&result), [11, 11]);
    assert!(result["functions"][0]["notes"].to_string().contains("has also led to the code at"));
}

const DEFINITIONS: &str = "
import sys
if sys.argv:
    def branched(): pass
else:
    def branched(): pass
try:
    from faster import fallback
except ImportError:
    def fallback(): pass
def generic[T: int](value: T): pass

def call_all():
    for _ in range(5):
        branched(), fallback(), generic(1)
call_all()
if __name__ == '__main__':
    print(__import__('os').getpid(), flush=True)
    input()
    call_all()
";

#[test]
fn a_definition_that_was_never_replaced_has_full_coverage_and_no_warning() {
    let python = Python::conda(13);
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("faster.py"), "def fallback(): pass").unwrap();
    fs::write(folder.path().join("job.py"), DEFINITIONS).unwrap();
    let importer = "import job, os; print(os.getpid(), flush=True); input(); job.call_all()";
    for program in [&["job.py"][..], &["-c", importer]] {
        let arguments = "--func job.branched --func job.fallback --func job.generic --max-overhead off";
        let mut launched = Launched::spawn(&python, arguments, |command| {
            command.arg(&python.executable).args(program).current_dir(&folder);
        });
        launched.workload.send("");
        let result = launched.finish().json();
        for function in result["functions"].as_array().unwrap() {
            assert_eq!(
                json!([function["calls"], function["coverage"]]),
                json!([10, 1.0]),
                "{}",
                function["name"]
            );
        }
        assert!(result["functions"][1]["file"].as_str().unwrap().ends_with("faster.py"));
        let warnings = result["warnings"].as_array().unwrap();
        assert!(warnings.iter().all(|warning| warning.to_string().contains("so short")), "{warnings:?}");
    }
}

#[test]
fn a_benchmark_takes_the_same_forms_and_reports_the_written_function() {
    let project = Project::with(&[]);
    let source = "def hide(f): return lambda: f()\nclass Cart:\n    @hide\n    def total(): pass\n";
    project.write("src/shop/__init__.py", "");
    project.write("src/shop/cart.py", source);
    let arguments = "--iterations 2 --processes 2 --warmup 0 --format json";
    let result = project.run(&format!("benchmark src/shop/cart.py::Cart::total() {arguments}")).json();
    let function = &result["functions"][0];
    assert_eq!(json!([function["name"], function["line"]]), json!(["src.shop.cart.Cart.total", 3]));
}
