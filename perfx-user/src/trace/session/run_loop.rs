//! Runs one trace from arming to disarming, and waits for its events, its signals and its limits.
//!
//! This loop writes to no file or terminal. If it blocked, no signal could end the trace.

use std::future::{pending, poll_fn};
use std::path::Path;
use std::time::Duration;

use perfx_results::error::{Error, Result};
use perfx_results::model::Ending;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::context::SessionContext;
use super::guard::{self, Guard};
use super::processes::ProcessManager;
use super::stats::SessionSummary;
use super::status::SharedStatus;
use super::tracee::CopyRisk;
use crate::process::{Cgroup, Pid, Process};
use crate::trace::backend::EventStream;
use crate::trace::engines::EngineKind;
use crate::trace::privileges;
use crate::trace::recorder::Recorder;
use crate::trace::signals::{SignalAction, Signals};

/// Events are handled for at most this long at a time, so that a flood of them cannot starve the ticks.
const MAX_BATCH: Duration = Duration::from_millis(100);
/// This is the time between two ticks while an engine is attaching or detaching.
const BUSY_TICK: Duration = Duration::from_millis(1);
const STATUS_INTERVAL: Duration = Duration::from_millis(200);
/// Updating the status takes at most one part in this many of perfx's time.
const MAX_STATUS_DUTY_CYCLE: u32 = 100;

/// Searches that find no waiting helper take at most one part in this many of perfx's time.
const MAX_SEARCH_DUTY_CYCLE: u32 = 10;

pub enum Target<'a> {
    Process(Process),
    Group(Cgroup),
    /// A command that is to be launched once the probes are ready.
    Command(&'a mut dyn Launch),
}

pub trait Launch {
    /// Returns the process that will start the command.
    fn parent(&self) -> Pid;

    /// Starts the command, with the engine's folder first on its `PYTHONPATH` if there is one.
    fn start(&mut self, python_path: Option<&Path>) -> Result<Pid>;
}

/// What ties a session to the other threads of perfx.
#[derive(Clone, Copy)]
pub struct Controls<'a> {
    /// This is notified once there are as many calls as were asked for.
    pub enough_calls: &'a Notify,
    /// Where to keep the status up to date, if anyone reads it.
    pub status: Option<&'a SharedStatus>,
    /// Stops perfx, as Ctrl-Z asks, and returns once it has been continued.
    pub suspend: &'a dyn Fn(),
}

/// Traces until a limit is reached, a signal arrives or the target exits.
pub async fn run(
    context: SessionContext<'_>,
    target: Target<'_>,
    controls: Controls<'_>,
) -> Result<SessionSummary> {
    let events = context.backend.take_events()?;
    let guard = Guard::start(context)?;
    guard.update_costs(context);
    let copy_risk = CopyRisk::default();
    let mut session = Session {
        context,
        controls,
        processes: ProcessManager::new(context, &guard, &copy_risk),
        guard: &guard,
        events,
        last_tick: Instant::now(),
        next_status: Instant::now(),
        next_search: Instant::now(),
    };
    let ending = session.trace(target).await;
    tracing::debug!("the trace has ended: {ending:?}");
    // Whatever went wrong, the helpers are told to uninstall themselves.
    let stopped = session.stop().await;
    let ending = ending?;
    stopped?;
    session.processes.into_summary(ending)
}

struct Session<'a> {
    context: SessionContext<'a>,
    controls: Controls<'a>,
    processes: ProcessManager<'a>,
    guard: &'a Guard,
    events: Box<dyn EventStream>,
    last_tick: Instant,
    next_status: Instant,
    /// No search for a waiting helper begins before this.
    next_search: Instant,
}

