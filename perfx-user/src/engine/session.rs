//! One trace from arming to disarming: the guard, the signals, and changes in the target.
//!
//! This loop writes to no file or terminal. If it blocked, the probes would stay armed.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use super::guard::{self, Guard};
use super::watch::{Summary, Watch};
use crate::error::{Context, Result};
use crate::model::Ending;
use crate::target::Process;

const CHECKUP: Duration = Duration::from_secs(1);

/// What the user should hear at once.
#[derive(Clone, Copy, Debug)]
pub enum Notice {
    Armed,
    OverBudget,
}

pub struct Limits {
    pub duration: Option<Duration>,
    /// The share of one CPU that the probes may take.
    pub budget: Option<f64>,
}

struct Signals {
    ending: [Signal; 3],
    suspend: Signal,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        let ending = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ];
        Ok(Self { ending, suspend: signal(SignalKind::from_raw(libc::SIGTSTP))? })
    }
}

/// Traces until a limit, a signal, the target's end, or word that there are `enough` calls.
pub async fn run(
    mut watch: Watch<'_>,
    process: &Process,
    limits: &Limits,
    enough: &Notify,
    notices: mpsc::UnboundedSender<Notice>,
) -> Result<(Ending, Summary)> {
    let Signals { ending: [mut interrupt, mut terminate, mut hangup], mut suspend } =
        Signals::listen().or_fail("handle signals")?;
    let image = process.image();
    let has_executed = || process.image().is_some_and(|now| Some(now) != image);
    let mut guard = limits.budget.map(Guard::new);

    watch.arm()?;
    // The listener lives as long as the trace.
    let notify = |notice| notices.send(notice).unwrap_or_default();
    notify(Notice::Armed);
    let started = Instant::now();
    let deadline = limits.duration.and_then(|duration| started.checked_add(duration));
    let (mut last_tick, mut last_checkup, mut cost_ns, mut was_over_budget) = (started, started, 0.0, false);
    let ending = loop {
        tokio::select! {
            _ = interrupt.recv() => break Ending::Signal,
            _ = terminate.recv() => break Ending::Signal,
            _ = hangup.recv() => break Ending::Signal,
            () = enough.notified() => break Ending::Count,
            () = sleep_until(deadline.unwrap_or(started)), if deadline.is_some() => break Ending::Duration,
            _ = suspend.recv() => {
                // A stopped perfx guards nothing. The next tick arms the probes again.
                watch.pause()?;
                rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP).or_fail("stop")?;
            }
            () = sleep_until(last_tick + guard.as_ref().map_or(guard::TICK, Guard::tick)) => {
                if process.has_exited() {
                    break Ending::TargetExit;
                }
                let (now, cost_now) = (Instant::now(), watch.cost_ns()?);
                let allowed = guard.as_mut().is_none_or(|guard| guard.allows(now - last_tick, cost_now - cost_ns));
                (last_tick, cost_ns) = (now, cost_now);
                if !allowed {
                    watch.pause()?;
                    if !std::mem::replace(&mut was_over_budget, true) {
                        notify(Notice::OverBudget);
                    }
                }
                if now - last_checkup >= CHECKUP || watch.has_lost_code()? {
                    if has_executed() {
                        break Ending::TargetExec;
                    }
                    watch.check_up()?;
                    last_checkup = now;
                }
                if allowed {
                    watch.arm()?;
                }
            }
        }
    };
    let ending = if ending != Ending::TargetExit && has_executed() { Ending::TargetExec } else { ending };
    Ok((ending, watch.finish(ending == Ending::TargetExec)?))
}
