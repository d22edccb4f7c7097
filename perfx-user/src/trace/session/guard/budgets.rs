//! Holds each kind of cost to the overhead budget in its own way, so that the cheapest loss is taken first.
//!
//! | when this is over the budget | perfx gives up |
//! | --- | --- |
//! | the whole cost of a process with a helper | the traps of its hottest functions, and the stacks of its waits |
//! | that cost without those details | some calls of its hottest functions |
//! | the cost of watchpoints and uprobes | all calls, until the next window |

use std::collections::BTreeSet;
use std::time::Duration;

use super::budget::{Budget, Cpus, MeterId};

/// What a process has cost since the last reading, in nanoseconds of CPU time.
#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_field_names, reason = "the suffix is the unit")]
pub struct Charge {
    /// The cost that only closing the window can stop.
    pub probes_ns: f64,
    /// The cost of a helper's events, to the target and to perfx's reader.
    pub events_ns: f64,
    /// The cost of a helper's traps, and of the telemetry in its process.
    pub details_ns: f64,
}

/// The share of a CPU to which a process with a helper must keep for now. `None` sets no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub events: Option<f64>,
    /// This limit is for the details and the events together.
    pub details: Option<f64>,
}

pub struct Budgets {
    pub windows: Budget,
    events: Budget,
    details: Budget,
}

impl Budgets {
    pub fn new(share: f64) -> Self {
        Self { windows: Budget::new(share), events: Budget::new(share), details: Budget::new(share) }
    }

    fn all(&mut self) -> [&mut Budget; 3] {
        [&mut self.windows, &mut self.events, &mut self.details]
    }

    pub fn place(&mut self, process: MeterId, cpus: &Cpus) {
        self.all().into_iter().for_each(|budget| budget.place(process, cpus));
    }

    pub fn remove(&mut self, process: MeterId) {
        self.all().into_iter().for_each(|budget| budget.remove(process));
    }

    pub fn charge(&mut self, process: MeterId, charge: Charge) {
        self.windows.charge(process, charge.probes_ns);
        self.events.charge(process, charge.probes_ns + charge.events_ns);
        self.details.charge(process, charge.probes_ns + charge.events_ns + charge.details_ns);
    }

    /// Charges perfx's own CPU time, and adds the income of the `elapsed` time.
    pub fn advance(&mut self, elapsed: Duration, own_ns: f64, affinity: &BTreeSet<usize>) {
        for budget in self.all() {
            budget.charge_own(own_ns, affinity);
            budget.advance(elapsed);
        }
    }

    pub fn limits_of_a_fork(&self, parent: MeterId) -> Limits {
        Limits { events: self.events.part_of_a_fork(parent), details: self.details.part_of_a_fork(parent) }
    }

    pub fn limits(&self, process: MeterId) -> Limits {
        Limits {
            events: self.events.part_while_waiting(process),
            details: self.details.part_while_waiting(process),
        }
    }
}
