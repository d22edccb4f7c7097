//! The per-call metrics that come from probing a GPU's driver.

use perfx_common::telemetry::driver::Act;
use perfx_common::telemetry::marks::reading;

use crate::trace::pipeline::correlate::CallTelemetry;

/// How a GPU metric is computed.
pub enum GpuMetric {
    /// The number of requests of one kind.
    Count(Act),
    /// The bytes in the requests of one kind.
    Bytes(Act),
    /// The time in the requests of these kinds.
    Time(&'static [Act]),
    /// The CPU time that the driver used inside waits and copies.
    Spin,
    /// The growth of a reading that covers all threads of the process.
    Process(usize),
}

/// If no call of a function has GPU metrics, the result lists only this many, to say why.
pub const GPU_METRICS_ALWAYS_LISTED: usize = 2;

/// The JSON key of each metric and how it is computed, in the order in which a result lists them.
pub const GPU_METRICS: [(&str, GpuMetric); 28] = [
    ("gpu_kernel_launches", GpuMetric::Count(Act::Launch)),
    ("gpu_sync_ns", GpuMetric::Time(&[Act::Wait])),
    ("gpu_syncs", GpuMetric::Count(Act::Wait)),
    ("gpu_spin_ns", GpuMetric::Spin),
    ("gpu_graph_launches", GpuMetric::Count(Act::GraphLaunch)),
    ("gpu_launch_ns", GpuMetric::Time(&[Act::Launch, Act::GraphLaunch])),
    ("gpu_to_device_copies", GpuMetric::Count(Act::ToDevice)),
    ("gpu_to_device_bytes", GpuMetric::Bytes(Act::ToDevice)),
    ("gpu_to_device_ns", GpuMetric::Time(&[Act::ToDevice])),
    ("gpu_to_host_copies", GpuMetric::Count(Act::ToHost)),
    ("gpu_to_host_bytes", GpuMetric::Bytes(Act::ToHost)),
    ("gpu_to_host_ns", GpuMetric::Time(&[Act::ToHost])),
    ("gpu_on_device_copies", GpuMetric::Count(Act::OnDevice)),
    ("gpu_on_device_bytes", GpuMetric::Bytes(Act::OnDevice)),
    ("gpu_on_device_ns", GpuMetric::Time(&[Act::OnDevice])),
    ("gpu_undirected_copies", GpuMetric::Count(Act::OtherCopy)),
    ("gpu_undirected_bytes", GpuMetric::Bytes(Act::OtherCopy)),
    ("gpu_undirected_ns", GpuMetric::Time(&[Act::OtherCopy])),
    ("gpu_allocations", GpuMetric::Count(Act::Allocate)),
    ("gpu_allocated_bytes", GpuMetric::Bytes(Act::Allocate)),
    ("gpu_pinnings", GpuMetric::Count(Act::Pin)),
    ("gpu_pinned_bytes", GpuMetric::Bytes(Act::Pin)),
    ("gpu_frees", GpuMetric::Count(Act::Free)),
    ("gpu_allocation_ns", GpuMetric::Time(&[Act::Allocate, Act::Pin, Act::Free])),
    ("process_gpu_launches", GpuMetric::Process(reading::GPU_LAUNCHES)),
    ("process_gpu_copies", GpuMetric::Process(reading::GPU_COPIES)),
    ("process_gpu_copy_bytes", GpuMetric::Process(reading::GPU_COPIED_BYTES)),
    ("process_gpu_sync_ns", GpuMetric::Process(reading::GPU_WAIT)),
];

impl GpuMetric {
    /// Returns the value for a call that took `wall_ns`.
    pub fn value(&self, telemetry: &CallTelemetry, wall_ns: u64) -> u64 {
        match (self, telemetry.gpu.as_deref()) {
            // A wait is counted when it ends, and another thread's wait may have begun before the call.
            (Self::Process(reading::GPU_WAIT), _) => telemetry.readings[reading::GPU_WAIT].min(wall_ns),
            (Self::Process(index), _) => telemetry.readings[*index],
            (_, None) => 0,
            (Self::Count(kind), Some(gpu)) => gpu.count(&[*kind]),
            (Self::Bytes(kind), Some(gpu)) => gpu.bytes(&[*kind]),
            (Self::Time(kinds), Some(gpu)) => gpu.time_ns(kinds),
            (Self::Spin, Some(gpu)) => gpu.spin_ns,
        }
    }
}
