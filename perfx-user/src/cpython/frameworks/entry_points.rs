//! The functions with which a unit of work begins, and how each call's route or task is read.

/// The way in which work reaches a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Wsgi,
    Asgi,
    TaskQueue,
}

impl Protocol {
    /// Returns what one call of an entry point is called in a report.
    pub fn unit_of_work(self) -> &'static str {
        if self == Self::TaskQueue { "task" } else { "request" }
    }
}

/// How a call shows that it has failed, in a framework that catches the exception itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The expression gives an HTTP status, and one from 500 on is a failure.
    Status(&'static str),
    /// The expression, which comes first, gives this text.
    Equals(&'static str, &'static str),
    /// No variable has the outcome, so the number of failures is not known.
    Unreadable,
}

/// A function that is called once for each request or task.
///
/// An *expression* is a path from one of the function's variables, which is read as the call ends.
#[derive(Debug, PartialEq, Eq)]
pub struct EntryPoint {
    /// The framework's or the server's name, for messages.
    pub name: &'static str,
    pub protocol: Protocol,
    pub module: &'static str,
    /// The function's dotted path in `module`.
    pub function: &'static str,
    /// The row applies only if this module has been imported too.
    pub requires: Option<&'static str>,
    /// Whether the function is a server's. Such a row serves the applications whose framework has no row.
    pub is_server: bool,
    /// The expressions that may give the request's method. The first that can be read counts.
    pub method: &'static [&'static str],
    /// The expressions that may give the route's template or the task's name.
    pub key: &'static [&'static str],
    /// Without this, a call has failed only if it ends in an exception.
    pub failure: Option<Failure>,
    /// The expression that gives ASGI's type of connection. Only a call of the type `http` is a request.
    pub connection_type: Option<&'static str>,
    /// Where no such type is known, a call serves a websocket if it is in a file whose path ends so.
    pub websocket_file: Option<&'static str>,
    /// The expressions for the application's own router, and for the first that the request has reached. They
    /// differ in a mounted application.
    pub routers: Option<[&'static str; 2]>,
}

impl EntryPoint {
    /// Returns the value of `--func` that selects the function.
    pub fn selector(&self) -> String {
        format!("{}.{}", self.module, self.function)
    }

    /// Finds the row for the code with this name in this file.
    pub fn of_code(file: &str, name: &str) -> Option<&'static Self> {
        let stem = file.strip_suffix(".py")?;
        let module = stem.strip_suffix("/__init__").unwrap_or(stem).replace('/', ".");
        ENTRY_POINTS.iter().find(|row| {
            row.function.rsplit('.').next() == Some(name)
                && module.strip_suffix(row.module).is_some_and(|folder| folder.ends_with('.'))
        })
    }
}

