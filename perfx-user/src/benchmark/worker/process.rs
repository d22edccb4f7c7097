//! Runs a worker's process: starts it, exchanges lines with it, and explains a crash or a time-out.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStderr, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use perfx_results::error::{Context, Error, Result};
use perfx_results::text;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::command::{is_own_frame, worker_command};
use super::group_killer::GroupKiller;
use crate::benchmark::python_env::PythonEnv;
use crate::process::Pid;
use crate::sys::pre_exec::PreExec;
use crate::sys::signals::{is_interrupted, send_to_child};

const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_STDERR_BYTES: usize = 16 << 10;
/// The shortest time-out for a request. `--timeout` is meant for one call, and a whole batch of quick calls
/// may take longer than a very short `--timeout`.
const MIN_TIMEOUT: Duration = Duration::from_millis(100);
/// How long the process gets to write a traceback, or to run its exit handlers.
const GRACE_PERIOD: Duration = Duration::from_millis(300);

/// The Python process of a worker. Its whole process group is killed when this is dropped, or when perfx
/// dies.
pub struct WorkerProcess {
    /// The name of what the process is running, for messages.
    pub name: String,
    child: Child,
    _group_killer: GroupKiller,
    /// This becomes readable when the process exits.
    pidfd: OwnedFd,
    socket: UnixStream,
    /// This is `None` once the process has closed its stderr.
    stderr: Option<ChildStderr>,
    /// The latest [`MAX_STDERR_BYTES`] that the process has written to its stderr.
    stderr_tail: Vec<u8>,
    is_stopped: bool,
}

/// The events that [`WorkerProcess::wait`] has seen.
struct Readiness {
    has_reply: bool,
    has_exited: bool,
}

