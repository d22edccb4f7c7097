//! Starts a web server or a task queue's worker from tests/workloads/planted, and traces it with no selector.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use perfx_tests::python::{self, Python};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::cases::{Case, HOOK, run_cases, web_pythons};
use super::faults::{
    Fault, UNTIL_HUNG, View, assert_names_the_fault, first_finding, is_function, print_outline,
};
use crate::support::json::{contains_text, items, number};
use crate::support::schema::assert_fits_the_schema;

/// What the `hook` engine can read from a framework.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readable {
    Nothing,
    Routes,
    RoutesAndErrors,
}

/// A web application with its server.
#[derive(Clone, Copy)]
pub struct WebApp {
    /// The arguments of `python -m`, with `{fd}` for the listening socket.
    pub command: &'static str,
    /// The template of the route that has the faults.
    pub route: &'static str,
    pub view: View,
    pub readable: Readable,
}

pub const DJANGO: WebApp = WebApp {
    command: "gunicorn --log-level error --bind fd://{fd} planted.django_app:wsgi()",
    route: "/orders/<int:id>",
    view: View::Blocking,
    readable: Readable::RoutesAndErrors,
};
pub const FLASK: WebApp = WebApp {
    command: "gunicorn --log-level error --bind fd://{fd} --threads 2 planted.flask_app:app",
    ..DJANGO
};
pub const FASTAPI: WebApp = WebApp {
    command: "uvicorn --fd {fd} --log-level error --loop asyncio --http h11 planted.fastapi_app:app",
    route: "/async/orders/{id}",
    view: View::Async,
    readable: Readable::RoutesAndErrors,
};

impl WebApp {
    /// Plants the faults one at a time, in one server for each version of Python.
    pub fn check_faults(self, usual_minor: u32, usual: &[Case]) {
        for python in web_pythons(usual_minor) {
            Service::web(&python, self).check_faults(usual);
        }
    }
}

pub struct Service {
    /// The process that has started the server, and is its client. It has the client's module as `client`.
    pub client: Workload,
    pub pid: u32,
    /// The folder is the home of the client and the server.
    pub home: TempDir,
    pub name: String,
    /// The key that the `hook` engine gives the route or the task that has the faults.
    pub key: String,
    view: View,
    readable: Readable,
}

impl Service {
    pub fn web(python: &Python, app: WebApp) -> Self {
        Self::web_with(python.command(), python, app, |_| Vec::new())
    }

    /// Starts the client with `interpreter`. `launcher` gets the home folder, and returns the words that go
    /// before the server's command.
    pub fn web_with(
        interpreter: Command,
        python: &Python,
        app: WebApp,
        launcher: impl FnOnce(&Path) -> Vec<String>,
    ) -> Self {
        let (mut client, home) = start_client(interpreter, python, "web_client");
        let launcher = json!(launcher(home.path()));
        let pid = client.ask(&format!("client.start({:?}, {:?}, {launcher})", app.command, app.route));
        Self {
            client,
            pid: number(&pid) as u32,
            home,
            name: format!("`{}` on {}", app.command, python.label),
            key: format!("GET {}", app.route),
            view: app.view,
            readable: app.readable,
        }
    }

    pub fn task_queue(queue: &str) -> Self {
        let python = Python::with_libraries();
        let (mut client, home) = start_client(python.command(), &python, "queue_client");
        let pid = client.ask(&format!("client.start({queue:?})"));
        Self {
            client,
            pid: number(&pid) as u32,
            home,
            name: queue.to_owned(),
            key: "planted.tasks.show_order".to_owned(),
            view: View::Blocking,
            readable: Readable::RoutesAndErrors,
        }
    }

    /// Traces the service while the client evaluates `expression`, and returns the result and that value.
    pub fn trace(&mut self, engine: &str, expression: &str) -> (Value, Value) {
        let tracer = attach(self.pid, engine);
        let value = self.client.ask(expression);
        (stop(tracer), value)
    }

    /// Traces one fault, and returns the result with the client's own calls and errors for each key.
    pub fn trace_fault(&mut self, fault: Fault, engine: &str) -> (Value, Value) {
        let tracer = attach(self.pid, engine);
        let counts = self.client.ask(&format!("client.plant({:?})", fault.name()));
        if fault == Fault::HungCall {
            std::thread::sleep(UNTIL_HUNG);
        }
        let finished = tracer.stop();
        self.client.ask("client.recover()");
        let result = finished.json();
        print_outline(&result);
        (result, counts)
    }

    pub fn check_faults(&mut self, usual: &[Case]) {
        self.check_some_faults(self.view.faults(), usual);
    }

