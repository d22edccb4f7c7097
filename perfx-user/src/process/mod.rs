//! Reads another process from outside: its entry in `/proc`, its memory, its cgroup and its use of the machine.

pub mod cgroup;
pub mod memory;
pub mod proc;
pub mod usage;

pub use cgroup::Group;
pub use memory::Memory;
pub use proc::{Mapping, Pid, Process};
