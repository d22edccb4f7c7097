//! Meters what the probes cost each process, and disarms them when that is over the budget.
//!
//! The guard has a thread of its own, so it never waits behind the session's searches of a target.
//! It only disarms. The session learns of that afterwards, records the gap, and arms the probes again
//! when the guard allows. For a process with a helper the guard only sets [`Limits`], and the session's
//! [`Throttle`] keeps to them.

mod budget;
mod budgets;
mod enforcer;
mod throttle;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use perfx_results::error::{Context, Result};
use tokio::sync::Notify;

use self::budget::MeterId;
pub use self::budget::{Cpus, TICK};
pub use self::budgets::Limits;
use self::enforcer::Enforcer;
pub use self::enforcer::{Closed, GuardAction, Interruption};
pub use self::throttle::{Activity, EventCosts, ForkThrottle, Throttle};
use super::context::SessionContext;
use super::times::Times;
use crate::process::Pid;
use crate::sys::locking::lock;
use crate::sys::scheduling::{raise_priority, without_preemption};
use crate::trace::backend::Cost;
use crate::trace::ids::ProcessKey;
use crate::trace::recorder::Recorder;

/// Guarding takes at most one part in this many of a CPU's time, however many processes there are.
const DUTY_CYCLE_DIVISOR: u32 = 10;
/// The longest pause between rounds. The pause grows with the length of the last round, which seems long if
/// perfx was stopped during it. Without this limit, the watchdog would mistake the long pause for another
/// stop.
const MAX_PAUSE: Duration = Duration::from_millis(100);

struct Shared {
    enforcer: Mutex<Enforcer>,
    disarmed: Notify,
}

impl Shared {
    /// Runs `access` under the lock and without preemption, since a thread that was preempted while it held
    /// the lock would block the guard.
    fn with_enforcer<T>(&self, access: impl FnOnce(&mut Enforcer) -> T) -> T {
        without_preemption(|| access(&mut lock(&self.enforcer)))
    }
}

/// The guard's thread ends when this is dropped.
pub struct Guard {
    shared: Arc<Shared>,
    _keep_running: mpsc::Sender<()>,
}

impl Guard {
    /// Starts the guard's thread. Without `max_overhead` the guard still meters the cost, and still sends the
    /// watchdog its heartbeats.
    pub fn start(context: SessionContext) -> Result<Self> {
        let SessionContext { backend, recorder, config, .. } = context;
        let rings = recorder.map(|recorder| recorder.rings.clone());
        let enforcer = Enforcer::new(backend.gates()?, rings, backend.costs(), config.max_overhead);
        let shared = Arc::new(Shared { enforcer: Mutex::new(enforcer), disarmed: Notify::new() });
        let (keep_running, running) = mpsc::channel();
        let for_thread = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("perfx-guard".to_owned());
        thread.spawn(move || run(&for_thread, &running)).or_fail("start the guard's thread")?;
        Ok(Self { shared, _keep_running: keep_running })
    }

    /// Starts to meter a process. A new process's gate is open, and is closed here unless it `stays_open`.
    pub fn meter(&self, pid: Pid, key: ProcessKey, stays_open: bool) -> Result<Meter> {
        let cpus = Cpus { affinity: pid.affinity().into_iter().collect(), quota: None };
        let id = self.shared.with_enforcer(|enforcer| enforcer.add(pid, key, cpus, stays_open))?;
        Ok(Meter { id, shared: Arc::clone(&self.shared) })
    }

    /// Replaces the costs of the probes, some of which are measured only once a process needs those probes.
    pub fn update_costs(&self, context: SessionContext) {
        let costs = context.backend.costs();
        let recorder_costs = context.recorder.map(Recorder::costs).unwrap_or_default();
        self.shared.with_enforcer(|enforcer| {
            enforcer.costs = costs;
            enforcer.recorder_costs = recorder_costs;
        });
    }

    /// Returns once the guard has disarmed some process.
    pub async fn disarmed(&self) {
        self.shared.disarmed.notified().await;
    }
}

fn run(shared: &Shared, running: &mpsc::Receiver<()>) {
    // The more the probes cost, the busier the CPUs are, so the guard needs a high priority to run in time.
    // Without the right to that priority it still works, but reacts later.
    raise_priority();
    let mut last = Instant::now();
    loop {
        let now = Instant::now();
        let round = shared.with_enforcer(|enforcer| enforcer.run_round(now - last));
        last = now;
        if round.has_disarmed {
            shared.disarmed.notify_one();
        }
        let pause = (round.metering * DUTY_CYCLE_DIVISOR).min(MAX_PAUSE).max(round.next);
        if running.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

/// The session's side of the guard, for one process.
pub struct Meter {
    shared: Arc<Shared>,
    id: MeterId,
}

impl Meter {
    /// Returns a meter for the same process after an exec. It counts none of the earlier cost.
    pub fn successor(&self) -> Self {
        let id = self.shared.with_enforcer(|enforcer| enforcer.add_successor(self.id));
        Self { shared: Arc::clone(&self.shared), id }
    }

    pub fn action(&self) -> GuardAction {
        self.shared.with_enforcer(|enforcer| enforcer.action(self.id))
    }

    /// Returns what the probes have cost the process since its birth or its last exec.
    pub fn cost(&self) -> Cost {
        self.shared.with_enforcer(|enforcer| enforcer.cost(self.id))
    }

    /// Returns what the process's gate holds now, which the guard or the watchdog may have closed.
    pub fn window(&self) -> u32 {
        self.shared.with_enforcer(|enforcer| enforcer.window(self.id))
    }

    /// Opens the process's gate for a window. Returns false if the budget does not allow that now.
    pub fn open(&self, window: u32, watchpoints: usize) -> Result<bool> {
        self.shared.with_enforcer(|enforcer| enforcer.open(self.id, window, watchpoints))
    }

    /// Closes the process's gate.
    pub fn close(&self) -> Result<Closed> {
        self.shared.with_enforcer(|enforcer| enforcer.close(self.id))
    }

    pub fn limits(&self) -> Limits {
        self.shared.with_enforcer(|enforcer| enforcer.limits(self.id))
    }

    /// Returns the limits that a child would have if the process forked now.
    pub fn limits_of_a_fork(&self) -> Limits {
        self.shared.with_enforcer(|enforcer| enforcer.limits_of_a_fork(self.id))
    }

    /// Ends the open window at a moment when perfx was stopped.
    pub fn interrupt(&self, at: Times) {
        self.shared.with_enforcer(|enforcer| enforcer.interrupt(self.id, at));
    }

    pub fn set_cpus(&self, cpus: Cpus) {
        self.shared.with_enforcer(|enforcer| enforcer.set_cpus(self.id, cpus));
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.shared.with_enforcer(|enforcer| enforcer.remove(self.id));
    }
}
