//! Hardware watchpoints, as perf events that run an eBPF program.

mod calibration;
mod new_threads;
mod set;
mod watchpoint;

pub use self::calibration::Calibration;
pub use self::set::Watchpoints;
#[allow(unused_imports)] // TEMPORARY
pub use self::watchpoint::Watchpoint as Watched; // TEMPORARY
pub use self::watchpoint::{Watchpoint, explain, free_registers};
