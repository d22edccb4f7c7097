//! What the guard knows of each process: its cost so far, and whether its gate is open.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use perfx_common::process::{Usage, window};
use perfx_results::error::Result;

use super::budget::{Budget, Cpus, TICK};
use super::{MeterId, Verdict};
use crate::process::Pid;
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::bpf::cost::{Cost, Prices};
use crate::trace::backend::bpf::maps::Table;
use crate::trace::backend::bpf::probe_table::{Claim, Kind, ProbeTable};
use crate::trace::rig::Rig;
use crate::trace::session::coverage::Times;

/// Why, and when, a window ended before the session closed it.
#[derive(Clone, Copy, Debug)]
pub enum Interruption {
    OverBudget(Times),
    /// perfx was stopped, and the watchdog disarmed the probes some time after this.
    Stopped(Times),
}

/// A process's figures at the close of a window.
pub struct Closed {
    pub usage: Usage,
    pub interruption: Option<Interruption>,
}

#[derive(Clone, Copy)]
enum Gate {
    Closed,
    /// It was last seen open at this time.
    Open(Times),
    Interrupted(Interruption),
}

pub struct Account {
    pid: Pid,
    key: u64,
    cpus: Cpus,
    gate: Gate,
    watchpoints: usize,
    usage: Usage,
    cost: Cost,
}

impl Account {
    pub fn new(pid: Pid, key: u64, cpus: Cpus, is_open: bool) -> Self {
        let gate =
            if is_open { Gate::Open(Times { wall_ns: monotonic_ns(), cpu_ns: 0 }) } else { Gate::Closed };
        Self { pid, key, cpus, gate, watchpoints: 0, usage: Usage::default(), cost: Cost::default() }
    }

    /// The CPU clock of a process that is gone stays at `earlier`.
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

pub struct Ledger {
    pub driver_hit_ns: f64,
    prices: Prices,
    budget: Option<Budget>,
    accounts: BTreeMap<MeterId, Account>,
    next_id: u64,
    /// perfx's own CPU time up to the last round, and the CPUs that it may run on.
    own_cpu_ns: u64,
    own_affinity: BTreeSet<usize>,
    processes: Table<u64, Usage>,
    gates: Table<u64, u32>,
    probes: ProbeTable,
}

impl Ledger {
    pub fn new(rig: &Rig) -> Result<Self> {
        Ok(Self {
            driver_hit_ns: 0.0,
            prices: rig.prices,
            budget: rig.budget.map(Budget::new),
            accounts: BTreeMap::new(),
            next_id: 0,
            own_cpu_ns: Pid::own().cpu_ns().unwrap_or(0),
            own_affinity: Pid::own().affinity().into_iter().collect(),
            processes: rig.kernel.processes.try_clone()?,
            gates: rig.kernel.gates.try_clone()?,
            probes: rig.kernel.probes,
        })
    }

    pub fn add(&mut self, account: Account) -> MeterId {
        let id = MeterId(self.next_id);
        self.next_id += 1;
        if let Some(budget) = &mut self.budget {
            budget.place(id, &account.cpus);
        }
        self.accounts.insert(id, account);
        id
    }

    pub fn add_successor(&mut self, id: MeterId) -> MeterId {
        let Account { pid, key, cpus, usage, .. } = &self.accounts[&id];
        self.add(Account { usage: *usage, ..Account::new(*pid, *key, cpus.clone(), false) })
    }

    pub fn remove(&mut self, id: MeterId) {
        self.accounts.remove(&id);
        if let Some(budget) = &mut self.budget {
            budget.remove(id);
        }
    }

    fn account(&mut self, id: MeterId) -> &mut Account {
        self.accounts.get_mut(&id).expect("an account lasts as long as its meter")
    }

    pub fn set_cpus(&mut self, id: MeterId, cpus: Cpus) {
        if self.account(id).cpus == cpus {
            return;
        }
        if let Some(budget) = &mut self.budget {
            budget.place(id, &cpus);
        }
        self.account(id).cpus = cpus;
    }

    fn allows(&self, id: MeterId) -> bool {
        self.budget.as_ref().is_none_or(|budget| budget.allows(id))
    }

    fn may_open(&self, id: MeterId) -> bool {
        self.budget.as_ref().is_none_or(|budget| budget.allows_a_new_window(id))
    }

