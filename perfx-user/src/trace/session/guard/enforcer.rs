//! Tracks what the probes cost each process, and closes the gate of a process that is over the budget. While
//! its gate is closed, the kernel programs ignore the process's hits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use perfx_common::process::{ProcessStats, window};
use perfx_results::error::Result;

use super::budget::{Cpus, MeterId, TICK};
use super::budgets::{Budgets, Charge, Limits};
use crate::process::Pid;
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::{Cost, Gates, ProbeCosts};
use crate::trace::ids::ProcessKey;
use crate::trace::recorder::{RecorderCosts, SharedRings};
use crate::trace::session::times::Times;

/// Why, and when, a window ended before the session closed it.
#[derive(Clone, Copy, Debug)]
pub enum Interruption {
    OverBudget(Times),
    /// perfx was stopped, and the watchdog disarmed the probes some time after this.
    Stopped(Times),
}

/// A process's figures at the close of a window.
pub struct Closed {
    pub usage: ProcessStats,
    pub interruption: Option<Interruption>,
}

/// What the session should do with a process's probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardAction {
    /// The probes are as they should be.
    NoChange,
    /// The guard or the watchdog has disarmed the probes, and the window is still to be closed.
    Close,
    Arm,
}

#[derive(Clone, Copy)]
enum Gate {
    Closed,
    /// The gate was last seen open at this time.
    Open(Times),
    Interrupted(Interruption),
}

struct MeteredProcess {
    pid: Pid,
    key: ProcessKey,
    cpus: Cpus,
    gate: Gate,
    /// How many watchpoints each thread has in the open window.
    watchpoints: usize,
    /// The kernel programs' counts at the last reading.
    usage: ProcessStats,
    /// The counts in the helper's ring at the last reading.
    recorded: Recorded,
    cost: Cost,
}

#[derive(Clone, Copy, Default)]
struct Recorded {
    events: u64,
    cpu_readings: u64,
}

impl MeteredProcess {
    /// Reads the clocks. The CPU clock of a process that is gone stays at `earlier`.
    fn now(&self, earlier: Times) -> Times {
        Times { wall_ns: monotonic_ns(), cpu_ns: self.pid.cpu_ns().unwrap_or(earlier.cpu_ns) }
    }
}

/// The outcome of one round of the guard.
pub struct Round {
    pub has_disarmed: bool,
    /// How long it took to read the processes' costs.
    pub metering: Duration,
    /// How soon the next round is due.
    pub next: Duration,
}

pub struct Enforcer {
    pub costs: ProbeCosts,
    pub recorder_costs: RecorderCosts,
    gates: Box<dyn Gates>,
    /// The rings, if the engine has a helper.
    rings: Option<SharedRings>,
    budget: Option<Budgets>,
    processes: BTreeMap<MeterId, MeteredProcess>,
    next_id: u64,
    /// perfx's own CPU time up to the last round.
    own_cpu_ns: u64,
    /// The part of perfx's time since then that has been charged to the processes whose events it read.
    replay_ns: f64,
    /// The CPUs that perfx may run on.
    own_affinity: BTreeSet<usize>,
}

impl Enforcer {
    pub fn new(
        gates: Box<dyn Gates>,
        rings: Option<SharedRings>,
        costs: ProbeCosts,
        max_overhead: Option<f64>,
    ) -> Self {
        Self {
            costs,
            recorder_costs: RecorderCosts::default(),
            gates,
            rings,
            replay_ns: 0.0,
            budget: max_overhead.map(Budgets::new),
            processes: BTreeMap::new(),
            next_id: 0,
            own_cpu_ns: Pid::own().cpu_ns().unwrap_or(0),
            own_affinity: Pid::own().affinity().into_iter().collect(),
        }
    }

    /// Starts to meter a process. A new process's gate is open, and is closed here unless it `stays_open`.
    pub fn add(&mut self, pid: Pid, key: ProcessKey, cpus: Cpus, stays_open: bool) -> Result<MeterId> {
        let gate = if stays_open {
            Gate::Open(Times { wall_ns: monotonic_ns(), cpu_ns: 0 })
        } else {
            self.gates.set_window(key, window::CLOSED)?;
            Gate::Closed
        };
        Ok(self.insert(MeteredProcess {
            pid,
            key,
            cpus,
            gate,
            watchpoints: 0,
            usage: ProcessStats::default(),
            recorded: Recorded::default(),
            cost: Cost::default(),
        }))
    }

