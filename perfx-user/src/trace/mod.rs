//! Traces the calls of selected functions in running processes.

pub mod backend;
pub mod engines;
pub mod pipeline;
pub mod probes;
pub mod registry;
pub mod result;
pub mod rig;
pub mod sampler;
pub mod session;
