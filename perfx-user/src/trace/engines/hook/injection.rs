//! Gets a running process to call the helper, loading it first if need be.

use std::fs::File;
use std::rc::Rc;
use std::time::{Duration, Instant};

use perfx_results::error::{Error, Result};

use super::helper_image::{Listener, SONAME};
use super::pep768::{self, Request};
use super::trampoline::Visitor;
use super::{ptrace, seccomp};
use crate::cpython::Runtime;
use crate::process::Process;
use crate::trace::rig::Rig;

/// If ptrace has not brought the helper in by then, PEP 768 is tried as well.
const PTRACE_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(5);

pub struct Door<'a> {
    pub rig: &'a Rig<'a>,
    pub process: &'a Process,
    pub runtime: &'a Runtime,
    pub memory: &'a File,
}

enum Stage {
    Fresh,
    /// Looking for a thread at a point where it can start another.
    Seeking(Box<Visitor>),
    /// Nothing more can be done. The error is for when time runs out.
    Waiting(Error),
}

/// Dropping it withdraws what can be withdrawn. What cannot finds no perfx, and does nothing.
pub struct Knock {
    /// That of a helper which is loaded already.
    entry: Option<u64>,
    next_try: Instant,
    deadline: Instant,
    patience: Duration,
    /// When to try PEP 768. `None` once that has been done, or is no longer needed.
    request_due: Option<Instant>,
    request: Option<Request>,
    delivered: Option<Rc<Listener>>,
    stage: Stage,
}

impl Knock {
    pub fn new(entry: Option<u64>, delay: Duration, patience: Duration) -> Self {
        let now = Instant::now();
        Self {
            entry,
            next_try: now + delay,
            deadline: now + patience,
            patience,
            request_due: Some(now + PTRACE_TIMEOUT),
            request: None,
            delivered: None,
            stage: Stage::Fresh,
        }
    }

    /// The helper is running, so no more need be sent for.
    pub fn note_arrival(&mut self) {
        self.request_due = None;
        self.request = None;
        self.stage =
            Stage::Waiting(Error::refusal("the helper began, and did not finish in time", "try again"));
    }

    /// Returns an error once it has given up.
    pub fn advance(&mut self, door: &Door) -> Result<()> {
        let now = Instant::now();
        self.request.iter().for_each(Request::nudge);
        if now < self.next_try {
            return Ok(());
        }
        self.next_try = now + RETRY;
        let step = match &self.stage {
            Stage::Fresh => {
                self.prepare(door)?;
                let visitor = Visitor::new(door.process, door.runtime, door.memory, &self.library(), self.entry);
                self.next_try = now;
                visitor.map(|visitor| Some(Stage::Seeking(Box::new(visitor))))
            }
            Stage::Seeking(_) if now >= self.deadline => {
                return Err(self.timed_out(door, "no thread came to a safe point"));
            }
            Stage::Seeking(visitor) => ptrace::divert_a_thread(door.process, visitor).map(|is_sent| {
                is_sent.then(|| {
                    Stage::Waiting(self.timed_out(
                        door,
                        "it did not run the helper; a thread may be holding the GIL in native code, or a limit or a \
                         security policy does not let it start a thread or load a library",
                    ))
                })
            }),
            Stage::Waiting(error) if now >= self.deadline => return Err(error.clone()),
            Stage::Waiting(_) => Ok(None),
        };
        if self.request_due.take_if(|due| step.is_err() || now >= *due).is_some() {
            self.request = self.send_request(door);
        }
        match step {
            Ok(Some(stage)) => self.stage = stage,
            Ok(None) => {}
            Err(error) if self.request.is_some() => self.stage = Stage::Waiting(error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Makes sure that the process can take the helper, and that it can find it.
    fn prepare(&mut self, door: &Door) -> Result<()> {
        let Door { rig, process, runtime, memory } = *door;
        let is_loaded = self.entry.is_some();
        if process.pid.status("State").is_some_and(|state| state.starts_with(['T', 't'])) {
            return Err(Error::refusal(
                format!("process {} is stopped", process.pid),
                "continue it, or use the watch engine",
            ));
        }
        // The main thread is the one that PEP 768 uses. Any other is checked before it is diverted.
        seccomp::check(process, process.pid)?;
        if !is_loaded && process.is_out_of_descriptors() {
            return Err(Error::refusal(
                format!(
                    "process {} is at its limit of open files, so it cannot load the helper",
                    process.pid
                ),
                "raise its limit with prlimit, or use the watch engine",
            ));
        }
        pep768::withdraw_leftover(runtime, memory);
        super::folder::clear_leftovers(process.pid);
        if !is_loaded {
            self.delivered = Some(rig.supplies.deliver(&rig.kernel, process.pid)?);
        }
        Ok(())
    }

    /// What the process is to give to `dlopen`.
    fn library(&self) -> String {
        self.delivered.as_ref().map_or_else(|| SONAME.to_owned(), |delivered| delivered.library())
    }

    fn send_request(&self, door: &Door) -> Option<Request> {
        let pid = door.process.pid;
        if door.runtime.layout.remote.is_none() || pep768::has_signal_handlers(pid) {
            return None;
        }
        let script = door.rig.supplies.deliver_script(pid, &self.library()).ok()?;
        Request::send(door.runtime, door.memory, &script)
    }

    fn timed_out(&self, door: &Door, why: &str) -> Error {
        Error::refusal(
            format!(
                "gave up on process {} after {} s, with nothing hooked: {why}",
                door.process.pid,
                self.patience.as_secs()
            ),
            "try again, or use the watch engine, which runs nothing in the process",
        )
    }
}
