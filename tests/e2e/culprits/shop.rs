//! Starts a web application with the faults of tests/workloads/planted/culprits, and the servers that they use.

use std::collections::BTreeMap;
use std::fs;

use perfx_tests::paths;
use perfx_tests::python::{self, Python, TOOLS_MINOR};
use perfx_tests::workload::{self, Workload};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::findings::service::{self, Service, WebApp};

pub const DJANGO: WebApp = WebApp {
    command: "gunicorn --log-level error --bind fd://{fd} planted.culprits.apps:django()",
    ..service::DJANGO
};
pub const FLASK: WebApp = WebApp {
    command: "gunicorn --log-level error --bind fd://{fd} --threads 2 planted.culprits.apps:flask()",
    ..service::FLASK
};
pub const FASTAPI_ON_ASYNCIO: WebApp = WebApp {
    command: "uvicorn --fd {fd} --log-level error --loop asyncio --factory planted.culprits.apps:fastapi",
    ..service::FASTAPI
};
pub const FASTAPI_ON_UVLOOP: WebApp = WebApp {
    command: "uvicorn --fd {fd} --log-level error --loop uvloop --factory planted.culprits.apps:fastapi",
    ..service::FASTAPI
};

/// The other end of a wait or of a round trip.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Postgres,
    PostgresByUnixSocket,
    Sqlite,
    Redis,
    SlowSupplier,
    SlowSupplierOverTls,
    Journal,
}

/// The process that runs the servers. Dropping it stops them.
pub struct Servers(Workload);

impl Servers {
    fn start(python: &Python) -> Self {
        let mut command = python.command();
        command.env("PYTHONPATH", python::clients_folder());
        command.env("DATABASE_PROGRAMS", paths::databases_folder().join("bin"));
        command.arg(workload::folder().join("driver.py")).arg("planted.culprits.servers");
        Self(Workload::spawn(&mut command))
    }

    /// Calls a function of servers.py.
    pub fn call(&mut self, function: &str) -> Value {
        self.0.ask(&format!("planted.culprits.servers.{function}()"))
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // If it were killed, PostgreSQL would leave its shared memory behind.
        self.0.finish();
    }
}

pub struct Shop {
    pub service: Service,
    pub servers: Servers,
    /// The environment variables by which the application finds its peers.
    variables: BTreeMap<String, String>,
    journal: NamedTempFile,
}

impl Shop {
    /// Starts the named servers, and then the application with the faults of the `modules`. Both are lists of words.
    pub fn start(app: WebApp, modules: &str, server_names: &str) -> Self {
        let python = Python::conda(TOOLS_MINOR);
        let mut servers = Servers::start(&python);
        let mut variables = BTreeMap::new();
        for name in server_names.split_whitespace() {
            let added = servers.call(&format!("start_{name}"));
            variables.extend(serde_json::from_value::<BTreeMap<String, String>>(added).unwrap());
        }
        // The usual temporary folder may be in memory, where nothing waits for a disk.
        let journal = NamedTempFile::new_in(fs::canonicalize(env!("CARGO_TARGET_TMPDIR")).unwrap()).unwrap();
        let mut interpreter = python.command();
        interpreter.envs(&variables).env("JOURNAL", journal.path()).env("CULPRIT_MODULES", modules);
        let service = Service::web_with(interpreter, &python, app, |_| Vec::new());
        Self { service, servers, variables, journal }
    }

    /// Returns the name that a result must give the peer.
    pub fn name_of(&self, peer: Peer) -> String {
        let variable = |name: &str| &self.variables[name];
        let second_in = |name| variable(name).split(' ').nth(1).unwrap().to_owned();
        match peer {
            Peer::Postgres => format!("127.0.0.1:{}", variable("POSTGRES_PORT")),
            Peer::PostgresByUnixSocket => {
                format!("{}/.s.PGSQL.{}", variable("POSTGRES_FOLDER"), variable("POSTGRES_PORT"))
            }
            Peer::Sqlite => "SQLite".to_owned(),
            Peer::Redis => format!("127.0.0.1:{}", variable("REDIS_PORT")),
            Peer::SlowSupplier => second_in("HTTP_SUPPLIERS"),
            Peer::SlowSupplierOverTls => second_in("HTTPS_SUPPLIERS"),
            Peer::Journal => self.journal.path().display().to_string(),
        }
    }

    /// Sends requests that call `function` with the numbers from 0 up to `orders`, among other requests.
    pub fn order(&mut self, function: &str, orders: u32) {
        self.service.client.ask(&format!("client.plant({function:?}, {orders})"));
    }

    /// Lets `function` open its connections and prepare its statements, which takes further round trips.
    pub fn warm_up(&mut self, function: &str) {
        self.order(function, 2);
    }

    /// Traces the orders with no selector, after a warm-up.
    pub fn trace(&mut self, engine: &str, function: &str, orders: u32) -> Value {
        self.warm_up(function);
        let tracer = service::attach(self.service.pid, engine);
        self.order(function, orders);
        service::stop(tracer)
    }
}
