//! The perfx binary, run as a user runs it.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal};
use serde_json::Value;

use crate::line_reader::LineReader;
use crate::paths;

/// A command line for perfx. `arguments` are split at spaces.
pub fn perfx(arguments: &str) -> Command {
    let mut command = Command::new(paths::perfx());
    command.args(arguments.split_whitespace()).env_remove("SUDO_UID").env_remove("SUDO_GID");
    command.env("PERFX_STORE", paths::store());
    command
}

pub struct Tracer {
    child: Child,
    stdout: LineReader,
    stderr: LineReader,
    said: String,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn json(&self) -> Value {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout.parse().unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl Tracer {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) =
            (LineReader::of(child.stdout.take().unwrap()), LineReader::of(child.stderr.take().unwrap()));
        Self { child, stdout, stderr, said: String::new() }
    }

    /// Returns once the probes are armed.
    pub fn armed(command: &mut Command) -> Self {
        let mut tracer = Self::spawn(command);
        tracer.wait_for("perfx: tracing");
        tracer
    }

    /// Traces for a JSON result, with the guard at its default.
    pub fn guarded(pid: u32, arguments: &str) -> Self {
        Self::armed(&mut perfx(&format!("trace --pid {pid} --format json {arguments}")))
    }

    /// Traces every call, for a JSON result.
    pub fn attach(pid: u32, arguments: &str) -> Self {
        Self::guarded(pid, &format!("--max-overhead off {arguments}"))
    }

    /// Returns once `perfx top` is sampling.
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
        self.try_wait_for(text).unwrap_or_else(|| panic!("perfx never said {text:?}:\n{}", self.said))
    }

    pub fn try_wait_for(&mut self, text: &str) -> Option<String> {
        loop {
            let line = self.stderr.read()?;
            self.said += &line;
            self.said.push('\n');
            if line.contains(text) {
                return Some(line);
            }
        }
    }

    pub fn signal(&self, signal: Signal) {
        send(self.pid(), signal);
    }

    /// Lets things happen behind perfx's back, with its probes still armed.
    pub fn while_frozen<T>(&self, action: impl FnOnce() -> T) -> T {
        while_frozen(self.pid(), action)
    }

    pub fn stop(self) -> Finished {
        self.signal(Signal::INT);
        self.wait()
    }

    pub fn wait(mut self) -> Finished {
        let rest = |lines: &LineReader| {
            std::iter::from_fn(|| lines.read()).map(|line| line + "\n").collect::<String>()
        };
        let (stdout, stderr) = (rest(&self.stdout), self.said.clone() + &rest(&self.stderr));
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

/// The children of a process's main thread.
pub fn children(pid: u32) -> Vec<u32> {
    let listed = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    listed.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// Whether the process's main thread is in the state that has this letter.
pub fn is_in_state(pid: u32, state: char) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| stat.contains(&format!(") {state} ")))
}

/// Stops an attached perfx together with its watchdog for as long as `action` takes, as freezing their cgroup would.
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
