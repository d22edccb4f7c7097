//! When a function runs as a copy of its code object, perfx counts the copy's calls or warns that it cannot.

use std::fs;
use std::process::Command;

use perfx_tests::launched::Launched;
use perfx_tests::python::{self, Python};
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::{self, Workload};
use serde_json::json;
use tempfile::TempDir;

use crate::hard_targets::setup::WATCH_AND_HOOK;
use crate::support::assertions::assert_warns;
use crate::support::builds::builds;
use crate::support::cgroups::ScratchCgroup;
use crate::support::exporter::Exporter;
use crate::support::json::{counts, losses, number};
use crate::support::processes::wait_until;

#[test]
fn a_nested_generator_that_types_coroutine_copies() {
    const NAME: &str = "copied_code.make_coroutine.copied";
    for (engine, python) in builds().into_iter().filter(|(engine, _)| *engine != "watch") {
        let mut workload = Workload::start(&python, "copied_code");
        let tracer = Tracer::attach(workload.pid, &format!("--func {NAME} --engine {engine}"));
        workload.ask("copied_code.run_coroutines(50)");
        let result = tracer.stop().json();
        let found = (counts(&result), losses(&result));
        assert_eq!(found, (json!({NAME: [100, 10]}), vec![]), "{engine} on {}", python.label);
        assert_eq!(workload.ask("copied_code.run_coroutines(1)"), json!(null));
    }
}

#[test]
fn each_definition_of_a_name_is_followed_to_its_copies() {
    const NAME: &str = "copied_code.make_either.copied";
    for minor in [11, 13] {
        let mut workload = Workload::start(&Python::conda(minor), "copied_code");
        let tracer = Tracer::attach(workload.pid, &format!("--func {NAME} --engine hook"));
        workload.ask("[list(copied_code.make_either(index % 2)()) for index in range(30)]");
        assert_eq!(counts(&tracer.stop().json()), json!({NAME: [30, 0]}));
    }
}

#[test]
fn the_same_file_as_another_module_is_no_copy() {
    for minor in [11, 13] {
        let mut launched = Launched::start(&Python::conda(minor), "--func copied_code.plain", "copied_code");
        launched.ask("copied_code.plain(), copied_code.run_under_another_name(20)");
        assert_eq!(counts(&launched.finish().json()), json!({"copied_code.plain": [1, 0]}));
    }
}

#[test]
fn what_a_name_means_in_a_child_does_not_count_in_its_parent() {
    let mut launched =
        Launched::start(&Python::conda(13), "--func copied_code.backend", "copied_code subprocess");
    let child = "[sys.executable, '-c', 'import copied_code; copied_code.backend()']";
    assert_eq!(launched.ask(&format!("subprocess.call({child}, cwd=sys.path[0])")), 0);
    launched.ask("[copied_code.backend() for _ in range(10)]");
    assert_eq!(counts(&launched.finish().json()), json!({"copied_code.backend": [11, 0]}));
}

#[test]
fn a_name_that_means_another_function_in_a_child_is_warned_of() {
    for (name, call) in [("backend", "backend()"), ("Backend.run", "Backend().run()")] {
        let mut launched =
            Launched::start(&Python::conda(13), &format!("--func copied_code.{name}"), "subprocess");
        let child = format!("[sys.executable, '-c', 'import copied_code; copied_code.{call}']");
        assert_eq!(launched.ask(&format!("subprocess.call({child}, cwd=sys.path[0])")), 0);
        launched.ask(&format!("__import__('copied_code').{call}"));
        assert_warns(
            &launched.finish().json(),
            &format!("copied_code.{name} has meant more than one function"),
        );
    }
}

#[test]
fn a_script_whose_path_its_workers_spell_differently_has_one_meaning() {
    let python = Python::conda(13);
    let folder = tempfile::tempdir().unwrap();
    let source = "import multiprocessing, os
def work(index): pass
if __name__ == '__main__':
    print(os.getpid(), flush=True)
    with multiprocessing.get_context('spawn').Pool(2) as pool: pool.map(work, range(100))";
    fs::write(folder.path().join("job.py"), source).unwrap();
    let launched = Launched::spawn(&python, "--func job.work", |command| {
        command.arg(&python.executable).arg("./job.py").current_dir(&folder);
    });
    let result = launched.finish().json();
    assert_eq!(counts(&result), json!({"job.work": [100, 0]}));
    assert!(!result["warnings"].to_string().contains("more than one function"), "{}", result["warnings"]);
}

fn with_joblib(command: &mut Command) -> &mut Command {
    command.env("PYTHONPATH", python::other_tools_folder()).arg(workload::folder().join("copied_code.py"))
}

