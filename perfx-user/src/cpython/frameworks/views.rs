//! The functions through which a framework hands a request or a task on, by which a stack shows its view.

use super::entry_points::EntryPoint;

/// What a framework's function does with a unit of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dispatch {
    /// The function calls the view or the task's function.
    CallsView,
    /// The function runs inside the user's middleware, which is therefore not to blame for its time.
    BelowMiddleware,
}

/// Each row has the end of a file's path, functions in that file, and what they do.
const DISPATCHERS: &[(&str, &[&str], Dispatch)] = &[
    ("/django/core/handlers/base.py", &["_get_response", "_get_response_async"], Dispatch::CallsView),
    ("/django/core/handlers/exception.py", &["inner"], Dispatch::BelowMiddleware),
    ("/flask/app.py", &["dispatch_request"], Dispatch::CallsView),
    ("/flask/app.py", &["wsgi_app"], Dispatch::BelowMiddleware),
    ("/bottle.py", &["_handle"], Dispatch::CallsView),
    ("/falcon/app.py", &["__call__"], Dispatch::CallsView),
    ("/falcon/asgi/app.py", &["__call__"], Dispatch::CallsView),
    ("/pyramid/viewderivers.py", &["rendered_view", "viewresult_to_response"], Dispatch::CallsView),
    ("/quart/app.py", &["dispatch_request"], Dispatch::CallsView),
    ("/fastapi/routing.py", &["run_endpoint_function"], Dispatch::CallsView),
    ("/fastapi/telemetry/_api.py", &["_run_sync_endpoint"], Dispatch::CallsView),
    ("/starlette/routing.py", &["app"], Dispatch::CallsView),
    ("/starlette/middleware/base.py", &["call_next"], Dispatch::BelowMiddleware),
    ("/starlette/middleware/exceptions.py", &["__call__"], Dispatch::BelowMiddleware),
    ("/litestar/routes/http.py", &["_call_handler_function", "_get_response_data"], Dispatch::CallsView),
    ("/aiohttp/web_app.py", &["_handle"], Dispatch::CallsView),
    ("/celery/app/trace.py", &["trace_task", "__protected_call__"], Dispatch::CallsView),
    ("/rq/job.py", &["_execute"], Dispatch::CallsView),
    ("/dramatiq/actor.py", &["__call__"], Dispatch::CallsView),
];

/// The usual names of the functions that lie between a framework and a view, such as a decorator's wrapper.
const WRAPPERS: [&str; 19] = [
    "__call__",
    "_view_wrapper",
    "_wrapped_view",
    "_wrapper",
    "decorated",
    "decorated_function",
    "decorated_view",
    "decorator",
    "dispatch",
    "func",
    "handler",
    "inner",
    "run_in_threadpool",
    "run_sync",
    "view",
    "view_wrapper",
    "wrapped",
    "wrapped_view",
    "wrapper",
];

/// Returns what the function with this qualified name does, if it is a known one.
pub fn dispatch_role(file: &str, function: &str) -> Option<Dispatch> {
    let name = function.rsplit('.').next()?;
    match DISPATCHERS.iter().find(|(suffix, names, _)| file.ends_with(suffix) && names.contains(&name)) {
        Some(&(.., role)) => Some(role),
        None => EntryPoint::of_code(file, name).map(|_| Dispatch::BelowMiddleware),
    }
}

/// Returns whether a function with this qualified name is likely to pass a call on to a view.
pub fn is_wrapper_name(function: &str) -> bool {
    function.rsplit('.').next().is_some_and(|name| WRAPPERS.contains(&name))
}

/// Returns whether the top-level package with this name is a framework or a part of one.
pub fn is_framework(package: &str) -> bool {
    let has_dispatcher = |(path, ..): &(&str, _, _)| path.split(['/', '.']).nth(1) == Some(package);
    DISPATCHERS.iter().any(has_dispatcher)
        || ["anyio", "asgiref", "rest_framework", "werkzeug"].contains(&package)
}