    /// Starts to meter the same process anew, after an exec.
    pub fn add_successor(&mut self, id: MeterId) -> MeterId {
        let old = &self.processes[&id];
        self.insert(MeteredProcess {
            cpus: old.cpus.clone(),
            gate: Gate::Closed,
            watchpoints: 0,
            recorded: Recorded::default(),
            cost: Cost::default(),
            ..*old
        })
    }

    fn insert(&mut self, process: MeteredProcess) -> MeterId {
        let id = MeterId(self.next_id);
        self.next_id += 1;
        if let Some(budget) = &mut self.budget {
            budget.place(id, &process.cpus);
        }
        self.processes.insert(id, process);
        id
    }

    pub fn remove(&mut self, id: MeterId) {
        self.processes.remove(&id);
        if let Some(budget) = &mut self.budget {
            budget.remove(id);
        }
    }

    fn process_mut(&mut self, id: MeterId) -> &mut MeteredProcess {
        self.processes.get_mut(&id).expect("a process is metered for as long as its meter lives")
    }

    pub fn set_cpus(&mut self, id: MeterId, cpus: Cpus) {
        if self.processes[&id].cpus == cpus {
            return;
        }
        if let Some(budget) = &mut self.budget {
            budget.place(id, &cpus);
        }
        self.process_mut(id).cpus = cpus;
    }

    fn may_stay_open(&self, id: MeterId) -> bool {
        self.budget.as_ref().is_none_or(|budget| budget.windows.allows(id))
    }

    fn may_open(&self, id: MeterId) -> bool {
        self.budget.as_ref().is_none_or(|budget| budget.windows.allows_a_new_window(id))
    }

    /// Charges what the process has cost since the last reading. Returns whether any probe was hit.
    fn charge(&mut self, id: MeterId) -> bool {
        let Some(process) = self.processes.get_mut(&id) else { return false };
        let usage = self.gates.usage(process.key).unwrap_or(process.usage);
        let watchpoints = if matches!(process.gate, Gate::Open(_)) { process.watchpoints } else { 0 };
        let mut cost = Cost::between(&process.usage, &usage, &self.costs, watchpoints);
        let has_hits = cost.hits + cost.driver_hits > 0;
        process.usage = usage;
        let mut charge = Charge { probes_ns: cost.total_ns, ..Charge::default() };
        if let Some(ring) = self.rings.as_ref().and_then(|rings| rings.get(process.key)) {
            let now = Recorded { events: ring.event_count(), cpu_readings: ring.cpu_readings.load(Relaxed) };
            let before = std::mem::replace(&mut process.recorded, now);
            let events = now.events.saturating_sub(before.events);
            let cpu_readings = now.cpu_readings.saturating_sub(before.cpu_readings);
            let RecorderCosts { event_ns, replay_ns, cpu_reading_ns } = self.recorder_costs;
            let recording_ns = events as f64 * event_ns + cpu_readings as f64 * cpu_reading_ns;
            charge.details_ns = cost.helper_traps_ns + cost.telemetry_ns;
            charge.probes_ns -= charge.details_ns;
            charge.events_ns = recording_ns + events as f64 * replay_ns;
            self.replay_ns += events as f64 * replay_ns;
            cost.hits = cost.hits.saturating_add(events);
            cost.hits_ns += recording_ns;
            cost.total_ns += recording_ns;
        }
        process.cost.add(&cost);
        if let Some(budget) = &mut self.budget {
            budget.charge(id, charge);
        }
        if let Gate::Open(last_seen) = process.gate {
            // The clocks are read before the gate. If perfx is stopped between the two readings, the stopped
            // time then counts as unseen, and not as armed.
            let now = process.now(last_seen);
            process.gate = match self.gates.window(process.key) {
                Some(window::CLOSED) => Gate::Interrupted(Interruption::Stopped(last_seen)),
                _ => Gate::Open(now),
            };
        }
        has_hits
    }

