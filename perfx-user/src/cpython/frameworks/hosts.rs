//! The frames by which a stack shows what runs a program, even while the program has no work.

use super::entry_points::Protocol;

/// The place on a process's stacks at which a host shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// Some thread runs code from a file whose path has one of these fragments.
    AnyThread(&'static [&'static str]),
    /// The main thread does. A library may run the same code in another thread, as for serving metrics.
    MainThread(&'static [&'static str]),
    /// The main thread runs no Python at all, as in a server that is written in C.
    NoPythonFrame,
}

/// A server or a task queue's worker.
#[derive(Debug, PartialEq, Eq)]
pub struct Host {
    /// The name for messages. If the host has entry points of its own, their rows have the same name.
    pub name: &'static str,
    pub protocol: Protocol,
    pub sign: Sign,
    /// The sign counts only if this module has been imported too. It tells apart the hosts that wait in the
    /// same event loop.
    pub requires: Option<&'static str>,
    pub forks_for_each_task: bool,
}

const fn host(name: &'static str, protocol: Protocol, files: &'static [&'static str]) -> Host {
    Host { name, protocol, sign: Sign::AnyThread(files), requires: None, forks_for_each_task: false }
}

impl Host {
    const fn requiring(self, module: &'static str) -> Self {
        Self { requires: Some(module), ..self }
    }
}

const ASYNCIO: &[&str] = &["/asyncio/runners.py", "/asyncio/base_events.py", "/uvloop/__init__.py"];
/// A greenlet's stack does not lead back to the server that has started it.
const GREENLETS: &[&str] = &["/gevent/hub.py", "/eventlet/hubs/"];
const GUNICORN_WSGI: &[&str] =
    &["/gunicorn/workers/sync.py", "/gunicorn/workers/gthread.py", "/gunicorn/workers/base_async.py"];

pub static HOSTS: &[Host] = &[
    host("gunicorn", Protocol::Wsgi, GUNICORN_WSGI),
    host("gunicorn", Protocol::Wsgi, GREENLETS).requiring("gunicorn.workers.base_async"),
    host("Waitress", Protocol::Wsgi, &["/waitress/server.py", "/waitress/task.py"]),
    host("Werkzeug", Protocol::Wsgi, &["/werkzeug/serving.py"]),
    host("Django's development server", Protocol::Wsgi, &["/django/core/servers/basehttp.py"]),
    host("gevent", Protocol::Wsgi, GREENLETS).requiring("gevent.pywsgi"),
    host("Cheroot", Protocol::Wsgi, &["/cheroot/server.py"]),
    Host { sign: Sign::MainThread(&["/socketserver.py"]), ..host("wsgiref", Protocol::Wsgi, &[]) }
        .requiring("wsgiref.simple_server"),
    Host { sign: Sign::NoPythonFrame, ..host("a server that embeds Python", Protocol::Wsgi, &[]) },
    host("uvicorn", Protocol::Asgi, &["/uvicorn/server.py", "/uvicorn/workers.py", "/uvicorn_worker/"]),
    host("uvicorn", Protocol::Asgi, ASYNCIO).requiring("uvicorn.lifespan"),
    host("gunicorn", Protocol::Asgi, &["/gunicorn/workers/gasgi.py"]),
    host("Hypercorn", Protocol::Asgi, &["/hypercorn/asyncio/run.py", "/hypercorn/trio/run.py"]),
    host("Hypercorn", Protocol::Asgi, ASYNCIO).requiring("hypercorn.asyncio.run"),
    host("aiohttp", Protocol::Asgi, &["/aiohttp/web.py", "/aiohttp/worker.py"]),
    host("Daphne", Protocol::Asgi, &["/daphne/server.py"]),
    host("Celery", Protocol::TaskQueue, &["/celery/worker/worker.py"]),
    host("Celery", Protocol::TaskQueue, &["/billiard/pool.py"]).requiring("celery.concurrency.prefork"),
    host("Celery", Protocol::TaskQueue, GREENLETS).requiring("celery.apps.worker"),
    Host { forks_for_each_task: true, ..host("RQ", Protocol::TaskQueue, &["/rq/worker.py", "/rq/worker/"]) },
    host("Dramatiq", Protocol::TaskQueue, &["/dramatiq/worker.py"]),
];

/// The library functions that last as long as the program, and from which its work is called. Each row has
/// the end of a file's path, and functions in that file.
const MAIN_LOOPS: &[(&str, &[&str])] = &[
    ("/asyncio/runners.py", &["run"]),
    ("/asyncio/base_events.py", &["run_forever"]),
    ("/asyncio/events.py", &["_run"]),
    ("/uvloop/__init__.py", &["run"]),
    ("/trio/_core/_run.py", &["run"]),
    ("/aiohttp/web.py", &["run_app"]),
    ("/twisted/internet/base.py", &["mainLoop"]),
    ("/socketserver.py", &["serve_forever"]),
    ("/grpc/_server.py", &["wait_for_termination"]),
    ("/waitress/server.py", &["run"]),
    ("/gunicorn/arbiter.py", &["run"]),
    ("/uvicorn/main.py", &["run"]),
    // A forked worker keeps its parent's frames below this one, and never returns to them.
    ("/multiprocessing/process.py", &["_bootstrap"]),
];

/// The packages that run another package's code, so that a program's script may call them first.
const LAUNCHERS: &[&str] = &[
    "absl",
    "celery",
    "click",
    "dramatiq",
    "fire",
    "gunicorn",
    "hydra",
    "hypercorn",
    "rq",
    "typer",
    "uvicorn",
];

/// Returns whether the function with this qualified name is a library's main loop.
pub fn is_main_loop(file: &str, function: &str) -> bool {
    let name = function.rsplit('.').next().unwrap_or_default();
    MAIN_LOOPS.iter().any(|(suffix, names)| file.ends_with(suffix) && names.contains(&name))
}

pub fn is_launcher(package: &str) -> bool {
    LAUNCHERS.contains(&package)
}
