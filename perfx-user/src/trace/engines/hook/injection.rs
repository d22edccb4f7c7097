//! Makes a running process call the helper's entry point, after loading the helper if the process lacks it.

use std::fs::File;
use std::rc::Rc;
use std::time::{Duration, Instant};

use perfx_results::error::{Error, Result};

use super::helper_image::{HelperCopy, HelperImage, SONAME};
use super::pep768::{self, ScriptRequest};
use super::trampoline::Trampoline;
use super::{ptrace, seccomp};
use crate::cpython::Runtime;
use crate::process::Process;

/// If ptrace has not brought the helper in by then, PEP 768 is tried as well.
const PTRACE_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// The process that is to call the helper, and what is needed to deliver a copy of the helper to it.
pub struct InjectContext<'a> {
    pub image: &'a HelperImage<'a>,
    pub process: &'a Process,
    pub runtime: &'a Runtime,
    pub memory: &'a File,
}

enum Stage {
    NotStarted,
    /// perfx is looking for a thread that can safely be diverted to start a new thread.
    Seeking(Box<Trampoline>),
    /// perfx can only wait for the helper now. The error is returned if time runs out.
    Waiting(Error),
}

/// One attempt to have a process call the helper. Dropping it withdraws a pending PEP 768 request. A thread
/// that has been diverted cannot be called back, but if perfx is gone by the time that the helper runs, the
/// helper does nothing.
pub struct Injection {
    /// The entry point of a helper that the process has loaded already.
    entry: Option<u64>,
    next_try: Instant,
    deadline: Instant,
    timeout: Duration,
    /// When to try PEP 768. It is `None` once that has been done, or is no longer needed.
    request_due: Option<Instant>,
    request: Option<ScriptRequest>,
    delivered: Option<Rc<HelperCopy>>,
    stage: Stage,
}

impl Injection {
    pub fn new(entry: Option<u64>, delay: Duration, timeout: Duration) -> Self {
        let now = Instant::now();
        Self {
            entry,
            next_try: now + delay,
            deadline: now + timeout,
            timeout,
            request_due: Some(now + PTRACE_TIMEOUT),
            request: None,
            delivered: None,
            stage: Stage::NotStarted,
        }
    }

    /// The helper is running, so no other way to start it need be tried.
    pub fn on_helper_running(&mut self) {
        self.request_due = None;
        self.request = None;
        self.stage =
            Stage::Waiting(Error::refusal("the helper began, and did not finish in time", "try again"));
    }

    /// Takes the next step, if one is due. Returns an error once the attempt has failed for good.
    pub fn advance(&mut self, context: &InjectContext) -> Result<()> {
        let now = Instant::now();
        self.request.iter().for_each(ScriptRequest::set_eval_breaker);
        if now < self.next_try {
            return Ok(());
        }
        self.next_try = now + RETRY_INTERVAL;
        let step = match &self.stage {
            Stage::NotStarted => {
                self.prepare(context)?;
                let trampoline = Trampoline::new(context.process, context.runtime, context.memory, &self.library(), self.entry);
                self.next_try = now;
                trampoline.map(|trampoline| Some(Stage::Seeking(Box::new(trampoline))))
            }
            Stage::Seeking(_) if now >= self.deadline => {
                return Err(self.timed_out(context, "no thread came to a safe point"));
            }
            Stage::Seeking(trampoline) => ptrace::divert_a_thread(context.process, trampoline).map(|is_sent| {
                is_sent.then(|| {
                    Stage::Waiting(self.timed_out(
                        context,
                        "it did not run the helper; a thread may be holding the GIL in native code, or a limit or a \
                         security policy does not let it start a thread or load a library",
                    ))
                })
            }),
            Stage::Waiting(error) if now >= self.deadline => return Err(error.clone()),
            Stage::Waiting(_) => Ok(None),
        };
        if self.request_due.take_if(|due| step.is_err() || now >= *due).is_some() {
            self.request = self.send_request(context);
        }
        match step {
            Ok(Some(stage)) => self.stage = stage,
            Ok(None) => {}
            Err(error) if self.request.is_some() => self.stage = Stage::Waiting(error),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Checks that the process is able to load the helper, and puts a copy where the process can find it.
    fn prepare(&mut self, context: &InjectContext) -> Result<()> {
        let InjectContext { image, process, runtime, memory } = *context;
        let is_loaded = self.entry.is_some();
        if process.pid.status("State").is_some_and(|state| state.starts_with(['T', 't'])) {
            return Err(Error::refusal(
                format!("process {} is stopped", process.pid),
                "continue it, or use the watch engine",
            ));
        }
        // PEP 768 would use the main thread, so its seccomp filters are checked here. Any other thread's are
        // checked just before that thread is diverted.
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
            self.delivered = Some(image.deliver(process.pid)?);
        }
        Ok(())
    }

    /// Returns the name that the process is to give to `dlopen`.
    fn library(&self) -> String {
        self.delivered.as_ref().map_or_else(|| SONAME.to_owned(), |delivered| delivered.library())
    }

    fn send_request(&self, context: &InjectContext) -> Option<ScriptRequest> {
        let pid = context.process.pid;
        if context.runtime.layout.remote.is_none() || pep768::has_signal_handlers(pid) {
            return None;
        }
        let script = context.image.deliver_script(pid, &self.library()).ok()?;
        ScriptRequest::send(context.runtime, context.memory, &script)
    }

    fn timed_out(&self, context: &InjectContext, why: &str) -> Error {
        Error::refusal(
            format!(
                "gave up on process {} after {} s, with nothing hooked: {why}",
                context.process.pid,
                self.timeout.as_secs()
            ),
            "try again, or use the watch engine, which runs nothing in the process",
        )
    }
}