    pub fn limits(&self, id: MeterId) -> Limits {
        self.budget.as_ref().map(|budget| budget.limits(id)).unwrap_or_default()
    }

    pub fn limits_of_a_fork(&self, id: MeterId) -> Limits {
        self.budget.as_ref().map(|budget| budget.limits_of_a_fork(id)).unwrap_or_default()
    }

    /// Ends the process's window at the moment when its helper found that perfx was stopped.
    pub fn interrupt(&mut self, id: MeterId, at: Times) {
        let gate = &mut self.process_mut(id).gate;
        if matches!(gate, Gate::Open(_)) {
            *gate = Gate::Interrupted(Interruption::Stopped(at));
        }
    }

    pub fn cost(&self, id: MeterId) -> Cost {
        self.processes[&id].cost
    }

    pub fn window(&self, id: MeterId) -> u32 {
        self.gates.window(self.processes[&id].key).unwrap_or(window::FIRST)
    }

    pub fn action(&self, id: MeterId) -> GuardAction {
        match self.processes[&id].gate {
            Gate::Interrupted(_) => GuardAction::Close,
            Gate::Closed if self.may_open(id) => GuardAction::Arm,
            Gate::Closed | Gate::Open(_) => GuardAction::NoChange,
        }
    }

    pub fn open(&mut self, id: MeterId, window: u32, watchpoints: usize) -> Result<bool> {
        if !self.may_open(id) {
            return Ok(false);
        }
        self.charge(id);
        self.gates.set_window(self.processes[&id].key, window)?;
        let process = self.process_mut(id);
        process.gate = Gate::Open(process.now(Times::default()));
        process.watchpoints = watchpoints;
        Ok(true)
    }

    pub fn close(&mut self, id: MeterId) -> Result<Closed> {
        self.charge(id);
        self.gates.set_window(self.processes[&id].key, window::CLOSED)?;
        let interruption = match std::mem::replace(&mut self.process_mut(id).gate, Gate::Closed) {
            Gate::Interrupted(interruption) => Some(interruption),
            Gate::Open(_) | Gate::Closed => None,
        };
        self.charge(id);
        Ok(Closed { usage: self.processes[&id].usage, interruption })
    }

    /// Meters the processes whose probes may be armed, and disarms those that the budget does not allow.
    pub fn run_round(&mut self, elapsed: Duration) -> Round {
        self.gates.send_heartbeat();
        let started = Instant::now();
        let active = self.processes.iter().filter(|(_, process)| !matches!(process.gate, Gate::Closed));
        let active: Vec<MeterId> = active.map(|(&id, _)| id).collect();
        let with_hits: BTreeSet<MeterId> = active.iter().copied().filter(|&id| self.charge(id)).collect();
        if let Some(budget) = &mut self.budget {
            let own_cpu_ns = Pid::own().cpu_ns().unwrap_or(self.own_cpu_ns);
            let own_ns = own_cpu_ns.saturating_sub(self.own_cpu_ns) as f64;
            self.own_cpu_ns = own_cpu_ns;
            let charged_ns = self.replay_ns.min(own_ns);
            self.replay_ns -= charged_ns;
            budget.advance(elapsed, own_ns - charged_ns, &self.own_affinity);
        }
        let metering = started.elapsed();

        let mut to_disarm = BTreeSet::new();
        for id in active {
            let may_stay_open = self.may_stay_open(id);
            let process = self.process_mut(id);
            match process.gate {
                Gate::Open(now) if !may_stay_open => {
                    process.gate = Gate::Interrupted(Interruption::OverBudget(now));
                }
                // Hits after an interruption mean that the session was arming some probe at that very moment,
                // so the process is disarmed again.
                Gate::Interrupted(_) if with_hits.contains(&id) => {}
                _ => continue,
            }
            to_disarm.insert(process.key);
        }
        let has_disarmed = !to_disarm.is_empty();
        if has_disarmed {
            self.disarm(&to_disarm);
        }
        Round {
            has_disarmed,
            metering,
            next: self.budget.as_ref().map_or(TICK, |budget| budget.windows.tick()),
        }
    }

