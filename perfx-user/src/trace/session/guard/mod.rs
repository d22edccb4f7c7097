//! Meters what the probes cost each process, and disarms them when that is over the budget.
//!
//! The guard has a thread of its own, so it never waits behind the session's searches of a target.
//! It only disarms. The session learns of that afterwards, books the gap, and arms the probes again
//! when the guard allows.

mod budget;
mod ledger;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use perfx_results::error::{Context, Result};
use tokio::sync::Notify;

pub use self::budget::{Cpus, TICK};
use self::ledger::{Account, Ledger};
pub use self::ledger::{Closed, Interruption};
use crate::process::Pid;
use crate::sys::locking::lock;
use crate::trace::backend::bpf::cost::Cost;
use crate::trace::backend::bpf::maps::{raise_priority, unpreempted};
use crate::trace::rig::Rig;

/// Guarding takes at most one part in this many of a CPU's time, however many processes there are.
const MAX_DUTY_CYCLE: u32 = 10;
/// A round seems long if perfx was stopped during it, and the watchdog takes a long silence for a stop.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Names one process from its birth or its exec on. Its key stays the same through an exec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct MeterId(u64);

struct Shared {
    ledger: Mutex<Ledger>,
    disarmed: Notify,
}

impl Shared {
    /// A thread that was preempted with the lock would hold the guard up.
    fn with_ledger<T>(&self, access: impl FnOnce(&mut Ledger) -> T) -> T {
        unpreempted(|| access(&mut lock(&self.ledger)))
    }
}

/// The guard's thread ends when this is dropped.
pub struct Guard {
    shared: Arc<Shared>,
    _keep_running: mpsc::Sender<()>,
}

impl Guard {
    /// Without a budget the guard still meters the cost, and still tells the watchdog that perfx runs.
    pub fn start(rig: &Rig) -> Result<Self> {
        let shared = Arc::new(Shared { ledger: Mutex::new(Ledger::new(rig)?), disarmed: Notify::new() });
        let (keep_running, running) = mpsc::channel();
        let theirs = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("perfx-guard".to_owned());
        thread.spawn(move || run(&theirs, &running)).or_fail("start the guard's thread")?;
        Ok(Self { shared, _keep_running: keep_running })
    }

    /// Starts to meter a process. Its gate may be open already, as a new child's is.
    pub fn meter(&self, pid: Pid, key: u64, is_open: bool) -> Meter {
        let cpus = Cpus { affinity: pid.affinity().into_iter().collect(), quota: None };
        let account = Account::new(pid, key, cpus, is_open);
        Meter { id: self.shared.with_ledger(|ledger| ledger.add(account)), shared: Arc::clone(&self.shared) }
    }

    /// The price is known only once some process has loaded a GPU's driver.
    pub fn set_driver_hit_ns(&self, price_ns: f64) {
        self.shared.with_ledger(|ledger| ledger.driver_hit_ns = price_ns);
    }

    /// Returns once the guard has disarmed some process.
    pub async fn disarmed(&self) {
        self.shared.disarmed.notified().await;
    }
}

fn run(shared: &Shared, running: &mpsc::Receiver<()>) {
    // The more the probes cost, the busier the CPUs are. Without the right to this, the guard is only slower.
    raise_priority();
    let mut last = Instant::now();
    loop {
        let now = Instant::now();
        let round = shared.with_ledger(|ledger| ledger.enforce(now - last));
        last = now;
        if round.has_disarmed {
            shared.disarmed.notify_one();
        }
        let pause = (round.metering * MAX_DUTY_CYCLE).min(LONGEST_PAUSE).max(round.next);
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

/// What the session should do with a process's probes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// They are as they should be.
    Leave,
    /// The guard or the watchdog has disarmed them, and the window is still to be closed.
    Close,
    Arm,
}

impl Meter {
    /// A meter for the same process after an exec. It counts none of the earlier cost.
    pub fn successor(&self) -> Self {
        let id = self.shared.with_ledger(|ledger| ledger.add_successor(self.id));
        Self { shared: Arc::clone(&self.shared), id }
    }

    pub fn verdict(&self) -> Verdict {
        self.shared.with_ledger(|ledger| ledger.verdict(self.id))
    }

    /// What the probes have cost the process since its birth or its last exec.
    pub fn cost(&self) -> Cost {
        self.shared.with_ledger(|ledger| ledger.cost(self.id))
    }

    /// Opens the process's gate for a window. False if the budget does not allow that now.
    pub fn open(&self, window: u32, watchpoints: usize) -> Result<bool> {
        self.shared.with_ledger(|ledger| ledger.open(self.id, window, watchpoints))
    }

    /// Closes the process's gate.
    pub fn close(&self) -> Result<Closed> {
        self.shared.with_ledger(|ledger| ledger.close(self.id))
    }

    pub fn set_cpus(&self, cpus: Cpus) {
        self.shared.with_ledger(|ledger| ledger.set_cpus(self.id, cpus));
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.shared.with_ledger(|ledger| ledger.remove(self.id));
    }
}