    /// Books what the process has cost since the last time. True if any probe was hit.
    fn meter(&mut self, id: MeterId) -> bool {
        let Some(account) = self.accounts.get_mut(&id) else { return false };
        let usage = self.processes.get(account.key).unwrap_or(account.usage);
        let before = std::mem::replace(&mut account.usage, usage);
        let watchpoints = if matches!(account.gate, Gate::Open(_)) { account.watchpoints } else { 0 };
        let mut cost = Cost::between(&before, &usage, &self.prices, watchpoints);
        let driver_hits = usage.driver.hits.saturating_sub(before.driver.hits);
        cost.total_ns += driver_hits as f64 * self.driver_hit_ns;
        account.cost.add(&cost);
        if let Some(budget) = &mut self.budget {
            budget.charge(id, cost.total_ns);
        }
        if let Gate::Open(last_seen) = account.gate {
            // The clocks are read first, so that a stop between the two readings counts as unseen.
            let now = account.now(last_seen);
            account.gate = match self.gates.get(account.key) {
                Some(window::CLOSED) => Gate::Interrupted(Interruption::Stopped(last_seen)),
                _ => Gate::Open(now),
            };
        }
        cost.hits + driver_hits > 0
    }

    pub fn cost(&self, id: MeterId) -> Cost {
        self.accounts[&id].cost
    }

    pub fn verdict(&self, id: MeterId) -> Verdict {
        match self.accounts[&id].gate {
            Gate::Interrupted(_) => Verdict::Close,
            Gate::Closed if self.may_open(id) => Verdict::Arm,
            Gate::Closed | Gate::Open(_) => Verdict::Leave,
        }
    }

    pub fn open(&mut self, id: MeterId, window: u32, watchpoints: usize) -> Result<bool> {
        if !self.may_open(id) {
            return Ok(false);
        }
        self.meter(id);
        self.gates.set(self.accounts[&id].key, window)?;
        let account = self.account(id);
        account.gate = Gate::Open(account.now(Times::default()));
        account.watchpoints = watchpoints;
        Ok(true)
    }

    pub fn close(&mut self, id: MeterId) -> Result<Closed> {
        self.meter(id);
        self.gates.set(self.accounts[&id].key, window::CLOSED)?;
        let interruption = match std::mem::replace(&mut self.account(id).gate, Gate::Closed) {
            Gate::Interrupted(interruption) => Some(interruption),
            Gate::Open(_) | Gate::Closed => None,
        };
        self.meter(id);
        Ok(Closed { usage: self.accounts[&id].usage, interruption })
    }

    /// Meters the processes whose probes may be armed, and disarms those that the budget does not allow.
    pub fn enforce(&mut self, elapsed: Duration) -> Round {
        self.probes.beat();
        let started = Instant::now();
        let active = self.accounts.iter().filter(|(_, account)| !matches!(account.gate, Gate::Closed));
        let active: Vec<MeterId> = active.map(|(&id, _)| id).collect();
        let with_hits: BTreeSet<MeterId> = active.iter().copied().filter(|&id| self.meter(id)).collect();
        if let Some(budget) = &mut self.budget {
            let own_cpu_ns = Pid::own().cpu_ns().unwrap_or(self.own_cpu_ns);
            budget.charge_own(own_cpu_ns.saturating_sub(self.own_cpu_ns) as f64, &self.own_affinity);
            self.own_cpu_ns = own_cpu_ns;
            budget.advance(elapsed);
        }
        let metering = started.elapsed();

        let mut keys = BTreeSet::new();
        for id in active {
            let is_allowed = self.allows(id);
            let account = self.account(id);
            match account.gate {
                Gate::Open(now) if !is_allowed => {
                    account.gate = Gate::Interrupted(Interruption::OverBudget(now));
                }
                // The session was arming some probe at the very moment of the interruption.
                Gate::Interrupted(_) if with_hits.contains(&id) => {}
                _ => continue,
            }
            keys.insert(account.key);
        }
        let has_disarmed = !keys.is_empty();
        if has_disarmed {
            self.disarm(&keys);
        }
        Round { has_disarmed, metering, next: self.budget.as_ref().map_or(TICK, Budget::tick) }
    }

    /// The gates close first, so that no call is judged from half of its hits.
    fn disarm(&self, keys: &BTreeSet<u64>) {
        for &key in keys {
            // If the table is full, the session's own attempt says so.
            let _ = self.gates.set(key, window::CLOSED);
        }
        self.probes.claim(Kind::Watchpoint, |key| keys.contains(&key)).for_each(Claim::disarm);
        let uprobes: Vec<Claim> = self.probes.claim(Kind::Uprobe, |key| keys.contains(&key)).collect();
        if !uprobes.is_empty() {
            // Closing them is slow. If there is no thread to be had, the session closes them.
            let _ = std::thread::Builder::new().spawn(|| uprobes.into_iter().for_each(Claim::disarm));
        }
    }
}