const WSGI: EntryPoint = EntryPoint {
    name: "",
    protocol: Protocol::Wsgi,
    module: "",
    function: "",
    requires: None,
    is_server: false,
    method: &[r#"environ["REQUEST_METHOD"]"#],
    key: &[],
    failure: None,
    connection_type: None,
    websocket_file: None,
    routers: None,
};
const ASGI: EntryPoint = EntryPoint {
    protocol: Protocol::Asgi,
    method: &[r#"scope["method"]"#],
    connection_type: Some(r#"scope["type"]"#),
    ..WSGI
};
const TASKS: EntryPoint = EntryPoint { protocol: Protocol::TaskQueue, method: &[], ..WSGI };
const WSGI_SERVER: EntryPoint =
    EntryPoint { is_server: true, method: &[], failure: Some(Failure::Unreadable), ..WSGI };
const ASGI_SERVER: EntryPoint = EntryPoint { protocol: Protocol::Asgi, ..WSGI_SERVER };

/// If nothing shows which of several rows a process uses, the earlier one is taken.
pub static ENTRY_POINTS: &[EntryPoint] = &[
    EntryPoint {
        name: "Django",
        module: "django.core.handlers.wsgi",
        function: "WSGIHandler.__call__",
        key: &["request.resolver_match.route"],
        failure: Some(Failure::Status("response.status_code")),
        ..WSGI
    },
    // Quart imports Flask, so its row comes first.
    EntryPoint {
        name: "Quart",
        module: "quart.asgi",
        function: "ASGIHTTPConnection.handle_request",
        method: &["request.method"],
        key: &["request.url_rule.rule"],
        failure: Some(Failure::Status("response._status_code")),
        connection_type: None,
        ..ASGI
    },
    EntryPoint {
        name: "Flask",
        module: "flask.app",
        function: "Flask.wsgi_app",
        key: &["ctx.request.url_rule.rule", "ctx._request.url_rule.rule"],
        failure: Some(Failure::Status("response._status_code")),
        ..WSGI
    },
    EntryPoint {
        name: "Bottle",
        module: "bottle",
        function: "Bottle.wsgi",
        key: &[r#"environ["bottle.route"].rule"#],
        failure: Some(Failure::Unreadable),
        ..WSGI
    },
    // Every Falcon application imports `falcon.app`, but only an ASGI one imports this module.
    EntryPoint {
        name: "Falcon",
        module: "falcon.asgi.app",
        function: "App.__call__",
        key: &["req.uri_template"],
        failure: Some(Failure::Unreadable),
        ..ASGI
    },
    EntryPoint {
        name: "Falcon",
        module: "falcon.app",
        function: "App.__call__",
        method: &["req.method"],
        key: &["req.uri_template"],
        failure: Some(Failure::Unreadable),
        ..WSGI
    },
    EntryPoint {
        name: "Pyramid",
        module: "pyramid.router",
        function: "Router.invoke_request",
        method: &[r#"request.environ["REQUEST_METHOD"]"#],
        key: &["request.matched_route.pattern"],
        ..WSGI
    },
    EntryPoint {
        name: "Starlette or FastAPI",
        module: "starlette.applications",
        function: "Starlette.__call__",
        // In recent releases of FastAPI, only the first of these has the prefix of an included router.
        key: &[r#"scope["fastapi"]["effective_route_context"].path"#, r#"scope["route"].path"#],
        routers: Some(["self.router", r#"scope["router"]"#]),
        ..ASGI
    },
    EntryPoint {
        name: "Django",
        module: "django.core.handlers.base",
        function: "BaseHandler.get_response_async",
        requires: Some("django.core.handlers.asgi"),
        method: &["request.method"],
        key: &["request.resolver_match.route"],
        failure: Some(Failure::Status("response.status_code")),
        connection_type: None,
        ..ASGI
    },
    EntryPoint {
        name: "Litestar",
        module: "litestar.app",
        function: "Litestar.__call__",
        key: &[r#"scope["path_template"]"#],
        failure: Some(Failure::Unreadable),
        ..ASGI
    },
    // aiohttp is its own server, and handles a request in a coroutine as an ASGI application does.
    EntryPoint {
        name: "aiohttp",
        module: "aiohttp.web_protocol",
        function: "RequestHandler._handle_request",
        method: &["request._method"],
        key: &[
            "request._match_info._route._resource._formatter",
            "request._match_info._route._resource._path",
        ],
        failure: Some(Failure::Status("resp._status")),
        websocket_file: Some("/aiohttp/web_ws.py"),
        connection_type: None,
        ..ASGI
    },
    EntryPoint {
        name: "Celery",
        module: "celery.app.trace",
        function: "build_tracer.trace_task",
        key: &["name"],
        failure: Some(Failure::Equals("state", "FAILURE")),
        ..TASKS
    },
    EntryPoint { name: "RQ", module: "rq.job", function: "Job.perform", key: &["self._func_name"], ..TASKS },
    EntryPoint {
        name: "Dramatiq",
        module: "dramatiq.actor",
        function: "Actor.__call__",
        key: &["self.actor_name"],
        ..TASKS
    },
    EntryPoint {
        name: "gunicorn",
        module: "gunicorn.workers.sync",
        function: "SyncWorker.handle_request",
        ..WSGI_SERVER
    },
    EntryPoint {
        name: "gunicorn",
        module: "gunicorn.workers.gthread",
        function: "ThreadWorker.handle_request",
        ..WSGI_SERVER
    },
    EntryPoint {
        name: "gunicorn",
        module: "gunicorn.workers.base_async",
        function: "AsyncWorker.handle_request",
        ..WSGI_SERVER
    },
    EntryPoint { name: "Waitress", module: "waitress.task", function: "WSGITask.execute", ..WSGI_SERVER },
    EntryPoint {
        name: "Werkzeug",
        module: "werkzeug.serving",
        function: "WSGIRequestHandler.run_wsgi",
        ..WSGI_SERVER
    },
    EntryPoint { name: "wsgiref", module: "wsgiref.handlers", function: "BaseHandler.run", ..WSGI_SERVER },
    EntryPoint {
        name: "uvicorn",
        module: "uvicorn.protocols.http.zttp_impl",
        function: "RequestResponseCycle.run_asgi",
        ..ASGI_SERVER
    },
    EntryPoint {
        name: "uvicorn",
        module: "uvicorn.protocols.http.httptools_impl",
        function: "RequestResponseCycle.run_asgi",
        ..ASGI_SERVER
    },
    EntryPoint {
        name: "uvicorn",
        module: "uvicorn.protocols.http.h11_impl",
        function: "RequestResponseCycle.run_asgi",
        ..ASGI_SERVER
    },
    EntryPoint {
        name: "gunicorn",
        module: "gunicorn.asgi.protocol",
        function: "ASGIProtocol._handle_http_request",
        ..ASGI_SERVER
    },
    EntryPoint {
        name: "Hypercorn",
        module: "hypercorn.app_wrappers",
        function: "ASGIWrapper.__call__",
        connection_type: ASGI.connection_type,
        ..ASGI_SERVER
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_matched_by_its_whole_module_and_its_name() {
        let name_of = |file, name| EntryPoint::of_code(file, name).map(|row| row.name);
        assert_eq!(name_of("/venv/site-packages/flask/app.py", "wsgi_app"), Some("Flask"));
        assert_eq!(name_of("/venv/site-packages/flask/app.py", "run"), None);
        assert_eq!(name_of("/srv/myflask/app.py", "wsgi_app"), None);
    }
}