#[test]
fn joblibs_workers_count_in_a_launched_command() {
    for (minor, name) in
        [(11, "copied_code.work"), (11, "__main__.work"), (13, "copied_code.work"), (13, "__main__.work")]
    {
        let python = Python::conda(minor);
        let mut launched = Launched::spawn(&python, &format!("--func {name}"), |command| {
            with_joblib(command.arg(&python.executable));
        });
        assert_eq!(launched.ask("attempt, 200"), 200);
        let result = launched.finish().json();
        assert_eq!((counts(&result), losses(&result)), (json!({name: [200, 20]}), vec![]));
        assert_eq!(result["functions"][0]["coverage"], 1.0);
        assert!(!result["warnings"].to_string().contains("cloudpickle"), "{}", result["warnings"]);
    }
}

#[test]
fn a_module_that_is_imported_and_then_run_as_the_script_counts_in_workers() {
    let python = Python::conda(13);
    let folder = tempfile::tempdir().unwrap();
    let package = folder.path().join("jobs");
    fs::create_dir(&package).unwrap();
    fs::copy(workload::folder().join("copied_code.py"), package.join("job.py")).unwrap();
    fs::write(package.join("__init__.py"), "from .job import work").unwrap();
    let mut launched = Launched::spawn(&python, "--func jobs.job.work", |command| {
        command.env("PYTHONPATH", python::other_tools_folder()).current_dir(&folder);
        command.arg(&python.executable).args(["-m", "jobs.job"]);
    });
    launched.ask("attempt, 50");
    assert_eq!(counts(&launched.finish().json()), json!({"jobs.job.work": [50, 5]}));
}

/// Copies `copied_code.py` to a module named `twin`. Returns its folder, and an expression that imports it.
fn twin() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(workload::folder().join("copied_code.py"), folder.path().join("twin.py")).unwrap();
    let import = format!("sys.path.append({:?}) or __import__('twin')", folder.path().to_str().unwrap());
    (folder, import)
}

fn assert_loss_is_shown(result: &serde_json::Value) {
    assert_warns(result, "a worker has loaded cloudpickle");
    let function = &result["functions"][0];
    assert!(number(&function["coverage"]) < 1.0 && function["lower_bounds"][0] == "calls", "{function}");
}

#[test]
fn a_modules_lambda_that_is_sent_to_workers_is_warned_of() {
    let python = Python::conda(13);
    let (_folder, import) = twin();
    let work = format!("({import}).nameless, 4");
    let mut workload = Workload::spawn(with_joblib(&mut python.command()));
    workload.ask(&work);
    let tracer = Tracer::attach(workload.pid, "--func twin.nameless --engine watch");
    workload.ask(&work);
    assert_loss_is_shown(&tracer.stop().json());

    let mut launched = Launched::spawn(&python, "--func twin.nameless", |command| {
        with_joblib(command.arg(&python.executable));
    });
    launched.ask(&work);
    assert_loss_is_shown(&launched.finish().json());
}

#[test]
fn workers_lower_a_called_functions_coverage_only_if_they_are_found_to_run_it() {
    let mut workload = Workload::spawn(with_joblib(&mut Python::conda(13).command()));
    workload.ask("attempt, 4");
    for (sent, is_found) in [("(lambda _: attempt(1))", false), ("spin", true)] {
        let tracer = Tracer::attach(workload.pid, "--func copied_code.spin");
        workload.ask(&format!("[spin(0, 0), {sent}][1], 2"));
        let result = tracer.stop().json();
        assert_loss_is_shown(&result);
        assert_eq!(number(&result["functions"][0]["cpu_coverage"]) < 0.5, is_found, "{sent}");
    }
}

#[test]
fn prometheus_shows_the_work_of_copies_as_unseen_while_the_trace_runs() {
    let mut workload = Workload::spawn(with_joblib(&mut Python::conda(13).command()));
    workload.ask("attempt, 4");
    // The function `work` is too short for perfx to find its copy on a worker's stack. `spin` runs long
    // enough to be found there, and the parent calls it too.
    for (function, work) in [("work", "attempt, 4"), ("spin", "[spin(0, 0), spin][1], 2")] {
        let arguments = format!("trace --pid {} --func copied_code.{function} --prometheus 0", workload.pid);
        let (tracer, exporter) = Exporter::start(&mut tracer::perfx(&arguments));
        workload.ask(work);
        wait_until(|| exporter.value("perfx_unseen_seconds_total") > 0.5);
        assert_eq!(exporter.count("perfx_lower_bound"), 1, "{function}");
        tracer.stop();
    }
}

