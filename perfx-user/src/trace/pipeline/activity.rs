//! What calls asked of a GPU's driver, and the figures that come of it.

use perfx_common::telemetry::Cause;
use perfx_common::telemetry::driver::{Act, DriverMark, flag};
use perfx_common::telemetry::marks::reading;

use super::ledger::Ledger;

/// Slower than any bus, and a long time to set a copy up.
const SLOWEST_BYTES_PER_NS: f64 = 0.5;
const LONGEST_SETUP_NS: u64 = 50_000;

#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    count: u64,
    bytes: u64,
    time_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Activity {
    acts: [Sums; Act::ALL.len()],
    /// The part of the waits and the copies that was CPU time.
    spin_ns: u64,
    pub blocked_ns: u64,
    pub lacks_a_size: bool,
}

impl Activity {
    pub fn add(&mut self, mark: &DriverMark) {
        let request = &mark.request;
        let Some(sums) = self.acts.get_mut(usize::from(request.act)) else { return };
        sums.time_ns += mark.wall_ns;
        if !request.has(flag::FAILED) {
            sums.count += u64::from(request.count);
            sums.bytes = sums.bytes.saturating_add(request.bytes);
            self.lacks_a_size |= request.has(flag::SIZE_UNKNOWN);
        }
        if request.is_copy() || request.act == Act::Wait as u16 {
            self.spin_ns += mark.wall_ns.saturating_sub(mark.blocked_ns + mark.runqueue_ns);
        }
        self.blocked_ns += mark.blocked_ns;
    }

    pub fn merge(&mut self, other: &Self) {
        for (sums, more) in self.acts.iter_mut().zip(&other.acts) {
            (sums.count, sums.time_ns) = (sums.count + more.count, sums.time_ns + more.time_ns);
            sums.bytes = sums.bytes.saturating_add(more.bytes);
        }
        self.spin_ns += other.spin_ns;
        self.blocked_ns += other.blocked_ns;
        self.lacks_a_size |= other.lacks_a_size;
    }

    fn sum(&self, acts: &[Act], of: fn(&Sums) -> u64) -> u64 {
        acts.iter().map(|&act| of(&self.acts[act as usize])).fold(0, u64::saturating_add)
    }

    pub fn count(&self, acts: &[Act]) -> u64 {
        self.sum(acts, |sums| sums.count)
    }

    pub fn bytes(&self, acts: &[Act]) -> u64 {
        self.sum(acts, |sums| sums.bytes)
    }

    pub fn time_ns(&self, acts: &[Act]) -> u64 {
        self.sum(acts, |sums| sums.time_ns)
    }
}

/// A driver call's time by cause, without its waits for a CPU. A copy waits for the kernels
/// before it, so what its size cannot account for is a wait: `loss.item()` is no transfer.
/// A wait that follows queued copies at once is their end, as in `tensor.to(device)`.
pub fn causes(mark: &DriverMark) -> impl Iterator<Item = (Cause, u64)> + Clone + use<> {
    let (request, time_ns) = (&mark.request, mark.wall_ns.saturating_sub(mark.runqueue_ns));
    let is_wait = request.act == Act::Wait as u16;
    let (cause, own_ns) = match () {
        () if request.is_launch() => (Cause::GpuLaunch, time_ns),
        () if is_wait && request.bytes == 0 => (Cause::GpuWait, time_ns),
        () if !is_wait && !request.is_copy() => (Cause::GpuAllocation, time_ns),
        () => {
            let longest_ns =
                LONGEST_SETUP_NS.saturating_add((request.bytes as f64 / SLOWEST_BYTES_PER_NS) as u64);
            (Cause::GpuCopy, time_ns.min(longest_ns))
        }
    };
    [(cause, own_ns), (Cause::GpuWait, time_ns - own_ns)].into_iter().filter(|(_, time_ns)| *time_ns > 0)
}

pub enum Figure {
    Count(Act),
    Bytes(Act),
    Time(&'static [Act]),
    Spin,
    /// Of all the process's threads.
    Process(usize),
}

/// Where no call has any, the first so many say why.
pub const ALWAYS_LISTED: usize = 2;
pub const FIGURES: [(&str, Figure); 28] = [
    ("gpu_kernel_launches", Figure::Count(Act::Launch)),
    ("gpu_sync_ns", Figure::Time(&[Act::Wait])),
    ("gpu_syncs", Figure::Count(Act::Wait)),
    ("gpu_spin_ns", Figure::Spin),
    ("gpu_graph_launches", Figure::Count(Act::GraphLaunch)),
    ("gpu_launch_ns", Figure::Time(&[Act::Launch, Act::GraphLaunch])),
    ("gpu_to_device_copies", Figure::Count(Act::ToDevice)),
    ("gpu_to_device_bytes", Figure::Bytes(Act::ToDevice)),
    ("gpu_to_device_ns", Figure::Time(&[Act::ToDevice])),
    ("gpu_to_host_copies", Figure::Count(Act::ToHost)),
    ("gpu_to_host_bytes", Figure::Bytes(Act::ToHost)),
    ("gpu_to_host_ns", Figure::Time(&[Act::ToHost])),
    ("gpu_on_device_copies", Figure::Count(Act::OnDevice)),
    ("gpu_on_device_bytes", Figure::Bytes(Act::OnDevice)),
    ("gpu_on_device_ns", Figure::Time(&[Act::OnDevice])),
    ("gpu_undirected_copies", Figure::Count(Act::OtherCopy)),
    ("gpu_undirected_bytes", Figure::Bytes(Act::OtherCopy)),
    ("gpu_undirected_ns", Figure::Time(&[Act::OtherCopy])),
    ("gpu_allocations", Figure::Count(Act::Allocate)),
    ("gpu_allocated_bytes", Figure::Bytes(Act::Allocate)),
    ("gpu_pinnings", Figure::Count(Act::Pin)),
    ("gpu_pinned_bytes", Figure::Bytes(Act::Pin)),
    ("gpu_frees", Figure::Count(Act::Free)),
    ("gpu_allocation_ns", Figure::Time(&[Act::Allocate, Act::Pin, Act::Free])),
    ("process_gpu_launches", Figure::Process(reading::GPU_LAUNCHES)),
    ("process_gpu_copies", Figure::Process(reading::GPU_COPIES)),
    ("process_gpu_copy_bytes", Figure::Process(reading::GPU_COPIED_BYTES)),
    ("process_gpu_sync_ns", Figure::Process(reading::GPU_WAIT)),
];

impl Figure {
    pub fn value(&self, ledger: &Ledger, wall_ns: u64) -> u64 {
        match (self, ledger.activity.as_deref()) {
            // A wait is booked when it ends, and another thread's may be older than the call.
            (Self::Process(reading::GPU_WAIT), _) => ledger.grown[reading::GPU_WAIT].min(wall_ns),
            (Self::Process(reading), _) => ledger.grown[*reading],
            (_, None) => 0,
            (Self::Count(act), Some(activity)) => activity.count(&[*act]),
            (Self::Bytes(act), Some(activity)) => activity.bytes(&[*act]),
            (Self::Time(acts), Some(activity)) => activity.time_ns(acts),
            (Self::Spin, Some(activity)) => activity.spin_ns,
        }
    }
}
