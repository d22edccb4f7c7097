//! One Python process that runs worker.py.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Stdio};
use std::time::{Duration, Instant};

use perfx_results::error::{Context, Error, Result};
use perfx_results::text;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, Signal};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::orphans::{self, GroupKiller};
use super::repeatable;
use super::subject::Subject;
use crate::launch::as_the_user;
use crate::process::Pid;
use crate::sys::signals::is_interrupted;

const SOURCES: [&str; 3] =
    [include_str!("lookup.py"), include_str!("frameworks.py"), include_str!("worker.py")];
/// A name of its own tells its frames from those of the user's generated code.
const LOADER: &str = "import sys\nfor _ in range(3): exec(compile(sys.argv.pop(1), '<perfx>', 'exec'))";
const MAX_REPLY_BYTES: usize = 16 << 20;
const STDERR_KEPT: usize = 16 << 10;
/// Importing and setting up may take this long, whatever `--timeout` says.
const LEAST_LOADING_TIME: Duration = Duration::from_mins(1);
/// For a traceback to be written, or for exit handlers to run.
const GRACE: Duration = Duration::from_millis(300);

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Loaded {
    is_repeatable: bool,
    /// The function's module and qualified name, which an alias hides.
    defined_as: String,
    /// The names that are marked as not repeatable, and that nothing has.
    absent_marks: Vec<String>,
    pub module_file: Option<PathBuf>,
    pub file: String,
    pub line: u32,
    /// A checksum of that file, if it can be read.
    pub digest: Option<String>,
    pub python: String,
    pub implementation: String,
    pub executable: String,
    pub is_debug_build: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct FirstCall {
    pub wall_ns: f64,
    pub making_ns: f64,
    pub kind: String,
    pub size: Option<i64>,
    pub changes_input: bool,
}

/// How to make one timed batch of calls.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub n: u64,
    pub kind: String,
    pub calls: u64,
    pub is_fresh: bool,
}

/// Of a whole batch.
#[derive(Clone, Copy, Debug, Deserialize)]
#[allow(clippy::struct_field_names)]
pub struct Timing {
    pub wall_ns: f64,
    pub cpu_ns: f64,
    /// Making fresh arguments, which is not part of the other two.
    pub making_ns: f64,
}

impl Batch {
    /// Changes the number of calls so that a batch takes about `target`. False if it did already.
    pub fn calibrate(&mut self, timing: Timing, target: Duration) -> bool {
        // Fresh arguments all exist at once, so the time to make them bounds their memory.
        let spent_ns = timing.wall_ns.max(timing.making_ns / 3.0).max(1.0);
        let fitting =
            (self.calls as f64 * (target.as_nanos() as f64 / spent_ns).min(100.0)).round().max(1.0) as u64;
        let is_off = fitting > self.calls * 3 / 2 || fitting * 2 <= self.calls;
        self.calls = if is_off { fitting } else { self.calls };
        is_off
    }
}

/// Why a request failed.
pub struct Failure {
    pub error: Error,
    /// A module is not there.
    pub is_missing: bool,
    /// The input was too large for the stack or for memory.
    pub is_too_large: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, is_missing: false, is_too_large: false }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

pub type Answer<T> = std::result::Result<T, Failure>;

/// Its whole process group is killed when it is dropped, or when perfx is killed.
pub struct Worker {
    child: Child,
    _group: GroupKiller,
    exit: OwnedFd,
    socket: UnixStream,
    /// `None` once it has ended.
    stderr: Option<ChildStderr>,
    said: Vec<u8>,
    has_ended: bool,
    name: String,
    timeout: Option<Duration>,
    pub loaded: Loaded,
}

