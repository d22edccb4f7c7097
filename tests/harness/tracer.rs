//! Runs the perfx binary as a user would.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal};
use serde_json::Value;

use crate::line_reader::LineReader;
use crate::paths;

/// Makes a perfx command. `arguments` are split at spaces.
pub fn perfx(arguments: &str) -> Command {
    let mut command = Command::new(paths::perfx());
    command.args(arguments.split_whitespace()).env_remove("SUDO_UID").env_remove("SUDO_GID");
    command.env("PERFX_STORE", paths::store());
    command
}

/// A running perfx, or another program whose output a test reads. Dropping it kills the process.
pub struct Tracer {
    child: Child,
    stdout: LineReader,
    stderr: LineReader,
    stderr_so_far: String,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Checks that perfx succeeded, and parses its stdout.
    pub fn json(&self) -> Value {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout.parse().unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl Tracer {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = LineReader::of(child.stdout.take().unwrap());
        let stderr = LineReader::of(child.stderr.take().unwrap());
        Self { child, stdout, stderr, stderr_so_far: String::new() }
    }

    /// Starts a trace, and returns once its probes are armed.
    pub fn armed(command: &mut Command) -> Self {
        let mut tracer = Self::spawn(command);
        tracer.wait_for("perfx: tracing");
        tracer
    }

    /// Attaches to `pid` for a JSON result, with the overhead guard on.
    pub fn guarded(pid: u32, arguments: &str) -> Self {
        Self::armed(&mut perfx(&format!("trace --pid {pid} --format json {arguments}")))
    }

    /// Attaches to `pid` for a JSON result, with the overhead guard off so that every call is traced.
    pub fn attach(pid: u32, arguments: &str) -> Self {
        Self::guarded(pid, &format!("--max-overhead off {arguments}"))
    }

    /// Starts `perfx top`, and returns once it is sampling.
    pub fn top(pid: u32, arguments: &str) -> Self {
        let mut tracer = Self::spawn(&mut perfx(&format!("top --pid {pid} {arguments}")));
        tracer.wait_for("perfx: sampling");
        tracer
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for a line on stderr that contains `text`.
    pub fn wait_for(&mut self, text: &str) -> String {
        self.try_wait_for(text)
            .unwrap_or_else(|| panic!("perfx never said {text:?}:\n{}", self.stderr_so_far))
    }

    /// Waits for a line on stderr that contains `text`. Returns `None` if stderr ends first.
    pub fn try_wait_for(&mut self, text: &str) -> Option<String> {
        loop {
            let line = self.stderr.read()?;
            self.stderr_so_far += &line;
            self.stderr_so_far.push('\n');
            if line.contains(text) {
                return Some(line);
            }
        }
    }

    pub fn signal(&self, signal: Signal) {
        send(self.pid(), signal);
    }

    /// Runs `action` while perfx is stopped, with its probes still armed.
    pub fn while_frozen<T>(&self, action: impl FnOnce() -> T) -> T {
        while_frozen(self.pid(), action)
    }

    /// Ends the trace as Ctrl-C would, and waits for perfx to exit.
    pub fn stop(self) -> Finished {
        self.signal(Signal::INT);
        self.wait()
    }

    pub fn wait(mut self) -> Finished {
        let rest = |lines: &LineReader| {
            std::iter::from_fn(|| lines.read()).map(|line| line + "\n").collect::<String>()
        };
        let stdout = rest(&self.stdout);
        let stderr = self.stderr_so_far.clone() + &rest(&self.stderr);
        Finished { code: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn send(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

/// Lists the children of a process's main thread.
pub fn children(pid: u32) -> Vec<u32> {
    let listed = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    listed.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// Returns whether the process's main thread is in the state with this letter, as in `/proc/PID/stat`.
pub fn is_in_state(pid: u32, state: char) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| stat.contains(&format!(") {state} ")))
}

/// Stops an attached perfx and its watchdog while `action` runs, as freezing their cgroup would.
pub fn while_frozen<T>(perfx: u32, action: impl FnOnce() -> T) -> T {
    let both = [children(perfx), vec![perfx]].concat();
    for &pid in &both {
        send(pid, Signal::STOP);
        while !is_in_state(pid, 'T') {
            std::thread::yield_now();
        }
    }
    let outcome = action();
    both.iter().rev().for_each(|&pid| send(pid, Signal::CONT));
    outcome
}

/// Runs perfx to its end.
pub fn run(arguments: &str) -> Finished {
    Tracer::spawn(&mut perfx(arguments)).wait()
}
