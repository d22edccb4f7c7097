//! Reads another process from outside: its entry in `/proc`, its memory, its cgroup and its use of the
//! machine.

mod cgroup;
mod cpu_load;
mod handle;
mod mapping;
mod memory;
mod pid;
mod quota;
mod schedstat;
mod sockets;
mod usage;

pub use self::cgroup::Cgroup;
pub use self::cpu_load::CpuLoad;
pub use self::handle::Process;
pub use self::mapping::Mapping;
pub use self::memory::Memory;
pub use self::pid::Pid;
pub use self::schedstat::Schedstat;
pub use self::sockets::{TcpPeer, tcp_peer};
pub use self::usage::ResourceUsage;
