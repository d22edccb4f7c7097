//! A plugin's process: no exchange with it blocks for long or takes much memory.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal};
use serde_json::Value;

use crate::sys::locking::lock;
use crate::sys::signals::SignalSet;

/// For an answer, and for what goes to stderr meanwhile.
const MAX_BYTES: usize = 256 << 10;
const LAST_WORDS: usize = 200;
/// The time that it has to leave by itself.
const GRACE: Duration = Duration::from_millis(100);

/// Holds the child until it is reaped, so that the id of its group cannot be another's.
#[derive(Clone, Default)]
pub struct Leash(Arc<Mutex<Option<Child>>>);

impl Leash {
    fn lock(&self) -> MutexGuard<'_, Option<Child>> {
        lock(&self.0)
    }

    pub fn kill(&self) {
        if let Some(child) = &*self.lock() {
            let _is_gone = rustix::process::kill_process_group(Pid::from_child(child), Signal::KILL);
        }
    }

    fn reap(&self) -> Option<ExitStatus> {
        self.kill();
        let mut child = self.lock().take()?;
        child.wait().ok()
    }
}

pub struct Running {
    leash: Leash,
    /// It becomes readable at the exit, even if a child keeps the pipes open.
    exit: OwnedFd,
    stdin: Option<ChildStdin>,
    stdout: ChildStdout,
    stderr: Option<ChildStderr>,
    unread: Vec<u8>,
    last_words: Vec<u8>,
}

impl Running {
    pub fn start(mut command: Command, leash: Leash) -> Result<Self, String> {
        let set_apart = || {
            SignalSet::none().block_only();
            // In a session of its own it has no terminal, and its children can be ended with it.
            rustix::process::setsid()?;
            let _has_none = rustix::thread::clear_ambient_capability_set();
            Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: the closure makes only system calls, and allocates nothing.
        let spawned = unsafe { command.pre_exec(set_apart) }.spawn();
        spawned
            .and_then(|child| Self::connect(child, leash))
            .map_err(|error| format!("it cannot be run: {error}"))
    }

    fn connect(mut child: Child, leash: Leash) -> io::Result<Self> {
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), stderr) = pipes else { unreachable!("both are pipes") };
        let pid = Pid::from_child(&child);
        *leash.lock() = Some(child);
        rustix::io::ioctl_fionbio(&stdin, true)?;
        let exit = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        Ok(Self {
            leash,
            exit,
            stdin: Some(stdin),
            stdout,
            stderr,
            unread: Vec::new(),
            last_words: Vec::new(),
        })
    }

    /// Gives the line that answers `request`.
    pub fn ask(&mut self, request: &Value, patience: Duration) -> Result<Vec<u8>, String> {
        let written = self.stdin.as_mut().map(|stdin| stdin.write_all(format!("{request}\n").as_bytes()));
        // If it has gone instead, what it wrote says more than the broken pipe.
        if written
            .is_some_and(|written| written.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock))
        {
            return Err("it does not read its requests".to_owned());
        }
        let (deadline, mut chunk) = (Instant::now() + patience, [0; 8192]);
        let (mut searched, mut noise) = (0, 0);
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(self.unread.drain(..=searched + end).collect());
            }
            searched = self.unread.len();
            if searched > MAX_BYTES {
                return Err(format!("it wrote a line of more than {} KiB", MAX_BYTES >> 10));
            } else if noise > MAX_BYTES {
                return Err(format!("it wrote more than {} KiB to stderr for one request", MAX_BYTES >> 10));
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Err(format!("it did not answer within {} s", patience.as_secs()));
            };
            let stderr = self.stderr.as_ref().map_or(self.exit.as_fd(), AsFd::as_fd);
            let [has_noise, has_answer, has_exited] =
                await_any([stderr, self.stdout.as_fd(), self.exit.as_fd()], left);
            if let Some(stderr) = self.stderr.as_mut().filter(|_| has_noise) {
                let length = stderr.read(&mut chunk).unwrap_or(0);
                self.stderr.take_if(|_| length == 0);
                noise += length;
                self.last_words.extend(&chunk[..length]);
                self.last_words.drain(..self.last_words.len().saturating_sub(LAST_WORDS));
            } else if has_answer && let Ok(length @ 1..) = self.stdout.read(&mut chunk) {
                self.unread.extend(&chunk[..length]);
            } else if has_answer || has_exited {
                return Err(self.obituary());
            }
        }
    }

    fn obituary(&mut self) -> String {
        let how = match self.end() {
            Some(status) => format!("it ended ({status})"),
            None => "it closed its output".to_owned(),
        };
        match String::from_utf8_lossy(&self.last_words).trim().lines().last() {
            Some(words) => format!("{how}: {words}"),
            None => how,
        }
    }

    /// Gives its status if it left by itself.
    fn end(&mut self) -> Option<ExitStatus> {
        self.stdin = None;
        let [has_exited] = await_any([self.exit.as_fd()], GRACE);
        self.leash.reap().filter(|_| has_exited)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end();
    }
}

fn await_any<const N: usize>(sources: [std::os::fd::BorrowedFd; N], patience: Duration) -> [bool; N] {
    let mut watched = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
    let _none_is_ready = poll(&mut watched, Some(&Timespec::try_from(patience).unwrap_or_default()));
    watched.map(|one| !one.revents().is_empty())
}
