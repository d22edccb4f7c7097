//! Totals the requests that calls made to a GPU's driver, and attributes their time to causes.

use perfx_common::telemetry::Cause;
use perfx_common::telemetry::driver::{DriverMark, DriverOperation, flag};

/// A transfer rate that is below that of any bus.
const SLOWEST_COPY_BYTES_PER_NS: f64 = 0.5;
/// A generous time for the driver to set up a copy.
const LONGEST_COPY_SETUP_NS: u64 = 50_000;

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    count: u64,
    bytes: u64,
    time_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct GpuActivity {
    /// The totals of each kind of request.
    requests: [Totals; DriverOperation::ALL.len()],
    /// The CPU time that the driver used inside waits and copies.
    pub spin_ns: u64,
    /// The time for which the thread was blocked inside the driver.
    pub blocked_ns: u64,
    /// Whether the size of some request could not be read, so that the byte counts are too low.
    pub has_unknown_size: bool,
}

impl GpuActivity {
    pub fn add(&mut self, mark: &DriverMark) {
        let request = &mark.request;
        let Some(totals) = self.requests.get_mut(usize::from(request.operation)) else { return };
        totals.time_ns += mark.wall_ns;
        if !request.has(flag::FAILED) {
            totals.count += u64::from(request.count);
            totals.bytes = totals.bytes.saturating_add(request.bytes);
            self.has_unknown_size |= request.has(flag::SIZE_UNKNOWN);
        }
        if request.is_copy() || request.operation == DriverOperation::Wait as u16 {
            self.spin_ns += mark.wall_ns.saturating_sub(mark.blocked_ns + mark.runqueue_ns);
        }
        self.blocked_ns += mark.blocked_ns;
    }

    pub fn merge(&mut self, other: &Self) {
        for (totals, more) in self.requests.iter_mut().zip(&other.requests) {
            totals.count += more.count;
            totals.time_ns += more.time_ns;
            totals.bytes = totals.bytes.saturating_add(more.bytes);
        }
        self.spin_ns += other.spin_ns;
        self.blocked_ns += other.blocked_ns;
        self.has_unknown_size |= other.has_unknown_size;
    }

    fn sum(&self, kinds: &[DriverOperation], field: fn(&Totals) -> u64) -> u64 {
        kinds.iter().map(|&kind| field(&self.requests[kind as usize])).fold(0, u64::saturating_add)
    }

    pub fn count(&self, kinds: &[DriverOperation]) -> u64 {
        self.sum(kinds, |totals| totals.count)
    }

    pub fn bytes(&self, kinds: &[DriverOperation]) -> u64 {
        self.sum(kinds, |totals| totals.bytes)
    }

    pub fn time_ns(&self, kinds: &[DriverOperation]) -> u64 {
        self.sum(kinds, |totals| totals.time_ns)
    }
}

/// Splits the time of a driver call by cause, and leaves out its waits for a CPU.
///
/// A copy first waits for the kernels that were launched before it. Time that the copy's size cannot
/// account for is therefore a wait, so that `loss.item()` does not count as a transfer. In turn, a wait
/// that directly follows queued copies, as in `tensor.to(device)`, counts as the end of those copies.
pub fn time_by_cause(mark: &DriverMark) -> impl Iterator<Item = (Cause, u64)> + Clone + use<> {
    let request = &mark.request;
    let time_ns = mark.wall_ns.saturating_sub(mark.runqueue_ns);
    let is_wait = request.operation == DriverOperation::Wait as u16;
    let (cause, cause_ns) = if request.is_launch() {
        (Cause::GpuLaunch, time_ns)
    } else if is_wait && request.bytes == 0 {
        (Cause::GpuWait, time_ns)
    } else if is_wait || request.is_copy() {
        let transfer_ns = (request.bytes as f64 / SLOWEST_COPY_BYTES_PER_NS) as u64;
        (Cause::GpuCopy, time_ns.min(LONGEST_COPY_SETUP_NS.saturating_add(transfer_ns)))
    } else {
        (Cause::GpuAllocation, time_ns)
    };
    [(cause, cause_ns), (Cause::GpuWait, time_ns - cause_ns)].into_iter().filter(|(_, time_ns)| *time_ns > 0)
}
