//! Hardware watchpoints, as perf events that run an eBPF program.

mod calibration;
mod pending_clones;
mod set;
mod watchpoint;

pub use self::calibration::Calibration;
pub use self::set::Watchpoints;
pub use self::watchpoint::{Watchpoint, explain, free_registers};