impl Worker {
    /// Imports the function and runs the set-up. It calls nothing.
    pub fn start(subject: &Subject) -> Answer<Self> {
        repeatable::check(subject, &subject.dotted())?;
        let (socket, theirs) = UnixStream::pair().or_fail("make a socket")?;
        let (descriptor, mut command) = (theirs.as_raw_fd(), as_the_user(&subject.python));
        // `-B` keeps the user's folders free of bytecode.
        command
            .args(["-B", "-c", LOADER])
            .args(SOURCES)
            .args([descriptor, libc::SIGRTMAX()].map(|number| number.to_string()));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
        if let Some(folder) = &subject.folder {
            command.current_dir(folder);
        }
        orphans::signal_when_perfx_ends(&mut command, Signal::KILL);
        let prepare = move || {
            // SAFETY: `theirs` is open until the child has been made.
            Ok(rustix::io::fcntl_setfd(
                unsafe { BorrowedFd::borrow_raw(descriptor) },
                rustix::io::FdFlags::empty(),
            )?)
        };
        // SAFETY: the closure makes only system calls, and allocates nothing.
        let mut child = unsafe { command.pre_exec(prepare) }.spawn().map_err(|error| {
            Error::refusal(
                format!("cannot run {}: {error}", subject.python.display()),
                "activate the virtual environment, or give its Python with --python",
            )
        })?;
        drop(theirs);
        let exit = rustix::process::pidfd_open(rustix::process::Pid::from_child(&child), PidfdFlags::empty());
        let mut worker = Self {
            exit: exit.or_fail("follow the Python process")?,
            _group: GroupKiller::of(&child).or_fail("follow the Python process")?,
            stderr: child.stderr.take(),
            child,
            socket,
            said: Vec::new(),
            has_ended: false,
            name: subject.dotted(),
            timeout: subject.timeout.map(|timeout| timeout.max(LEAST_LOADING_TIME)),
            loaded: Loaded::default(),
        };
        worker.ask::<Value>(&json!({"do": "reference"})).map_err(|Failure { error, .. }| {
            let cause = format!("{} does not work as a Python of 3.8 or later", subject.python.display());
            if is_interrupted() {
                error
            } else {
                Error::refusal(cause, "give another with --python").with_output(error.output)
            }
        })?;
        let folders: Vec<_> = subject.first_folders.iter().map(|folder| folder.to_string_lossy()).collect();
        worker.loaded = worker.ask(&json!({"do": "load", "name": subject.name, "first_folders": folders, "unrepeatable": subject.unrepeatable}))?;
        subject.check_repeatable(worker.loaded.is_repeatable)?;
        repeatable::check(subject, &worker.loaded.defined_as)?;
        repeatable::check_spelling(&[&worker.name, &worker.loaded.defined_as], &worker.loaded.absent_marks)?;
        let Subject { setup, arguments, workload, .. } = subject;
        worker.ask::<Value>(
            &json!({"do": "prepare", "setup": setup, "arguments": arguments, "workload": workload}),
        )?;
        worker.timeout = subject.timeout;
        Ok(worker)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id())
    }

    pub fn first_call(&mut self, n: u64) -> Answer<FirstCall> {
        self.ask(&json!({"do": "first_call", "n": n}))
    }

    /// `cpu` is where it should start, so that the sides of a comparison share one.
    pub fn time(&mut self, Batch { n, kind, calls, is_fresh }: &Batch, cpu: Option<usize>) -> Answer<Timing> {
        self.ask(
            &json!({"do": "time", "n": n, "kind": kind, "calls": calls, "is_fresh": is_fresh, "cpu": cpu}),
        )
    }

    /// Tracing allocations slows the call down, so it gets more time.
    pub fn peak_memory(&mut self, Batch { n, is_fresh, .. }: &Batch) -> Answer<f64> {
        let usual = self.timeout;
        self.timeout = usual.map(|timeout| timeout.saturating_mul(30));
        let reply = self.ask::<Value>(&json!({"do": "peak_memory", "n": n, "is_fresh": is_fresh}));
        self.timeout = usual;
        Ok(f64::deserialize(&reply?["value"]).or_fail("understand the Python process")?)
    }

    /// The time of one call's kernels and its peak of GPU memory, if it uses PyTorch on CUDA.
    pub fn on_gpu(&mut self, Batch { n, is_fresh, .. }: &Batch, wall_ns: f64) -> Answer<Option<(f64, f64)>> {
        let reply: Value =
            self.ask(&json!({"do": "on_gpu", "n": n, "is_fresh": is_fresh, "wall_ns": wall_ns}))?;
        Ok(reply["time_ns"].as_f64().zip(reply["peak_bytes"].as_f64()))
    }

    /// The answer to a request that has no arguments.
    pub fn read<T: DeserializeOwned>(&mut self, what: &str) -> Answer<T> {
        let reply: Value = self.ask(&json!({"do": what}))?;
        Ok(T::deserialize(&reply["value"]).or_fail("understand the Python process")?)
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Value) -> Answer<T> {
        // If it has died, the wait says how.
        let _ = self.socket.write_all(format!("{request}\n").as_bytes());
        let reply: Value =
            serde_json::from_slice(&self.wait_for_reply()?).or_fail("understand the Python process")?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let error = if let Some([cause, fix]) = reply["refusal"].as_array().map(Vec::as_slice) {
            Error::refusal(text(cause), text(fix))
        } else if let Some(raised) = reply["raised"].as_str() {
            let (what, fix) = match request["do"].as_str() {
                Some("load") => (format!("importing {}", self.name), "mend the module"),
                _ => {
                    (self.name.clone(), "mend the function, or give it what it needs with --args and --setup")
                }
            };
            Error::failure(format!("{what} raised {raised}"), fix).with_output(text(&reply["traceback"]))
        } else {
            return Ok(T::deserialize(&reply).or_fail("understand the Python process")?);
        };
        Err(Failure {
            error,
            is_missing: reply["is_missing"] == true,
            is_too_large: reply["is_too_large"] == true,
        })
    }

    /// Whether the socket can be read, and whether the process has exited. It takes in stderr meanwhile.
    fn wait(&mut self, longest: Duration) -> [bool; 2] {
        let mut ready =
            vec![PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&self.exit, PollFlags::IN)];
        ready.extend(self.stderr.as_ref().map(|stderr| PollFd::new(stderr, PollFlags::IN)));
        let _ = poll(&mut ready, Timespec::try_from(longest).ok().as_ref());
        let [has_reply, has_exited, has_said] =
            [0, 1, 2].map(|index| ready.get(index).is_some_and(|one| !one.revents().is_empty()));
        if has_said && !self.stderr.as_mut().is_some_and(|stderr| read_more(stderr, &mut self.said)) {
            self.stderr = None;
        }
        self.said.drain(..self.said.len().saturating_sub(STDERR_KEPT));
        [has_reply, has_exited]
    }

    fn wait_for_reply(&mut self) -> Result<Vec<u8>> {
        let (start, mut reply) = (Instant::now(), Vec::new());
        // A batch of quick calls takes longer than one of them may.
        let timeout = self.timeout.map_or(Duration::MAX, |timeout| timeout.max(Duration::from_millis(100)));
        while !reply.ends_with(b"\n") {
            let left = timeout.saturating_sub(start.elapsed());
            let [has_reply, has_exited] = self.wait(left.min(Duration::from_secs(1)));
            if is_interrupted() {
                return Err(Error::failure("interrupted; nothing was measured to the end", "run it again"));
            }
            let is_gone = if has_reply { !read_more(&mut self.socket, &mut reply) } else { has_exited };
            if is_gone || reply.len() > MAX_REPLY_BYTES {
                return Err(self.died());
            }
            if left.is_zero() && !has_reply {
                self.said.clear();
                // SAFETY: the call takes only numbers, and the child has not been reaped.
                unsafe { libc::kill(self.pid().raw(), libc::SIGRTMAX()) };
                let cause = format!(
                    "{} did not finish within the time-out of {}",
                    self.name,
                    text::duration(timeout.as_nanos() as f64)
                );
                return Err(Error::failure(cause, "raise --timeout, or give it less to do")
                    .with_output(self.last_words()));
            }
        }
        Ok(reply)
    }

    fn last_words(&mut self) -> String {
        let start = Instant::now();
        while self.stderr.is_some() && start.elapsed() < GRACE {
            self.wait(GRACE.saturating_sub(start.elapsed()));
        }
        String::from_utf8_lossy(&self.said)
            .lines()
            .filter(|line| {
                !["  File \"<perfx>", "  File \"<string>\", line 1 in <module>"]
                    .iter()
                    .any(|own| line.starts_with(own))
            })
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn died(&mut self) -> Error {
        let said = self.last_words();
        let how = match self.end().map(|status| (status.code(), status.signal())) {
            Ok((Some(code), _)) => format!("it exited with status {code}"),
            Ok((_, Some(signal))) => format!("it was ended by signal {signal}"),
            _ => "it is gone".to_owned(),
        };
        Error::failure(
            format!("the Python process crashed in {}: {how}", self.name),
            "run the function on its own, to see why",
        )
        .with_output(said)
    }

    /// Gives it a moment to exit by itself.
    fn end(&mut self) -> io::Result<std::process::ExitStatus> {
        // The group's number is ours only until the child is reaped.
        if !std::mem::replace(&mut self.has_ended, true) {
            let _ = self.socket.shutdown(std::net::Shutdown::Both);
            let _ =
                poll(&mut [PollFd::new(&self.exit, PollFlags::IN)], Timespec::try_from(GRACE).ok().as_ref());
            let _ = rustix::process::kill_process_group(
                rustix::process::Pid::from_child(&self.child),
                Signal::KILL,
            );
        }
        self.child.wait()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// False at the end.
fn read_more(source: &mut impl Read, bytes: &mut Vec<u8>) -> bool {
    let mut more = [0; 16 << 10];
    source.read(&mut more).inspect(|&length| bytes.extend(&more[..length])).is_ok_and(|length| length > 0)
}
