//! One trace from arming to disarming: the signals, the limits, and the kernel's notices.
//!
//! This loop writes to no file or terminal. If it blocked, no signal could end the trace.

pub mod coverage;
pub mod guard;
mod open_calls;
pub mod processes;
pub mod stats;
mod tracee;

use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use perfx_results::error::{Context, Error, Result};
use perfx_results::model::Ending;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::backend::bpf::privileges;
use super::engines::Engine;
use super::rig::Rig;
use super::session::guard::Guard;
use super::session::processes::{Bulletin, Family};
use super::session::stats::Summary;
use crate::process::{Group, Pid, Process};

/// A flood of notices must not starve the looks at the processes.
const LONGEST_BATCH: Duration = Duration::from_millis(100);

pub enum Target<'a> {
    Running(Process),
    Group(Group),
    /// `start` gets the folder to put first on `PYTHONPATH`, if the engine has one.
    Launched {
        parent: Pid,
        start: &'a mut dyn FnMut(Option<&Path>) -> Result<Pid>,
    },
}

/// What ties a session to those who watch it.
pub struct Controls<'a> {
    pub duration: Option<Duration>,
    /// Tells that there are as many calls as were asked for.
    pub enough: &'a Notify,
    /// Where to keep the status up to date, if anyone reads it.
    pub bulletin: Option<&'a Bulletin>,
    /// Stops perfx, as Ctrl-Z asks, and returns once it has been continued.
    pub suspend: &'a dyn Fn(),
}

pub struct Outcome {
    pub ending: Ending,
    pub summary: Summary,
    /// The first process to have any of the functions, and its executable.
    pub first: Option<(Pid, Option<String>)>,
    /// How the traced process ended, if it has and the kernel has told.
    pub exit: Option<ExitStatus>,
}

/// For a launched command these go to the command instead.
pub(super) struct Signals {
    ending: [Signal; 3],
    suspend: Signal,
}

impl Signals {
    pub(super) fn listen() -> std::io::Result<Self> {
        // Tokio's handlers call this one too, which goes on working after the session.
        crate::sys::signals::catch_interruptions();
        let ending = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            // Under `nohup` the third only repeats the second.
            signal(if crate::sys::signals::is_hangup_ignored() {
                SignalKind::terminate()
            } else {
                SignalKind::hangup()
            })?,
        ];
        Ok(Self { ending, suspend: signal(SignalKind::from_raw(libc::SIGTSTP))? })
    }

    /// True if the signal ends the trace.
    pub(super) async fn next(signals: Option<&mut Self>) -> bool {
        let Some(Self { ending: [interrupt, terminate, hangup], suspend }) = signals else {
            return std::future::pending().await;
        };
        tokio::select! {
            _ = interrupt.recv() => true,
            _ = terminate.recv() => true,
            _ = hangup.recv() => true,
            _ = suspend.recv() => false,
        }
    }
}

struct Session<'a> {
    family: Family<'a>,
    guard: &'a Guard,
    notices: AsyncFd<RingBuf<MapData>>,
    ticked: Instant,
    controls: &'a Controls<'a>,
    next_status: std::time::Instant,
}

