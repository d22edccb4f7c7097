//! Charges a thread with what its CPU's counters count while it runs there.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, PerfEventArray};
use perfx_common::calls::Thread;
use perfx_common::telemetry::marks::{Count, CountsMark, MAX_COUNTERS, record};

use super::{head, mark};
use crate::kernel::{self, entry};
use crate::processes::SCOPE;

macro_rules! counters {
    ($($index:literal $name:ident)*) => {
        // A map of this kind has one entry for each CPU.
        $(#[map] static $name: PerfEventArray<()> = PerfEventArray::new(0);)*

        /// A counter that cannot be read stays at zero, and so counts as never running.
        #[inline(always)]
        fn read(counters: u32, counts: &mut [Count; MAX_COUNTERS]) {
            $(if $index < counters { kernel::read_counter(&$name, &mut counts[$index]); })*
        }
    };
}
counters!(0 COUNTER_0 1 COUNTER_1 2 COUNTER_2 3 COUNTER_3 4 COUNTER_4 5 COUNTER_5);

#[map]
static BASELINE: PerCpuArray<Baseline> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Baseline {
    /// The thread that has run here ever since the counts were read; zero if none.
    owner: u64,
    counts: [Count; MAX_COUNTERS],
    now: [Count; MAX_COUNTERS],
}

#[inline(always)]
fn baseline() -> Option<(u32, &'static mut Baseline)> {
    let counters = SCOPE.get(0).map(|scope| scope.counters).filter(|&counters| counters != 0)?;
    Some((counters, entry(BASELINE.get_ptr_mut(0))?))
}

/// Changes whenever the thread leaves a CPU.
#[inline(always)]
fn owner(thread: &Thread) -> u64 {
    thread.process << 48 ^ u64::from(thread.clock.thread()) << 24 ^ thread.notes.cpu.key()
}

/// Starts counting afresh for the thread. If it `was_in_call`, marks what was counted before.
#[inline(always)]
pub fn take(thread: &mut Thread, was_in_call: bool, now_ns: u64) {
    let Some((counters, baseline)) = baseline() else { return };
    let before = owner(thread);
    read(counters, &mut baseline.now);
    if was_in_call {
        mark(thread, now_ns, |thread, mark: &mut CountsMark| {
            mark.head = head(thread, record::COUNTS);
            for ((grown, now), then) in mark.grown.iter_mut().zip(&baseline.now).zip(&baseline.counts) {
                grown.value = now.value.wrapping_sub(then.value);
                grown.enabled_ns = now.enabled_ns.wrapping_sub(then.enabled_ns);
                grown.running_ns = now.running_ns.wrapping_sub(then.running_ns);
            }
            // A uprobe's program can be preempted half-way.
            mark.is_void = baseline.owner ^ before | kernel::reread(&baseline.owner) ^ owner(thread);
        });
    }
    (baseline.counts, baseline.owner) = (baseline.now, before);
}
