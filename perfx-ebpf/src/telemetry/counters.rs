//! Charges a thread with what its CPU's performance counters count while it runs there.
//!
//! The counters belong to the CPUs, and not to the threads. So they are read when a thread arrives on a
//! CPU, at each of its hits, and when it leaves.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, PerfEventArray};
use perfx_common::calls::TracedThread;
use perfx_common::telemetry::marks::{CounterValue, CountersMark, MAX_COUNTERS, record};

use super::marks;
use crate::bpf::{self, entry};
use crate::state::config;

macro_rules! counters {
    ($($index:literal $name:ident)*) => {
        // Each counter needs its own map, because a map of this kind has one entry for each CPU.
        $(#[map] static $name: PerfEventArray<()> = PerfEventArray::new(0);)*

        /// Reads the first `counters` counters. One that cannot be read stays at zero, and so counts as
        /// never running.
        #[inline(always)]
        fn read(counters: u32, counts: &mut [CounterValue; MAX_COUNTERS]) {
            $(if $index < counters { bpf::read_counter(&$name, &mut counts[$index]); })*
        }
    };
}
counters!(0 COUNTER_0 1 COUNTER_1 2 COUNTER_2 3 COUNTER_3 4 COUNTER_4 5 COUNTER_5);

#[map]
static BASELINE: PerCpuArray<Baseline> = PerCpuArray::with_max_entries(1, 0);

/// The latest reading of one CPU's counters.
#[repr(C)]
struct Baseline {
    /// The [`owner`] value of the thread that has run on this CPU ever since `counts` was read, or zero.
    owner: u64,
    counts: [CounterValue; MAX_COUNTERS],
    /// A buffer for the next reading.
    now: [CounterValue; MAX_COUNTERS],
}

/// Returns the number of counters and this CPU's baseline, or `None` if no counters are in use.
#[inline(always)]
fn baseline() -> Option<(u32, &'static mut Baseline)> {
    let counters = config::get().map(|config| config.counters).filter(|&counters| counters != 0)?;
    Some((counters, entry(BASELINE.get_ptr_mut(0))?))
}

/// Returns a value that identifies the thread's current stay on a CPU.
#[inline(always)]
fn owner(thread: &TracedThread) -> u64 {
    thread.process << 48 ^ u64::from(thread.clock.thread()) << 24 ^ thread.telemetry.cpu.key()
}

/// Reads this CPU's counters for the running thread. If the thread `was_in_call`, sends a mark with their
/// growth since the previous reading.
#[inline(always)]
pub fn update(thread: &mut TracedThread, was_in_call: bool, now_ns: u64) {
    let Some((counters, baseline)) = baseline() else { return };
    let before = owner(thread);
    read(counters, &mut baseline.now);
    if was_in_call {
        marks::send(thread, now_ns, |thread, mark: &mut CountersMark| {
            mark.header = marks::usage_header(thread, record::COUNTERS, now_ns);
            for ((growth, now), then) in mark.growth.iter_mut().zip(&baseline.now).zip(&baseline.counts) {
                growth.value = now.value.wrapping_sub(then.value);
                growth.enabled_ns = now.enabled_ns.wrapping_sub(then.enabled_ns);
                growth.running_ns = now.running_ns.wrapping_sub(then.running_ns);
            }
            // The owner is checked before and after, because a uprobe's program can be preempted half-way
            // through.
            mark.is_invalid = baseline.owner ^ before | bpf::reread(&baseline.owner) ^ owner(thread);
        });
    }
    baseline.counts = baseline.now;
    baseline.owner = before;
}