impl Session<'_> {
    /// What is left over waits for the next tick.
    fn hear_notices(&mut self) -> Result<()> {
        let (start, ring) = (Instant::now(), self.notices.get_mut());
        while start.elapsed() < LONGEST_BATCH
            && let Some(Ok(notice)) = ring.next().map(|bytes| bytemuck::try_pod_read_unaligned(&bytes))
        {
            self.family.hear(&notice)?;
        }
        Ok(())
    }

    /// Waits for a notice or the next tick, and deals with it. Dropping it loses nothing.
    async fn step(&mut self) -> Result<()> {
        let mut due = self.ticked + self.family.patience();
        tokio::select! {
            ready = self.notices.readable() => ready.or_fail("wait for the kernel")?.clear_ready(),
            () = self.guard.disarmed() => due = Instant::now(),
            () = sleep_until(due) => {}
        }
        self.hear_notices()?;
        if Instant::now() >= due {
            self.bury_the_dead()?;
            self.family.tick();
            self.ticked = Instant::now();
        }
        Ok(())
    }

    fn publish_if_due(&mut self) -> Result<()> {
        if let Some(bulletin) =
            self.controls.bulletin.filter(|_| std::time::Instant::now() >= self.next_status)
        {
            self.next_status = self.family.publish(bulletin)?;
        }
        Ok(())
    }

    fn bury_the_dead(&mut self) -> Result<()> {
        let dead = self.family.dead();
        if !dead.is_empty() {
            self.hear_notices()?;
        }
        dead.into_iter().try_for_each(|key| self.family.bury(key))
    }

    /// Helpers take a while to come and go, but never without a deadline.
    async fn settle_down(&mut self) -> Result<()> {
        while self.family.is_busy() {
            self.step().await?;
        }
        Ok(())
    }

    /// Arms the processes that have been adopted. `name` is what they go by.
    async fn attach(&mut self, rig: &Rig<'_>, name: &str) -> Result<()> {
        self.family.prepare();
        self.settle_down().await?;
        self.family.tick();
        if !self.family.has_target() {
            return Err(Error::refusal(
                format!("{name} has exited"),
                "trace it while it runs, or let perfx launch it",
            ));
        }
        privileges::check_open_files()?;
        self.family.obstacle().map_or(Ok(()), Err)?;
        self.family.start()?;
        self.publish_if_due()?;
        let engine = if rig.selection.needs_python() { rig.engine } else { Engine::Uprobe };
        rig.announce(format!(
            "perfx: tracing {} with the {} engine; Ctrl-C stops",
            self.family.describe(),
            engine.name()
        ));
        Ok(())
    }

    async fn run(&mut self, mut signals: Option<Signals>) -> Result<Ending> {
        let Controls { duration, enough, suspend, .. } = *self.controls;
        let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
        while self.family.has_target() {
            self.publish_if_due()?;
            tokio::select! {
                is_ending = Signals::next(signals.as_mut()) => {
                    if is_ending {
                        return Ok(Ending::Signal);
                    }
                    // A stopped perfx guards nothing. The next tick arms the probes again.
                    self.family.step_away()?;
                    suspend();
                }
                () = enough.notified() => return Ok(Ending::Count),
                () = sleep_until(deadline.unwrap_or(self.ticked)), if deadline.is_some() => return Ok(Ending::Duration),
                stepped = self.step() => stepped?,
            }
        }
        Ok(Ending::TargetExit)
    }
}

/// Traces until a limit, a signal, the target's end, or word that there are enough calls.
pub async fn run<'a>(rig: &'a Rig<'a>, target: Target<'_>, controls: &'a Controls<'a>) -> Result<Outcome> {
    let ring = rig.kernel.take_ring("NOTICES")?;
    // SAFETY: the ring owns its descriptor, and never exchanges it for another.
    let notices =
        unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }.map_err(std::io::Error::from);
    let guard = Guard::start(rig)?;
    let mut session = Session {
        family: Family::new(rig, &guard),
        guard: &guard,
        notices: notices.or_fail("wait for the kernel")?,
        ticked: Instant::now(),
        controls,
        next_status: std::time::Instant::now(),
    };
    let ending = async {
        let signals = match target {
            Target::Running(process) => {
                let signals = Signals::listen().or_fail("handle signals")?;
                let name = format!("process {}", process.pid);
                session.family.set_root(process)?;
                session.attach(rig, &name).await?;
                Some(signals)
            }
            Target::Group(group) => {
                let signals = Signals::listen().or_fail("handle signals")?;
                let name = group.to_string();
                session.family.set_group(group)?;
                session.attach(rig, &name).await?;
                Some(signals)
            }
            Target::Launched { parent, start } => {
                rig.kernel.enrol(&Process::open(parent)?)?;
                let folder = (rig.engine == Engine::Hook)
                    .then(|| rig.supplies.deliver_for_launch(&rig.kernel))
                    .transpose()?;
                session.family.start()?;
                let pid = start(folder)?;
                rig.announce(format!(
                    "perfx: tracing the command, process {pid}, with the {} engine",
                    rig.engine.name()
                ));
                session.family.set_root(Process::open(pid).unwrap_or(Process::gone(pid)))?;
                None
            }
        };
        session.run(signals).await
    }
    .await;
    // Whatever went wrong, the helpers are told to go.
    let buried = session.hear_notices().and_then(|()| session.bury_the_dead());
    let finished = session.family.finish();
    let detached = session.settle_down().await;
    let ending = ending?;
    buried.and(finished).and(detached)?;
    Ok(Outcome {
        ending,
        first: session.family.first.take(),
        exit: session.family.root_exit,
        summary: session.family.into_summary()?,
    })
}