    pub fn check_some_faults(&mut self, faults: &[Fault], usual: &[Case]) {
        run_cases(&self.name.clone(), faults, usual, |fault, engine| {
            let (result, counts) = self.trace_fault(fault, engine);
            assert_names_the_fault(&result, fault, self.view);
            assert_eq!(result["findings"][0]["code"].as_str(), fault.code());
            if fault == Fault::HungCall {
                assert!(
                    contains_text(&first_finding(&result)["peer"], "127.0.0.1:"),
                    "the peer is not named"
                );
            }
            if fault.slows_a_group() && self.readable != Readable::Nothing {
                self.assert_finding_has_the_group(&result, engine);
            }
            self.assert_counts(&result, engine, counts);
            assert_fits_the_schema(&result);
        });
    }

    fn assert_finding_has_the_group(&self, result: &Value, engine: &str) {
        let finding = first_finding(result);
        if engine == HOOK {
            assert_eq!(finding["group"], self.key);
        } else {
            assert!(is_function(&finding["group"], self.view.function()), "the group is not the view");
        }
        let key = finding["group"].as_str().unwrap();
        assert_eq!(group(result, key)["is_estimate"], engine != HOOK);
    }

    /// Compares the entry point's calls, and under `hook` its groups, with the client's `counts`.
    pub fn assert_counts(&self, result: &Value, engine: &str, mut counts: Value) {
        let calls: f64 = counts.as_object().unwrap().values().map(|count| number(&count[0])).sum();
        assert_eq!(entry_point(result)["calls"], calls);
        if engine != HOOK || self.readable == Readable::Nothing {
            return;
        }
        if self.readable == Readable::Routes {
            for count in counts.as_object_mut().unwrap().values_mut() {
                count[1] = Value::Null;
            }
        }
        assert_eq!(group_counts(result), counts, "perfx's groups differ from the workload's own counts");
    }
}

fn start_client(mut interpreter: Command, python: &Python, module: &str) -> (Workload, TempDir) {
    let home = TempDir::new().unwrap();
    // A test may run the client as another user.
    fs::set_permissions(&home, fs::Permissions::from_mode(0o777)).unwrap();
    python.environment(&mut interpreter);
    interpreter.env("HOME", home.path()).env("PYTHONPATH", link_packages(python, home.path()));
    // Celery warns at length when it runs as root.
    interpreter.env("PYTHONWARNINGS", "ignore");
    interpreter.arg(workload::folder().join("driver.py")).arg(format!("planted.{module}"));
    let mut client = Workload::spawn(&mut interpreter);
    client.ask(&format!("bool(client := planted.{module})"));
    (client, home)
}

/// Returns a `PYTHONPATH` whose folders are called `site-packages`, by which perfx knows a library's code.
fn link_packages(python: &Python, home: &Path) -> OsString {
    let mut folders = vec![python::site_folder(python.minor)];
    if python.minor == python::TOOLS_MINOR {
        folders.extend([python::clients_folder(), python::rarer_web_frameworks_folder()]);
    }
    let links = folders.iter().enumerate().map(|(index, folder)| {
        let link = home.join(format!("{index}/site-packages"));
        fs::create_dir(link.parent().unwrap()).unwrap();
        symlink(folder, &link).unwrap();
        link
    });
    std::env::join_paths(links).unwrap()
}

/// Attaches with no selector. `watch` is left to be the default.
pub fn attach(pid: u32, engine: &str) -> Tracer {
    Tracer::attach(pid, if engine == HOOK { "--engine hook" } else { "" })
}

pub fn stop(tracer: Tracer) -> Value {
    let result = tracer.stop().json();
    print_outline(&result);
    result
}

/// Returns the one entry point that was called.
pub fn entry_point(result: &Value) -> &Value {
    let is_called_entry = |function: &&Value| function["unit_of_work"].is_string() && function["calls"] != 0;
    let called: Vec<&Value> = items(&result["functions"]).iter().filter(is_called_entry).collect();
    assert_eq!(called.len(), 1, "exactly one entry point should have calls");
    called[0]
}

pub fn group<'a>(result: &'a Value, key: &str) -> &'a Value {
    let found = items(&entry_point(result)["groups"]).iter().find(|group| group["key"] == key);
    found.unwrap_or_else(|| panic!("there is no group {key}"))
}

/// Maps each group's key to its calls and errors.
pub fn group_counts(result: &Value) -> Value {
    let groups = items(&entry_point(result)["groups"]).iter();
    groups.map(|group| (group["key"].as_str().unwrap(), json!([group["calls"], group["errors"]]))).collect()
}
