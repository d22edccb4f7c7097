//! With no selector, perfx chooses the entry points or the user's heaviest functions.

use perfx_tests::project::Project;
use perfx_tests::python::{self, Python};
use perfx_tests::tracer::{self, Tracer, perfx};
use perfx_tests::workload::{self, Workload};
use serde_json::Value;

use crate::support::assertions::assert_refused;
use crate::support::cgroups::ScratchCgroup;
use crate::support::json::items;
use crate::support::processes::wait_until;

const DJANGO: &str = "django.core.handlers.wsgi.WSGIHandler.__call__";
const FLASK: &str = "flask.app.Flask.wsgi_app";
const STARLETTE: &str = "starlette.applications.Starlette.__call__";

fn start(python: &Python, program: &str) -> Workload {
    Workload::spawn(python.command().arg(workload::folder().join("discovered.py")).arg(program))
}

fn start_server(kind: &str) -> Workload {
    let mut command = Python::with_libraries().command();
    Workload::spawn(command.current_dir(workload::folder()).args(["-m", "shapes.servers", kind]))
}

/// Starts a trace with no selector. Returns it once it is armed, with the flags that it has printed.
fn choose(target: &str) -> (Tracer, String) {
    let mut tracer = Tracer::spawn(&mut perfx(&format!("trace {target} --format json --max-overhead off")));
    let line = tracer.wait_for("perfx: the same choice is: ");
    tracer.wait_for("perfx: tracing");
    (tracer, line.split_once(" is: ").unwrap().1.to_owned())
}

fn names(result: &Value) -> Vec<&str> {
    items(&result["functions"]).iter().map(|function| function["name"].as_str().unwrap()).collect()
}

fn calls(result: &Value, name: &str) -> Value {
    let function = items(&result["functions"]).iter().find(|function| function["name"] == name);
    function.unwrap_or_else(|| panic!("no {name} in {:?}", names(result)))["calls"].clone()
}

#[test]
fn a_framework_on_a_stack_wins_over_its_server_and_over_one_that_is_only_imported() {
    let workload = start(&Python::conda(13), "flask_in_a_request");
    let (tracer, flags) = choose(&format!("--pid {}", workload.pid));
    let stderr = tracer.stop().stderr;
    assert_eq!(flags, format!("--func {FLASK}"));
    let lines: Vec<&str> = stderr.lines().collect();
    assert_eq!(lines[0], "perfx: found Flask's entry point, so each request is timed");
    assert!(lines[2].starts_with("perfx: --engine hook would add exact routes"), "{stderr}");
}

#[test]
fn an_idle_django_that_imports_celery_is_a_web_service_and_the_printed_flags_repeat_the_choice() {
    let mut server = start_server("gunicorn");
    server.ask("1");
    for (engine, callees) in [("watch", ""), ("hook", " --callees auto")] {
        let (tracer, flags) = choose(&format!("--pid {} --engine {engine}", server.pid));
        assert!(flags.starts_with(&format!("--func {DJANGO}")) && flags.ends_with(callees), "{flags}");
        assert!(!flags.contains("celery") && !flags.contains("gunicorn"), "{flags}");
        // The client can have its last reply before the call has ended, so the trace may lack that call.
        server.ask("4");
        let finished = tracer.stop();
        assert_eq!(finished.stderr.contains("--engine hook would add"), engine == "watch");
        assert!(calls(&finished.json(), DJANGO).as_u64() >= Some(11));

        let repeated = Tracer::attach(server.pid, &format!("--engine {engine} {flags}"));
        server.ask("4");
        assert!(calls(&repeated.stop().json(), DJANGO).as_u64() >= Some(11));
    }
}

#[test]
fn an_idle_server_gets_the_framework_of_its_own_protocol() {
    let gunicorn = "gunicorn --bind fd://{fd} --log-level error --no-control-socket";
    for (server, expected) in [
        (format!("{gunicorn} -k gthread web_servers:wsgi"), FLASK),
        (format!("{gunicorn} -k gevent web_servers:wsgi"), FLASK),
        (format!("{gunicorn} -k uvicorn.workers.UvicornWorker web_servers:asgi"), STARLETTE),
        ("uvicorn --fd {fd} --log-level error web_servers:asgi".to_owned(), STARLETTE),
    ] {
        let mut client = Workload::start(&Python::conda(13), "web_servers");
        // gunicorn's gevent worker needs `packaging`, which is among the tools.
        let path = format!("{}:{}", python::site_folder(13).display(), python::tools_folder().display());
        client.ask(&format!("os.environ.update(PYTHONPATH={path:?})"));
        let pid = client.ask(&format!("web_servers.serve({server:?})"));
        client.ask("web_servers.wait_for_workers(1)");
        assert_eq!(choose(&format!("--pid {pid}")).1, format!("--func {expected}"), "{server}");
    }
}

#[test]
fn a_server_with_no_framework_gets_its_own_entry_point() {
    let workload = start(&Python::conda(python::QUICK_MINOR), "wsgiref");
    assert_eq!(choose(&format!("--pid {}", workload.pid)).1, "--func wsgiref.handlers.BaseHandler.run");
}

#[test]
fn an_idle_task_worker_gets_its_queues_entry_point() {
    let python = Python::with_libraries();
    for (worker, expected, advice) in [
        (start_server("celery"), "celery.app.trace.build_tracer.trace_task", "exact task names"),
        (start(&python, "dramatiq"), "dramatiq.actor.Actor.__call__", "exact task names"),
        (start(&python, "rq"), "rq.job.Job.perform", "exact results need --engine hook"),
    ] {
        let (tracer, flags) = choose(&format!("--pid {}", worker.pid));
        let stderr = tracer.stop().stderr;
        assert_eq!(flags, format!("--func {expected}"));
        assert!(stderr.contains("so each task is timed") && stderr.contains(advice), "{stderr}");
    }
}

