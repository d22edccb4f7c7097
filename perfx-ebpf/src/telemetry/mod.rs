//! Collects telemetry, and sends it as marks. [`perfx_common::telemetry`] has the types and the rules.

pub mod children;
pub mod counters;
pub mod gc;
pub mod helper;
pub mod holders;
pub mod marks;
pub mod peers;
pub mod resources;
pub mod round_trips;
pub mod stacks;
pub mod steps;
pub mod switches;
pub mod wakeups;
