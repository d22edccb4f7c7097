//! The maps in which call accounting keeps its state.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use perfx_common::calls::tree::{MAX_PATHS, PathNode, PathTable};
use perfx_common::calls::{CallEvent, CallTables, InFlightCall, TracedThread};
use perfx_common::process::Loss;

use crate::bpf::entry;
use crate::state::ring::RECORDS;
use crate::state::{config, losses};
use crate::telemetry::steps;

/// The calls in flight, by process and token. Nothing is evicted, because the oldest call is the one that
/// matters most.
#[map]
static IN_FLIGHT: HashMap<[u64; 2], InFlightCall> = HashMap::with_max_entries(32_768, 0);
/// The nodes of the call tree, by id.
#[map]
static PATHS: HashMap<u64, PathNode> = HashMap::with_max_entries(MAX_PATHS, 0);

/// The part of the maps that belongs to one process.
///
/// If user space replays the events, it reports each call and counts each loss, so these tables do neither.
pub struct KernelTables {
    pub process: u64,
}

impl PathTable for KernelTables {
    #[inline(always)]
    fn path(&self, id: u64) -> Option<PathNode> {
        entry(PATHS.get_ptr_mut(id)).map(|path| *path)
    }

    #[inline(always)]
    fn add_path(&self, id: u64, path: &PathNode) -> bool {
        PATHS.insert(id, path, 0).is_ok()
    }
}

impl CallTables for KernelTables {
    #[inline(always)]
    fn with_call<R>(&self, token: u64, change: impl FnOnce(&mut InFlightCall) -> R) -> Option<R> {
        entry(IN_FLIGHT.get_ptr_mut([self.process, token])).map(change)
    }

    #[inline(always)]
    fn insert(&self, token: u64, call: &InFlightCall) -> bool {
        IN_FLIGHT.insert([self.process, token], call, 0).is_ok()
    }

    #[inline(always)]
    fn remove(&self, token: u64) {
        let _ = IN_FLIGHT.remove([self.process, token]);
    }

    #[inline(always)]
    fn report(&self, fill: impl FnOnce(&mut CallEvent)) {
        if config::replays() {
            return;
        }
        let Some(mut slot) = RECORDS.reserve::<CallEvent>(0) else {
            return losses::count(Loss::RingBufferFull);
        };
        fill(slot.write(CallEvent::default()));
        slot.submit(BPF_RB_NO_WAKEUP.into());
    }

    #[inline(always)]
    fn report_step(
        &self,
        thread: &mut TracedThread,
        token: u64,
        call: &InFlightCall,
        until_ns: u64,
        awaiting: bool,
    ) {
        if config::is_telemetry_on() {
            steps::mark_end(thread, token, call, until_ns, awaiting);
        }
    }

    #[inline(always)]
    fn count_loss(&self, cause: Loss) {
        if !config::replays() {
            losses::count(cause);
        }
    }
}
