//! The [`Backend`] trait, which is all that a trace needs of the kernel, and its implementations with
//! and without eBPF.

mod availability;
pub mod bpf;
mod cost;
mod counter_name;
mod events;
#[cfg(test)]
pub mod fake;
mod interface;
mod records;
pub mod unprivileged;
mod uprobe_set;

pub use self::availability::{Availability, CounterSlot};
pub use self::cost::{Cost, ProbeCosts, WatchpointCosts};
pub use self::counter_name::CounterName;
pub use self::events::{EventKind, EventStream, HelperRequest, ProcessEvent};
pub use self::interface::{Backend, CallTable, Gates, ProcessTable};
pub use self::records::{Backlog, CallInProgress, Dropped, RecordStream, SchedulerEvents};
pub use self::uprobe_set::{Point, UprobeHandler, UprobeSet};
