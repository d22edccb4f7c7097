//! Runs a session on a real interpreter, with a fake backend and a fake engine.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use perfx_tests::python::{Python, QUICK_MINOR};
use tokio::sync::Notify;

use crate::cpython::selection::Selection;
use crate::process::{Pid, Process};
use crate::trace::backend::fake::FakeBackend;
use crate::trace::config::{CalleeMode, TraceConfig};
use crate::trace::diagnostics::{Diagnostics, Message};
use crate::trace::engines::EngineKind;
use crate::trace::engines::fake::FakeEngines;
use crate::trace::function_set::FunctionSet;
use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::session::{self, Controls, SessionContext, SessionSummary, SharedStatus, Target};

/// The id of the one traced function.
pub const WORK: FunctionId = FunctionId(0);
const TIMEOUT: Duration = Duration::from_mins(1);

/// A process that runs `forking_server.py`.
pub struct Server {
    pub pid: Pid,
    pub key: ProcessKey,
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Server {
    pub fn start() -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/trace/session/tests/forking_server.py");
        let mut command = Python::conda(QUICK_MINOR).command();
        let mut child = command.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_raw(child.id());
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut server = Self { pid, key: ProcessKey::in_own_namespace(pid), child, output };
        assert_eq!(server.read_pid(), pid);
        server
    }

    /// Returns once the server has carried out the command. The session does not run meanwhile.
    pub fn tell(&mut self, command: &str) -> Pid {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").unwrap();
        self.read_pid()
    }

    fn read_pid(&mut self) -> Pid {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim().parse().unwrap()
    }

    /// Closes the server's stdin, and waits for it to exit.
    pub fn stop(&mut self) {
        self.child.wait().unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

pub struct Harness {
    pub config: TraceConfig,
    pub backend: FakeBackend,
    pub engines: FakeEngines,
    pub status: SharedStatus,
    pub enough_calls: Notify,
}

impl Harness {
    pub fn new() -> Self {
        let config = TraceConfig {
            engine: EngineKind::Watch,
            selection: Selection::new(&["__main__.work".parse().unwrap()], &[], &[], &[]).unwrap(),
            is_automatic: false,
            callees: CalleeMode::None,
            follows_children: true,
            splits_by_test: false,
            max_overhead: None,
            counters: None,
            probes_gpu: false,
            duration: None,
            count: None,
            slower_than: None,
        };
        Self {
            config,
            backend: FakeBackend::default(),
            engines: FakeEngines::default(),
            status: SharedStatus::default(),
            enough_calls: Notify::new(),
        }
    }

    /// Traces the server, and runs `script` once its probes are armed. Returns the summary and the messages.
    /// The script and the session take turns on one thread, and the script must make the trace end.
    pub fn trace(&self, root: Pid, script: impl Future<Output = ()>) -> (SessionSummary, Vec<String>) {
        let (diagnostics, mut receiver) = Diagnostics::new();
        let functions = FunctionSet::new(&self.config.selection, &diagnostics);
        let context = SessionContext {
            config: &self.config,
            backend: &self.backend,
            recorder: None,
            engines: &self.engines,
            functions: &functions,
            diagnostics: &diagnostics,
            probes_gpu_drivers: false,
        };
        let controls =
            Controls { enough_calls: &self.enough_calls, status: Some(&self.status), suspend: &|| {} };
        let tracing = async {
            session::run(context, Target::Process(Process::open(root).unwrap()), controls).await.unwrap()
        };
        let scripted = async {
            while !matches!(receiver.recv().await, Some(Message::Armed(_))) {}
            script.await;
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (summary, ()) = runtime.block_on(async { tokio::join!(tracing, scripted) });
        let messages = std::iter::from_fn(|| receiver.try_recv().ok());
        (summary, messages.map(|message| message.to_string()).collect())
    }

    pub async fn until_armed(&self, pid: Pid) {
        until(|| self.engines.log(pid).is_armed).await;
    }

    pub fn end_trace(&self) {
        self.enough_calls.notify_one();
    }
}

/// Lets the session run until the condition holds.
pub async fn until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < TIMEOUT, "the session never did what the test waits for");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
