//! Reads another process from outside: its entry in `/proc`, its memory, its cgroup and its use of the machine.

mod cgroup;
mod cpu_load;
mod handle;
mod mapping;
mod memory;
mod pid;
mod quota;
pub mod usage; // TEMPORARY: to be private

#[allow(unused_imports)] // TEMPORARY
pub use self::cgroup::Cgroup;
#[allow(unused_imports)] // TEMPORARY
pub use self::cgroup::Cgroup as Group; // TEMPORARY
#[allow(unused_imports)] // TEMPORARY
pub use self::cpu_load::CpuLoad;
pub use self::handle::Process;
pub use self::mapping::Mapping;
pub use self::memory::Memory;
pub use self::pid::Pid;
#[allow(unused_imports)] // TEMPORARY
pub use self::usage::ProcessUsage;
