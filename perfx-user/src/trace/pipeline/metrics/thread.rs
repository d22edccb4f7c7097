//! The per-call metrics of the calling thread: its waits, page faults, I/O and garbage collections.

use perfx_common::calls::{CallEvent, flag};
use perfx_common::telemetry::Cause::{
    self, CompileWait, Disk, Gil, Lock, Network, Other, OtherIo, Sleep, Throttled, Workers,
};
use perfx_common::telemetry::marks::resource;

use crate::trace::backend::Availability;
use crate::trace::pipeline::correlate::CallTelemetry;

/// How a metric is computed, and what it needs of the kernel.
pub enum ThreadMetric {
    /// The time in waits with these causes.
    Waits(&'static [Cause]),
    /// The blocked time that is not a wait for the GIL, a lock, I/O or a sleep.
    OtherWaits,
    /// The time for which a CPU quota held the thread back.
    Throttling,
    /// The sum of the use of these resources.
    Resources(&'static [usize]),
    /// A resource that needs the kernel's I/O accounting.
    FileBytes(usize),
    /// A resource that needs the kernel's socket tracepoints.
    SocketBytes(usize),
    /// The number of garbage collections of one generation.
    Collections(usize),
}

/// The JSON key of each metric and how it is computed, in the order in which a result lists them.
pub const THREAD_METRICS: [(&str, ThreadMetric); 21] = [
    ("gil_wait_ns", ThreadMetric::Waits(&[Gil])),
    ("lock_wait_ns", ThreadMetric::Waits(&[Lock])),
    ("io_wait_ns", ThreadMetric::Waits(&[Network, Disk, OtherIo])),
    ("sleep_ns", ThreadMetric::Waits(&[Sleep])),
    ("other_wait_ns", ThreadMetric::OtherWaits),
    ("network_wait_ns", ThreadMetric::Waits(&[Network])),
    ("disk_wait_ns", ThreadMetric::Waits(&[Disk])),
    ("worker_wait_ns", ThreadMetric::Waits(&[Workers])),
    ("throttled_ns", ThreadMetric::Throttling),
    ("other_threads_cpu_ns", ThreadMetric::Resources(&[resource::OTHERS_CPU])),
    ("page_faults", ThreadMetric::Resources(&[resource::MINOR_FAULTS, resource::MAJOR_FAULTS])),
    ("major_page_faults", ThreadMetric::Resources(&[resource::MAJOR_FAULTS])),
    ("read_bytes", ThreadMetric::FileBytes(resource::READ)),
    ("written_bytes", ThreadMetric::FileBytes(resource::WRITTEN)),
    ("storage_read_bytes", ThreadMetric::FileBytes(resource::STORAGE_READ)),
    ("storage_written_bytes", ThreadMetric::FileBytes(resource::STORAGE_WRITTEN)),
    ("socket_received_bytes", ThreadMetric::SocketBytes(resource::RECEIVED)),
    ("socket_sent_bytes", ThreadMetric::SocketBytes(resource::SENT)),
    ("gc_gen0_collections", ThreadMetric::Collections(0)),
    ("gc_gen1_collections", ThreadMetric::Collections(1)),
    ("gc_gen2_collections", ThreadMetric::Collections(2)),
];

impl ThreadMetric {
    pub fn value(&self, telemetry: &CallTelemetry) -> u64 {
        match *self {
            Self::Waits(causes) => telemetry.times.time_ns(causes),
            Self::OtherWaits => {
                telemetry.times.time_ns(&[Workers, Other, CompileWait]) + telemetry.blocked_in_driver_ns()
            }
            Self::Throttling => telemetry.times.time_ns(&[Throttled]),
            Self::Resources(indices) => indices.iter().map(|&index| telemetry.resources[index]).sum(),
            Self::FileBytes(index) | Self::SocketBytes(index) => telemetry.resources[index],
            Self::Collections(generation) => telemetry.resources[resource::COLLECTIONS + generation],
        }
    }

    /// Returns the reason if this trace cannot measure the metric at all.
    pub fn availability(&self, available: &Availability) -> Result<(), &'static str> {
        match self {
            Self::Throttling => available.throttling,
            Self::FileBytes(_) => available.file_bytes,
            Self::SocketBytes(_) => available.socket_bytes,
            _ => available.explanations,
        }
    }

    /// Returns whether the metric is read at a trap.
    pub fn needs_trap(&self) -> bool {
        !matches!(self, Self::Waits(_) | Self::OtherWaits | Self::Throttling)
    }

    /// Returns whether the metric was measured for this call.
    pub fn is_known_for(&self, call: &CallEvent) -> bool {
        let lacks_trap = self.needs_trap() && call.has(flag::NO_RESOURCES);
        !lacks_trap && (!matches!(self, Self::Collections(_)) || call.has(flag::SEES_COLLECTIONS))
    }
}
