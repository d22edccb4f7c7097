//! Runs a plugin's process. Every exchange with it is bounded in time and in memory.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal};
use serde_json::Value;

use crate::sys::locking::lock;
use crate::sys::pre_exec::PreExec;
use crate::sys::signals::SignalSet;

/// The most bytes in one reply, and the most that may go to stderr during one request.
const MAX_BYTES: usize = 256 << 10;
/// This much of the end of stderr is kept, to say why the plugin exited.
const STDERR_TAIL_BYTES: usize = 200;
/// How long the plugin has to exit by itself after its stdin is closed.
const EXIT_TIMEOUT: Duration = Duration::from_millis(100);

/// A handle through which any thread can kill the plugin. The child is reaped only after it has been killed,
/// so the kill cannot hit another process group that has reused the child's id.
#[derive(Clone, Default)]
pub struct ChildHandle(Arc<Mutex<Option<Child>>>);

impl ChildHandle {
    fn lock(&self) -> MutexGuard<'_, Option<Child>> {
        lock(&self.0)
    }

    pub fn kill(&self) {
        if let Some(child) = &*self.lock() {
            let _may_be_gone = rustix::process::kill_process_group(Pid::from_child(child), Signal::KILL);
        }
    }

    fn reap(&self) -> Option<ExitStatus> {
        self.kill();
        let mut child = self.lock().take()?;
        child.wait().ok()
    }
}

pub struct PluginProcess {
    handle: ChildHandle,
    /// This becomes readable when the plugin exits, even if one of its children keeps the pipes open.
    pidfd: OwnedFd,
    stdin: Option<ChildStdin>,
    stdout: ChildStdout,
    stderr: Option<ChildStderr>,
    /// What has been read from stdout and is not yet part of a reply.
    unread: Vec<u8>,
    stderr_tail: Vec<u8>,
}

impl PluginProcess {
    pub fn start(mut command: Command, handle: ChildHandle) -> Result<Self, String> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a session of its own the plugin has no terminal, and its children can be killed with it.
        let spawned = command
            .signal_mask(SignalSet::none())
            .new_session()
            .clear_ambient_capabilities()
            .parent_death_signal(Signal::KILL)
            .spawn();
        spawned
            .and_then(|child| Self::connect(child, handle))
            .map_err(|error| format!("it cannot be run: {error}"))
    }

    fn connect(mut child: Child, handle: ChildHandle) -> io::Result<Self> {
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), stderr) = pipes else { unreachable!("both are pipes") };
        let pid = Pid::from_child(&child);
        *handle.lock() = Some(child);
        rustix::io::ioctl_fionbio(&stdin, true)?;
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        Ok(Self {
            handle,
            pidfd,
            stdin: Some(stdin),
            stdout,
            stderr,
            unread: Vec::new(),
            stderr_tail: Vec::new(),
        })
    }

    /// Sends a request, and returns the line that answers it.
    pub fn request(&mut self, request: &Value, timeout: Duration) -> Result<Vec<u8>, String> {
        // A broken pipe is not reported here. The plugin has exited, and its stderr says more.
        if let Some(stdin) = &mut self.stdin
            && let Err(error) = stdin.write_all(format!("{request}\n").as_bytes())
            && error.kind() == io::ErrorKind::WouldBlock
        {
            return Err("it does not read its requests".to_owned());
        }
        self.read_line(timeout)
    }

    fn read_line(&mut self, timeout: Duration) -> Result<Vec<u8>, String> {
        let deadline = Instant::now() + timeout;
        let mut chunk = [0; 8192];
        let mut searched = 0;
        let mut stderr_bytes = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(self.unread.drain(..=searched + end).collect());
            }
            searched = self.unread.len();
            if searched > MAX_BYTES {
                return Err(format!("it wrote a line of more than {} KiB", MAX_BYTES >> 10));
            }
            if stderr_bytes > MAX_BYTES {
                return Err(format!("it wrote more than {} KiB to stderr for one request", MAX_BYTES >> 10));
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Err(format!("it did not answer within {} s", timeout.as_secs()));
            };
            // Once stderr is closed, the pidfd is polled in its place, only to keep the array's length fixed.
            let stderr = self.stderr.as_ref().map_or(self.pidfd.as_fd(), AsFd::as_fd);
            let [has_stderr, has_stdout, has_exited] =
                poll_readable([stderr, self.stdout.as_fd(), self.pidfd.as_fd()], left);
            if has_stderr && self.stderr.is_some() {
                stderr_bytes += self.read_stderr(&mut chunk);
            } else if has_stdout && let Ok(length @ 1..) = self.stdout.read(&mut chunk) {
                self.unread.extend(&chunk[..length]);
            } else if has_stdout || has_exited {
                return Err(self.describe_exit());
            }
        }
    }

    /// Reads once from stderr, keeps the tail, and returns how many bytes there were.
    fn read_stderr(&mut self, chunk: &mut [u8]) -> usize {
        let Some(stderr) = &mut self.stderr else { return 0 };
        let length = stderr.read(chunk).unwrap_or(0);
        if length == 0 {
            self.stderr = None;
        }
        self.stderr_tail.extend(&chunk[..length]);
        self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_TAIL_BYTES));
        length
    }

    /// Ends a plugin that has stopped answering, and says what became of it.
    fn describe_exit(&mut self) -> String {
        let how = match self.end() {
            Some(status) => format!("it ended ({status})"),
            None => "it closed its output".to_owned(),
        };
        match String::from_utf8_lossy(&self.stderr_tail).trim().lines().last() {
            Some(line) => format!("{how}: {line}"),
            None => how,
        }
    }

    /// Closes the plugin's stdin, and kills its process group. Returns its status if it had exited by
    /// itself.
    fn end(&mut self) -> Option<ExitStatus> {
        self.stdin = None;
        let [has_exited] = poll_readable([self.pidfd.as_fd()], EXIT_TIMEOUT);
        let status = self.handle.reap();
        if has_exited { status } else { None }
    }
}

impl Drop for PluginProcess {
    fn drop(&mut self) {
        self.end();
    }
}

/// Waits until any of the descriptors is readable or closed, and returns which ones are.
fn poll_readable<const N: usize>(sources: [std::os::fd::BorrowedFd; N], timeout: Duration) -> [bool; N] {
    let mut watched = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
    // After an error no descriptor is marked as ready, just as after a timeout.
    let _ = poll(&mut watched, Some(&Timespec::try_from(timeout).unwrap_or_default()));
    watched.map(|descriptor| !descriptor.revents().is_empty())
}