#[test]
fn a_function_inside_an_object_that_is_sent_to_workers_is_warned_of() {
    let (_folder, import) = twin();
    let work = format!("({import}).held, 4");
    let mut workload = Workload::spawn(with_joblib(&mut Python::conda(13).command()));
    workload.ask(&work);
    let tracer = Tracer::attach(workload.pid, "--func twin.held --engine watch");
    workload.ask(&work);
    assert_loss_is_shown(&tracer.stop().json());
}

#[test]
fn a_function_that_workers_could_import_is_warned_of_only_if_they_get_a_copy() {
    let (_folder, import) = twin();
    let mut workload = Workload::spawn(with_joblib(&mut Python::conda(13).command()));
    workload.ask(&format!("({import}).held_spin, 2"));
    let mut trace = |function: &str, work: &str| {
        let tracer = Tracer::attach(workload.pid, &format!("--func twin.{function} --engine watch"));
        workload.ask(work);
        tracer.stop().json()
    };
    let imported = trace("work", "sys.modules['twin'].attempt, 20");
    assert_eq!(counts(&imported), json!({"twin.work": [20, 2]}));
    assert!(!imported["warnings"].to_string().contains("cloudpickle"), "{}", imported["warnings"]);
    let wrapped = trace("held_spin", "[function := sys.modules['twin'].held_spin, function(0, 0)][0], 2");
    assert_loss_is_shown(&wrapped);
    assert!(number(&wrapped["functions"][0]["cpu_coverage"]) < 0.5, "{}", wrapped["functions"][0]);
    assert_loss_is_shown(&trace("work", "sent_by_value(sys.modules['twin'].attempt), 20"));
}

#[test]
fn a_block_is_warned_of_if_workers_get_a_copy_of_it_and_exact_if_they_import_it() {
    let (_folder, import) = twin();
    let source = fs::read_to_string(workload::folder().join("copied_code.py")).unwrap();
    let line_of = |text: &str| source.lines().position(|line| line.contains(text)).unwrap() + 1;
    let in_work = line_of("index % 10");
    let in_hidden = line_of("index + 1");
    for python in [10, 11, 13].map(Python::conda) {
        let trace = |block: String, function: &str| {
            let mut launched = Launched::spawn(&python, &format!("--block {block}"), |command| {
                with_joblib(command.arg(&python.executable));
            });
            launched.ask(&format!("[function := {function}, function(1)][0], 20"));
            launched.finish().json()
        };
        let in_script = trace(format!("copied_code.py:{in_work}-{}", in_work + 1), "attempt");
        assert_loss_is_shown(&in_script);
        let wrapped = trace(format!("twin.py:{in_hidden}-{in_hidden}"), &format!("({import}).hidden"));
        assert_loss_is_shown(&wrapped);
        let imported = trace(format!("twin.py:{in_work}-{}", in_work + 1), &format!("({import}).attempt"));
        assert_eq!(imported["functions"][0]["calls"], 21);
    }
}

#[test]
fn workers_learn_of_a_function_that_is_imported_after_they_began_and_tell_it_from_its_twin() {
    let (_folder, import) = twin();
    for python in [Python::conda(11), Python::conda(13)] {
        let mut launched = Launched::spawn(&python, "--func twin.make_closure.enclosed", |command| {
            with_joblib(command.arg(&python.executable));
        });
        for (holder, times) in [("sys.modules[__name__]", 40), (&import, 30), ("sys.modules[__name__]", 20)] {
            launched.ask(&format!("({holder}).make_closure(), {times}"));
        }
        assert_eq!(counts(&launched.finish().json()), json!({"twin.make_closure.enclosed": [30, 0]}));
    }
}

#[test]
fn a_cgroups_only_python_may_be_a_worker() {
    let Some(cgroup) = ScratchCgroup::of_each_version("copies").pop() else { return };
    let python = Python::conda(13);
    let mut command = cgroup.command("");
    python.environment(command.arg(&python.executable));
    let _workload = Workload::spawn(with_joblib(&mut command));
    let arguments =
        format!("trace --cgroup {} --func copied_code.work --engine watch --format json", cgroup.path);
    assert_loss_is_shown(&Tracer::armed(&mut tracer::perfx(&arguments)).stop().json());
}

#[test]
fn joblibs_workers_are_warned_of_in_a_running_process() {
    let mut workload = Workload::spawn(with_joblib(&mut Python::conda(13).command()));
    workload.ask("attempt, 4");
    for engine in WATCH_AND_HOOK {
        let tracer = Tracer::attach(workload.pid, &format!("--func copied_code.work --engine {engine}"));
        workload.ask("attempt, 4");
        assert_loss_is_shown(&tracer.stop().json());
    }
}
