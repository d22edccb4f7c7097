//! Sets up the telemetry that explains the calls: the scheduler's programs, the CPU sampler and the counters.

pub mod counters;
pub mod sampler;

use perfx_results::error::Result;

use self::counters::OpenCounters;
use super::loader::BpfObject;
use crate::trace::backend::{Availability, CounterName};

pub const TIMING_ONLY: &str = "the calls were only timed, because of --timing-only";
pub const NO_TYPES: &str = "this kernel has no type information: it was built without DEBUG_INFO_BTF";

pub struct Telemetry {
    pub availability: Availability,
    _counters: OpenCounters,
}

impl Telemetry {
    /// Attaches the scheduler's programs, and opens the `wanted` counters. With `None` the calls are only
    /// timed, which needs the scheduler's programs too.
    pub fn start(kernel: &BpfObject, wanted: Option<&[CounterName]>) -> Result<Self> {
        let layout = kernel.layout;
        let require = |is_there: bool, why_not| if is_there { Ok(()) } else { Err(why_not) };
        let explanations = require(wanted.is_some(), TIMING_ONLY).and(require(layout.pthread != 0, NO_TYPES));
        let explains = explanations.is_ok();
        let mut counters = OpenCounters::default();
        let slots = counters.open_all(kernel, wanted.unwrap_or(&CounterName::defaults()), explanations)?;
        kernel.scope.change(|scope| {
            scope.explains = explains.into();
            scope.counters = counters.count();
        })?;
        kernel.follow_scheduler(explains)?;
        let socket_tracepoints = ["sock_recv_length", "sock_send_length"];
        let follows_sockets =
            explains && socket_tracepoints.iter().all(|name| kernel.follow(name, name).is_ok());
        let availability = Availability {
            explanations,
            file_bytes: explanations
                .and(require(layout.io != 0, "this kernel was built without TASK_IO_ACCOUNTING")),
            socket_bytes: explanations
                .and(require(follows_sockets, "traffic on sockets can be counted from Linux 6.3")),
            throttling: explanations
                .and(require(layout.throttle_count != 0, "this kernel has no CPU quotas")),
            resident_resolution: resident_resolution(layout.resident_stride),
            counters: slots,
        };
        tracing::debug!(?availability, "started the telemetry");
        Ok(Self { availability, _counters: counters })
    }
}

/// Returns by how many bytes the kernel's count of resident memory can lag. From Linux 6.2 each CPU holds
/// back a batch of pages. Before that, the counts were plain words, and each thread held back 64 faults.
fn resident_resolution(stride: u32) -> u64 {
    let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u64);
    let has_plain_words = stride == 8;
    let pages = if has_plain_words { 64 } else { cpus * (2 * cpus).max(32) };
    pages * rustix::param::page_size() as u64
}