    /// Disarms these processes. The gates close first, so that no call is measured from only some of its
    /// hits.
    fn disarm(&self, keys: &BTreeSet<ProcessKey>) {
        for &key in keys {
            // If the table of gates is full, the session's own attempt to close the gate reports that.
            let _ = self.gates.set_window(key, window::CLOSED);
        }
        self.gates.disarm(keys);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::backend::Backend;
    use crate::trace::backend::fake::FakeBackend;

    const HOT: ProcessKey = ProcessKey(1);
    const QUIET: ProcessKey = ProcessKey(2);

    /// Returns a guard with a budget of 5 %, and the meters of two armed processes that share no CPU.
    fn two_processes(backend: &FakeBackend) -> (Enforcer, [MeterId; 2]) {
        let mut guard = Enforcer::new(backend.gates().unwrap(), None, backend.costs(), Some(0.05));
        guard.own_affinity.clear();
        let meters = [HOT, QUIET].map(|key| {
            backend.processes().track_again(key);
            let cpus = Cpus { affinity: BTreeSet::from([key.0 as usize]), quota: None };
            let id = guard.add(Pid::own(), key, cpus, false).unwrap();
            assert!(guard.open(id, 2, 0).unwrap());
            id
        });
        (guard, meters)
    }

    #[test]
    fn a_process_that_has_used_its_budget_is_disarmed_alone_and_armed_again_once_that_has_refilled() {
        let backend = FakeBackend::default();
        let (mut guard, [hot, quiet]) = two_processes(&backend);
        backend.spend(HOT, Duration::from_millis(100));
        assert!(!guard.run_round(TICK).has_disarmed, "one burst is allowed");
        backend.spend(HOT, Duration::from_millis(1));
        assert!(guard.run_round(TICK).has_disarmed);

        assert_eq!(backend.disarmed_by_guard(), [HOT]);
        assert_eq!([guard.window(hot), guard.window(quiet)], [window::CLOSED, 2]);
        assert_eq!([guard.action(hot), guard.action(quiet)], [GuardAction::Close, GuardAction::NoChange]);
        assert!(matches!(guard.close(hot).unwrap().interruption, Some(Interruption::OverBudget(_))));

        // The debt is 50 ms, and a full bucket holds 50 ms. The income is 50 ms a second.
        guard.run_round(Duration::from_millis(1_900));
        assert!(!guard.open(hot, 3, 0).unwrap());
        guard.run_round(Duration::from_millis(200));
        assert_eq!(guard.action(hot), GuardAction::Arm);
    }

    #[test]
    fn a_probe_that_still_fires_after_an_interruption_is_disarmed_again() {
        let backend = FakeBackend::default();
        let (mut guard, _) = two_processes(&backend);
        for _ in 0..3 {
            backend.spend(HOT, Duration::from_millis(100));
            guard.run_round(TICK);
        }
        assert!(!guard.run_round(TICK).has_disarmed);
        assert_eq!(backend.disarmed_by_guard(), [HOT, HOT]);
    }

    #[test]
    fn a_gate_that_the_watchdog_has_closed_is_a_stop_and_not_a_breach_of_the_budget() {
        let backend = FakeBackend::default();
        let (mut guard, [hot, _]) = two_processes(&backend);
        backend.gates().unwrap().set_window(HOT, window::CLOSED).unwrap();
        guard.run_round(TICK);
        assert!(matches!(guard.close(hot).unwrap().interruption, Some(Interruption::Stopped(_))));
        assert_eq!(guard.action(hot), GuardAction::Arm);
    }

    #[test]
    fn the_program_after_an_exec_is_not_charged_for_the_one_before() {
        let backend = FakeBackend::default();
        let (mut guard, [before, _]) = two_processes(&backend);
        backend.spend(HOT, Duration::from_millis(3));
        guard.close(before).unwrap();
        let after = guard.add_successor(before);
        backend.spend(HOT, Duration::from_millis(1));
        guard.close(after).unwrap();
        assert_eq!([guard.cost(before).hits, guard.cost(after).hits], [3_000, 1_000]);
    }
}
