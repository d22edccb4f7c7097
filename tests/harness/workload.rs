//! A Python process that evaluates expressions on request. tests/workloads/driver.py is the other end.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use serde_json::Value;

use crate::line_reader::LineReader;
use crate::paths;
use crate::python::Python;

pub fn folder() -> PathBuf {
    paths::root().join("tests/workloads")
}

/// A running workload. Dropping it kills its whole process group.
pub struct Workload {
    /// The pid that the interpreter reports. Behind a wrapper command or in a pid namespace, it differs from
    /// the pid of `child`.
    pub pid: u32,
    pub child: Child,
    replies: LineReader,
}

impl Workload {
    /// Runs workloads/driver.py, with `modules` imported.
    pub fn start(python: &Python, modules: &str) -> Self {
        Self::spawn(python.command().arg(folder().join("driver.py")).args(modules.split(' ')))
    }

    /// Runs any command that prints its pid when it is ready.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        let replies = LineReader::of(child.stdout.take().unwrap());
        let mut workload = Self { pid: 0, child, replies };
        workload.pid = workload.reply().as_u64().expect("the workload prints its pid") as u32;
        workload
    }

    /// Evaluates a Python expression in the workload.
    pub fn ask(&mut self, expression: &str) -> Value {
        self.send(expression);
        self.reply()
    }

    /// Sends an expression without waiting. [`Self::reply`] reads its value later.
    pub fn send(&mut self, expression: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{expression}").unwrap();
    }

    /// Closes the workload's input, waits for it to exit, and returns its exit code.
    pub fn finish(&mut self) -> Option<i32> {
        drop(self.child.stdin.take());
        while self.replies.read().is_some() {}
        // The child is not reaped here, so that `drop` can still kill its process group safely.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::process::waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap()?.exit_status()
    }

    pub fn reply(&mut self) -> Value {
        serde_json::from_str(&self.replies.read().expect("the workload died")).unwrap()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        // The child leads its own group, whose id cannot be reused until the child is reaped below.
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