#[test]
fn a_plain_program_gets_as_many_of_its_heaviest_functions_as_the_engine_takes() {
    let all = ["step", "compute", "save", "run_batch"].map(|name| format!("discovered.{name}"));
    for (minor, engine, count) in [(12, "watch", 4), (11, "watch", 2), (10, "watch", 3), (12, "hook", 4)] {
        let workload = start(&Python::conda(minor), "batch");
        let (tracer, flags) = choose(&format!("--pid {} --engine {engine} --count 6", workload.pid));
        let chosen: Vec<&str> = flags.split(' ').filter(|word| word.starts_with("discovered.")).collect();
        assert_eq!((chosen.len(), chosen[0]), (count, &*all[0]), "3.{minor}: {flags}");
        assert!(chosen.iter().all(|name| all.contains(&(*name).to_owned())), "3.{minor}: {flags}");
        assert!(calls(&tracer.wait().json(), &all[0]).as_u64() > Some(0));
    }
}

#[test]
fn a_program_that_is_installed_as_a_package_is_the_users_own() {
    let project = Project::with(&[]);
    let source = std::fs::read(workload::folder().join("discovered.py")).unwrap();
    project.write("site-packages/tool/work.py", source);
    project.write("site-packages/tool/__main__.py", "from tool import work\nwork.run_batch()\n");
    let mut command = project.python.command();
    let workload =
        Workload::spawn(command.env("PYTHONPATH", project.path("site-packages")).args(["-m", "tool"]));
    let (_, flags) = choose(&format!("--pid {}", workload.pid));
    assert!(flags.starts_with("--func tool.work.step "), "{flags}");
}

#[test]
fn a_program_with_no_function_at_work_is_refused() {
    for program in ["module_level", "idle_loop"] {
        let workload = start(&Python::conda(python::QUICK_MINOR), program);
        if program == "idle_loop" {
            wait_until(|| tracer::is_in_state(workload.pid, 'S'));
        }
        assert_refused(
            &tracer::run(&format!("trace --pid {}", workload.pid)),
            &["no function of your own", &format!("`perfx top --pid {}`", workload.pid), "--block"],
        );
    }
}

#[test]
fn where_watch_can_trace_none_of_the_choice_the_refusal_has_the_command_that_can() {
    for (python, program, cause) in [
        (Python::conda(10), "coroutine", "it is a coroutine"),
        (Python::free_threaded(), "batch", "cannot fire"),
    ] {
        let workload = start(&python, program);
        let target = format!("--pid {} --engine hook", workload.pid);
        let refused = tracer::run(&format!("trace --pid {}", workload.pid));
        assert_refused(&refused, &[cause, &format!("`perfx trace {target}`")]);
        assert!(choose(&target).1.starts_with("--func discovered.s"));
    }
}

#[test]
fn a_cgroup_gets_the_same_choice_and_an_empty_one_needs_the_hook_engine() {
    let Some(group) = ScratchCgroup::of_each_version("choice").pop() else { return };
    let target = format!("--cgroup {}", group.folder.display());
    let refused = tracer::run(&format!("trace {target}"));
    assert_refused(&refused, &["no Python is running", &format!("`perfx trace {target} --engine hook`")]);

    let mut waiting = Tracer::armed(&mut perfx(&format!("trace {target} --engine hook --format json")));
    let python = Python::conda(13);
    let mut command = group.command("web");
    python.environment(command.arg(&python.executable).arg(workload::folder().join("discovered.py")));
    let _workload = Workload::spawn(command.arg("flask_in_a_request"));
    waiting.wait_for(&format!("found the entry point of Flask: --func {FLASK}"));
    waiting.wait_for("a request has been open");
    let finished = waiting.stop();
    let result = finished.json();
    assert!(names(&result).contains(&FLASK), "{:?} {}", names(&result), finished.stderr);
    assert!(!finished.stderr.contains("perfx: waiting for"), "{}", finished.stderr);

    assert_eq!(choose(&target).1, format!("--func {FLASK}"));
}

#[test]
fn a_launched_command_gets_the_entry_points_that_it_imports() {
    let project = Project::with(&[]);
    let run = |script: &str| {
        let mut command = project.command("trace --output result.json --");
        project.python.environment(command.arg(&project.python.executable).args(["-c", script]));
        let finished = Tracer::spawn(&mut command).wait();
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        assert!(!finished.stderr.contains("perfx: waiting for"), "{}", finished.stderr);
        (project.json("result.json"), finished.stderr)
    };
    let asgi = "django.core.handlers.base.BaseHandler.get_response_async";
    let (result, stderr) =
        run("import flask, django.core.handlers.wsgi; flask.Flask('a').test_client().get('/')");
    assert_eq!(calls(&result, FLASK), 1);
    assert!(!stderr.contains(asgi) && !stderr.contains(STARLETTE), "{stderr}");

    // The module that the row requires is imported after the row's own, and the process ends at once.
    let (_, stderr) = run("import os, django.core.handlers.base, django.core.handlers.asgi; os._exit(0)");
    assert!(stderr.contains(&format!("found the entry point of Django: --func {asgi}")), "{stderr}");
}

#[test]
fn flags_that_need_the_hook_engine_or_a_function_are_refused_with_the_fix() {
    for (arguments, fix) in [
        ("--engine watch -- true", "drop --engine"),
        ("--engine watch --func a.b --callees auto -- true", "add --engine hook"),
        ("--block a.py:1-2 --callees all -- true", "add --func"),
        ("--exclude a.b -- true", "--func"),
    ] {
        assert_refused(&tracer::run(&format!("trace {arguments}")), &[fix]);
    }
}
