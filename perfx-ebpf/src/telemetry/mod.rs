//! Collects telemetry, and sends it as marks. [`perfx_common::telemetry`] has the types and the rules.

pub mod children;
pub mod counters;
pub mod gc;
pub mod helper;
pub mod marks;
pub mod resources;
pub mod stacks;
pub mod steps;
pub mod switches;
pub mod wakeups;