impl Session<'_> {
    async fn trace(&mut self, target: Target<'_>) -> Result<Ending> {
        // With a launched command, signals are forwarded to the command, so the session does not listen for
        // them.
        let is_launched = matches!(target, Target::Command(_));
        let signals = if is_launched { None } else { Some(Signals::listen()?) };
        match target {
            Target::Process(process) => {
                let name = format!("process {}", process.pid);
                self.processes.set_root(process)?;
                self.attach(&name).await?;
            }
            Target::Group(group) => {
                let name = group.to_string();
                self.processes.set_group(group)?;
                self.attach(&name).await?;
            }
            Target::Command(command) => self.launch(command)?,
        }
        self.run_until_the_end(signals).await
    }

    /// Arms the processes that have been found. `name` is what an error calls them.
    async fn attach(&mut self, name: &str) -> Result<()> {
        self.processes.prepare();
        self.wait_for_engines().await?;
        self.processes.tick();
        if !self.processes.has_target() {
            return Err(Error::refusal(
                format!("{name} has exited"),
                "trace it while it runs, or let perfx launch it",
            ));
        }
        privileges::check_open_files()?;
        if let Some(failure) = self.processes.first_failure() {
            return Err(failure);
        }
        self.processes.start()?;
        self.publish_status_if_due()?;
        let config = self.context.config;
        let engine = if config.selection.needs_python() { config.engine } else { EngineKind::Uprobe };
        self.context.diagnostics.announce_armed(format!(
            "perfx: tracing {} with the {} engine; Ctrl-C stops",
            self.processes.describe(),
            engine.name()
        ));
        Ok(())
    }

    /// The trace starts before the command does, so that the command is armed from its birth.
    fn launch(&mut self, command: &mut dyn Launch) -> Result<()> {
        self.context.backend.processes().track(&Process::open(command.parent())?)?;
        let python_path = self.context.engines.prepare_launch()?;
        self.processes.start()?;
        let pid = command.start(python_path)?;
        self.context.diagnostics.announce_armed(format!(
            "perfx: tracing the command, process {pid}, with the {} engine",
            self.context.config.engine.name()
        ));
        self.processes.set_root(Process::open(pid).unwrap_or(Process::gone(pid)))
    }

    async fn run_until_the_end(&mut self, mut signals: Option<Signals>) -> Result<Ending> {
        let Controls { enough_calls, suspend, .. } = self.controls;
        let deadline = self.context.config.duration.and_then(|duration| Instant::now().checked_add(duration));
        while self.processes.has_target() {
            self.publish_status_if_due()?;
            tokio::select! {
                action = or_never(signals.as_mut().map(Signals::next)) => match action {
                    SignalAction::End => return Ok(Ending::Signal),
                    SignalAction::Suspend => {
                        // A stopped perfx cannot guard the probes.
                        self.processes.suspend()?;
                        suspend();
                    }
                },
                () = enough_calls.notified() => return Ok(Ending::Count),
                () = or_never(deadline.map(sleep_until)) => return Ok(Ending::Duration),
                stepped = self.step() => stepped?,
            }
            self.context.functions.check()?;
        }
        Ok(Ending::TargetExit)
    }

    /// Handles the last events, ends the trace and waits for the engines to detach. All three are done even
    /// if one fails, and the first error is returned.
    async fn stop(&mut self) -> Result<()> {
        let caught_up = self.handle_events().and_then(|_| self.handle_exits());
        let finished = self.processes.finish();
        let detached = self.wait_for_engines().await;
        caught_up.and(finished).and(detached)
    }

    /// Runs the loop until no engine is still loading or removing a helper. Each engine has its own timeout.
    async fn wait_for_engines(&mut self) -> Result<()> {
        while self.processes.is_busy() {
            self.step().await?;
        }
        Ok(())
    }

    /// Waits for an event or the next tick, and deals with it. Cancelling this future loses nothing.
    async fn step(&mut self) -> Result<()> {
        let mut tick_due = self.last_tick + if self.processes.is_busy() { BUSY_TICK } else { guard::TICK };
        let mut has_rung = false;
        tokio::select! {
            () = or_never(self.context.recorder.map(Recorder::doorbell)) => has_rung = true,
            ready = poll_fn(|context| self.events.poll_ready(context)) => ready?,
            () = self.guard.disarmed() => tick_due = Instant::now(),
            () = sleep_until(tick_due) => {}
        }
        let had_requests = self.handle_events()?;
        if has_rung && !had_requests {
            self.answer_waiting_helper()?;
        }
        if Instant::now() >= tick_due {
            self.handle_exits()?;
            self.processes.tick();
            self.last_tick = Instant::now();
        }
        Ok(())
    }

    /// Handles the backend's waiting events for at most `MAX_BATCH`, and then the requests in the helpers'
    /// rings. Any events that remain wait for the next tick. Returns whether the rings had anything.
    fn handle_events(&mut self) -> Result<bool> {
        let started = Instant::now();
        while started.elapsed() < MAX_BATCH
            && let Some(event) = self.events.next()
        {
            self.processes.handle_event(event)?;
        }
        let Some(recorder) = self.context.recorder else { return Ok(false) };
        let events = recorder.rings.poll(self.context.backend.processes());
        events.iter().try_for_each(|&event| self.processes.handle_event(event))?;
        Ok(!events.is_empty())
    }

    /// Answers a request that is in a helper's mailbox. A helper rings until it has been answered, so none is
    /// missed if the search is skipped.
    fn answer_waiting_helper(&mut self) -> Result<()> {
        let started = Instant::now();
        if started < self.next_search {
            return Ok(());
        }
        let Some(request) = self.processes.find_waiting_helper() else {
            self.next_search = started + started.elapsed() * MAX_SEARCH_DUTY_CYCLE;
            return Ok(());
        };
        // The exec that has started the helper's Python may not have been handled yet.
        self.handle_events()?;
        self.processes.handle_event(request)
    }

    fn handle_exits(&mut self) -> Result<()> {
        let exited = self.processes.exited();
        if !exited.is_empty() {
            self.handle_events()?;
        }
        exited.into_iter().try_for_each(|key| self.processes.on_exit(key))
    }

    fn publish_status_if_due(&mut self) -> Result<()> {
        let started = Instant::now();
        if let Some(status) = self.controls.status
            && started >= self.next_status
        {
            status.publish(self.processes.status()?);
            self.next_status =
                Instant::now() + STATUS_INTERVAL.max(started.elapsed() * MAX_STATUS_DUTY_CYCLE);
        }
        Ok(())
    }
}

/// Waits for a future, or for ever if there is none.
async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
