//! The per-call metrics that come from probing a GPU's driver.

use perfx_common::telemetry::driver::DriverOperation;
use perfx_common::telemetry::marks::resource;

use crate::trace::pipeline::correlate::CallTelemetry;

/// How a GPU metric is computed.
pub enum GpuMetric {
    /// The number of requests of one kind.
    Count(DriverOperation),
    /// The bytes in the requests of one kind.
    Bytes(DriverOperation),
    /// The time in the requests of these kinds.
    Time(&'static [DriverOperation]),
    /// The CPU time that the driver used inside waits and copies.
    Spin,
    /// The use of a resource by all threads of the process.
    Process(usize),
}

/// If no call of a function has GPU metrics, the result lists only the first few of [`GPU_METRICS`], each
/// with the reason why it is unavailable. This is their number.
pub const GPU_METRICS_ALWAYS_LISTED: usize = 2;

/// The JSON key of each metric and how it is computed, in the order in which a result lists them.
pub const GPU_METRICS: [(&str, GpuMetric); 28] = [
    ("gpu_kernel_launches", GpuMetric::Count(DriverOperation::Launch)),
    ("gpu_sync_ns", GpuMetric::Time(&[DriverOperation::Wait])),
    ("gpu_syncs", GpuMetric::Count(DriverOperation::Wait)),
    ("gpu_spin_ns", GpuMetric::Spin),
    ("gpu_graph_launches", GpuMetric::Count(DriverOperation::GraphLaunch)),
    ("gpu_launch_ns", GpuMetric::Time(&[DriverOperation::Launch, DriverOperation::GraphLaunch])),
    ("gpu_to_device_copies", GpuMetric::Count(DriverOperation::ToDevice)),
    ("gpu_to_device_bytes", GpuMetric::Bytes(DriverOperation::ToDevice)),
    ("gpu_to_device_ns", GpuMetric::Time(&[DriverOperation::ToDevice])),
    ("gpu_to_host_copies", GpuMetric::Count(DriverOperation::ToHost)),
    ("gpu_to_host_bytes", GpuMetric::Bytes(DriverOperation::ToHost)),
    ("gpu_to_host_ns", GpuMetric::Time(&[DriverOperation::ToHost])),
    ("gpu_on_device_copies", GpuMetric::Count(DriverOperation::OnDevice)),
    ("gpu_on_device_bytes", GpuMetric::Bytes(DriverOperation::OnDevice)),
    ("gpu_on_device_ns", GpuMetric::Time(&[DriverOperation::OnDevice])),
    ("gpu_undirected_copies", GpuMetric::Count(DriverOperation::OtherCopy)),
    ("gpu_undirected_bytes", GpuMetric::Bytes(DriverOperation::OtherCopy)),
    ("gpu_undirected_ns", GpuMetric::Time(&[DriverOperation::OtherCopy])),
    ("gpu_allocations", GpuMetric::Count(DriverOperation::Allocate)),
    ("gpu_allocated_bytes", GpuMetric::Bytes(DriverOperation::Allocate)),
    ("gpu_pinnings", GpuMetric::Count(DriverOperation::Pin)),
    ("gpu_pinned_bytes", GpuMetric::Bytes(DriverOperation::Pin)),
    ("gpu_frees", GpuMetric::Count(DriverOperation::Free)),
    (
        "gpu_allocation_ns",
        GpuMetric::Time(&[DriverOperation::Allocate, DriverOperation::Pin, DriverOperation::Free]),
    ),
    ("process_gpu_launches", GpuMetric::Process(resource::GPU_LAUNCHES)),
    ("process_gpu_copies", GpuMetric::Process(resource::GPU_COPIES)),
    ("process_gpu_copy_bytes", GpuMetric::Process(resource::GPU_COPIED_BYTES)),
    ("process_gpu_sync_ns", GpuMetric::Process(resource::GPU_WAIT)),
];

impl GpuMetric {
    /// Returns the value for a call that took `wall_ns`.
    pub fn value(&self, telemetry: &CallTelemetry, wall_ns: u64) -> u64 {
        match (self, telemetry.gpu.as_deref()) {
            // A wait is counted when it ends, and another thread's wait may have begun before the call, so
            // the time is capped at the call's wall time.
            (Self::Process(resource::GPU_WAIT), _) => telemetry.resources[resource::GPU_WAIT].min(wall_ns),
            (Self::Process(index), _) => telemetry.resources[*index],
            (_, None) => 0,
            (Self::Count(kind), Some(gpu)) => gpu.count(&[*kind]),
            (Self::Bytes(kind), Some(gpu)) => gpu.bytes(&[*kind]),
            (Self::Time(kinds), Some(gpu)) => gpu.time_ns(kinds),
            (Self::Spin, Some(gpu)) => gpu.spin_ns,
        }
    }
}
