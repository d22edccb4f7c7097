//! Sets up what explains the calls: the scheduler's programs, the CPU sampler and the counters.

pub mod counters;
pub mod jitter;
pub mod sampler;

use perfx_results::error::Result;

use self::counters::{Counter, Counters};
use super::loader::Kernel;

pub const TIMING_ONLY: &str = "the calls were only timed, because of --timing-only";
pub const NO_TYPES: &str = "this kernel has no type information: it was built without DEBUG_INFO_BTF";

/// What can be measured here. Each `Err` is the reason why not.
#[derive(Clone, Debug)]
pub struct Reach {
    pub explanations: std::result::Result<(), &'static str>,
    pub file_bytes: std::result::Result<(), &'static str>,
    pub socket_bytes: std::result::Result<(), &'static str>,
    pub throttling: std::result::Result<(), &'static str>,
    /// By how many bytes the kernel's running count of resident memory can be off.
    pub resident_resolution: u64,
    /// Each one's place in the marks.
    pub counters: Vec<(Counter, std::result::Result<usize, &'static str>)>,
}

pub struct Telemetry {
    pub reach: Reach,
    _counters: Counters,
}

impl Telemetry {
    /// `wanted` is `None` if the calls are only to be timed. Either way the scheduler is followed.
    pub fn start(kernel: &Kernel, wanted: Option<&[Counter]>) -> Result<Self> {
        let layout = kernel.layout;
        let provided = |is_there: bool, why_not| if is_there { Ok(()) } else { Err(why_not) };
        let explanations =
            provided(wanted.is_some(), TIMING_ONLY).and(provided(layout.pthread != 0, NO_TYPES));
        let explains = explanations.is_ok();
        let (counters, places) =
            Counters::open(kernel, wanted.unwrap_or(&Counter::defaults()), explanations)?;
        kernel
            .scope
            .change(|scope| (scope.explains, scope.counters) = (explains.into(), counters.count()))?;
        kernel.follow_scheduler(explains)?;
        let follows_sockets = explains
            && ["sock_recv_length", "sock_send_length"]
                .into_iter()
                .all(|name| kernel.follow(name, name).is_ok());
        let reach = Reach {
            explanations,
            file_bytes: explanations
                .and(provided(layout.io != 0, "this kernel was built without TASK_IO_ACCOUNTING")),
            socket_bytes: explanations
                .and(provided(follows_sockets, "bytes on sockets can be counted from Linux 6.3")),
            throttling: explanations
                .and(provided(layout.throttle_count != 0, "this kernel has no CPU quotas")),
            resident_resolution: resident_resolution(layout.resident_stride),
            counters: places,
        };
        Ok(Self { reach, _counters: counters })
    }
}

/// From Linux 6.2 each CPU holds back a batch of pages. Before, each thread held back 64 faults.
fn resident_resolution(stride: u32) -> u64 {
    let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u64);
    let pages = if stride == 8 { 64 } else { cpus * (2 * cpus).max(32) };
    pages * rustix::param::page_size() as u64
}