impl WorkerProcess {
    pub fn spawn(env: &PythonEnv, runs_suites: bool, name: String) -> Result<Self> {
        let (socket, childs_socket) = UnixStream::pair().or_fail("make a socket")?;
        let descriptor = childs_socket.as_raw_fd();
        let mut command = worker_command(env, runs_suites, descriptor, libc::SIGRTMAX());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
        command.parent_death_signal(Signal::KILL).inherit_descriptor(childs_socket.into());
        let mut child = command.spawn().map_err(|error| {
            Error::refusal(
                format!("cannot run {}: {error}", env.python.display()),
                "activate the virtual environment, or give its Python with --python",
            )
            .with_source(error)
        })?;
        // This closes perfx's copy of the child's end of the socket. If that copy stayed open, perfx would
        // not read end-of-file when the child dies.
        drop(command);
        tracing::debug!(pid = child.id(), python = %env.python.display(), "started a worker");
        let pidfd = pidfd_open(rustix::process::Pid::from_child(&child), PidfdFlags::empty());
        Ok(Self {
            name,
            pidfd: pidfd.or_fail("follow the Python process")?,
            _group_killer: GroupKiller::of(&child).or_fail("follow the Python process")?,
            stderr: child.stderr.take(),
            child,
            socket,
            stderr_tail: Vec::new(),
            is_stopped: false,
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id())
    }

    /// Returns whether the process has crashed or timed out, so that it can take no further request.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// Sends one line, and returns the line with which the process replies.
    pub fn exchange(&mut self, request: &str, timeout: Option<Duration>) -> Result<Vec<u8>> {
        // The write fails if the process has died. The loop below then finds out how it died.
        let _ = self.socket.write_all(format!("{request}\n").as_bytes());
        let timeout = timeout.map_or(Duration::MAX, |timeout| timeout.max(MIN_TIMEOUT));
        let start = Instant::now();
        let mut reply = Vec::new();
        while !reply.ends_with(b"\n") {
            let time_left = timeout.saturating_sub(start.elapsed());
            let Readiness { has_reply, has_exited } = self.wait(time_left.min(Duration::from_secs(1)));
            if is_interrupted() {
                return Err(Error::failure("interrupted; nothing was measured to the end", "run it again"));
            }
            let is_gone = if has_reply { !read_more(&mut self.socket, &mut reply) } else { has_exited };
            if is_gone || reply.len() > MAX_REPLY_BYTES {
                return Err(self.crash_error());
            }
            if time_left.is_zero() && !has_reply {
                return Err(self.timeout_error(timeout));
            }
        }
        Ok(reply)
    }

    /// Waits for a reply, an exit or output on stderr. It reads that output, so that the pipe never fills up.
    fn wait(&mut self, timeout: Duration) -> Readiness {
        let mut polled =
            vec![PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&self.pidfd, PollFlags::IN)];
        if let Some(stderr) = &self.stderr {
            polled.push(PollFd::new(stderr, PollFlags::IN));
        }
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        let [has_reply, has_exited, has_output] =
            [0, 1, 2].map(|index| polled.get(index).is_some_and(|one| !one.revents().is_empty()));
        if has_output
            && let Some(stderr) = &mut self.stderr
            && !read_more(stderr, &mut self.stderr_tail)
        {
            self.stderr = None;
        }
        self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(MAX_STDERR_BYTES));
        Readiness { has_reply, has_exited }
    }

    /// Waits briefly for more output on the process's stderr, and returns the last part of that output. Stack
    /// frames of perfx's own Python code are removed from it.
    fn final_output(&mut self) -> String {
        let start = Instant::now();
        while self.stderr.is_some() && start.elapsed() < GRACE_PERIOD {
            self.wait(GRACE_PERIOD.saturating_sub(start.elapsed()));
        }
        let output = String::from_utf8_lossy(&self.stderr_tail);
        let lines: Vec<&str> = output.lines().filter(|line| !is_own_frame(line)).collect();
        lines.join("\n")
    }

    /// Has the process dump its stacks, so that the error shows where the function is stuck.
    fn timeout_error(&mut self, timeout: Duration) -> Error {
        self.stderr_tail.clear();
        send_to_child(&self.child, libc::SIGRTMAX());
        let timeout = text::duration(timeout.as_nanos() as f64);
        let cause = format!("{} did not finish within the time-out of {timeout}", self.name);
        let output = self.final_output();
        let _ = self.stop();
        Error::failure(cause, "raise --timeout, or give it less to do").with_output(output)
    }

    fn crash_error(&mut self) -> Error {
        let output = self.final_output();
        let how = match self.stop().map(|status| (status.code(), status.signal())) {
            Ok((Some(code), _)) => format!("it exited with status {code}"),
            Ok((_, Some(signal))) => format!("it was ended by signal {signal}"),
            _ => "it is gone".to_owned(),
        };
        Error::failure(
            format!("the Python process crashed in {}: {how}", self.name),
            "run the function on its own, to see why",
        )
        .with_output(output)
    }

    /// Closes the socket, gives the process a moment to exit by itself, and then kills its process group.
    fn stop(&mut self) -> io::Result<ExitStatus> {
        // The group is killed only once, because another process group may reuse its id after the child has
        // been reaped.
        if !self.is_stopped {
            self.is_stopped = true;
            let _ = self.socket.shutdown(Shutdown::Both);
            let mut exit = [PollFd::new(&self.pidfd, PollFlags::IN)];
            let _ = poll(&mut exit, Timespec::try_from(GRACE_PERIOD).ok().as_ref());
            let _ = kill_process_group(rustix::process::Pid::from_child(&self.child), Signal::KILL);
        }
        self.child.wait()
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// Appends the result of one read to `bytes`. Returns false at the end of the input, and after an error.
fn read_more(source: &mut impl Read, bytes: &mut Vec<u8>) -> bool {
    let mut buffer = [0; 16 << 10];
    let length = source.read(&mut buffer).unwrap_or(0);
    bytes.extend(&buffer[..length]);
    length > 0
}
