//! The kernel's side of the accounting core: its tables, and the frame around every hit.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use perfx_common::calls::tree::{MAX_PATHS, Path};
use perfx_common::calls::{Account, Call, CallEvent, Parked, Tables, Thread};
use perfx_common::process::{LOSS_CAUSES, Loss, Trap};

use crate::kernel::{self, entry};
use crate::{processes, scheduler, telemetry};

/// By process and token. Nothing is evicted: the oldest call is the one that matters most.
#[map]
static IN_FLIGHT: HashMap<[u64; 2], Call> = HashMap::with_max_entries(32_768, 0);
/// By process and greenlet.
#[map]
static PARKED: HashMap<[u64; 2], Parked> = HashMap::with_max_entries(16_384, 0);
#[map]
static PATHS: HashMap<u64, Path> = HashMap::with_max_entries(MAX_PATHS, 0);
#[map]
static LOST: Array<[u64; LOSS_CAUSES]> = Array::with_max_entries(1, 0);
/// Holds 35,000 calls, several polls' worth at the highest rate that traps allow.
pub const RING_BYTES: u32 = 4 << 20;
/// The marks go this way too, which keeps each thread's records in order.
#[map]
pub static CALLS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

#[inline(always)]
pub fn lose(cause: Loss) {
    count_losses(cause, 1);
}

#[inline(always)]
pub fn count_losses(cause: Loss, change: i64) {
    if let Some(lost) = entry(LOST.get_ptr_mut(0)) {
        kernel::add(&mut lost[cause as usize], change.cast_unsigned());
    }
}

pub type Books = Account<'static, KernelTables>;

/// Counts a hit, and lets `judge` see it if its process is traced and its gate is open. If
/// that gives `None`, the hit may have been an end, so no call in flight can be trusted.
#[inline(always)]
pub fn on_hit(trap: Trap, judge: impl FnOnce(&mut Books, u32) -> Option<()>) -> u32 {
    on_told_hit(trap, u64::MAX, || (), judge)
}

/// The same for the helper, which tells the number of `collections`. `stranger` runs if the thread
/// cannot be told from others.
#[inline(always)]
pub fn on_told_hit(
    trap: Trap,
    collections: u64,
    stranger: impl FnOnce(),
    judge: impl FnOnce(&mut Books, u32) -> Option<()>,
) -> u32 {
    let now_ns = kernel::now_ns();
    let Some(thread) = processes::this_thread() else {
        stranger();
        return 0;
    };
    let process = thread.process;
    let Some(usage) = processes::usage(process) else { return 0 };
    if let Some(window) = processes::open_window(process) {
        telemetry::hits::set_in_hit(thread, true);
        scheduler::catch_up(thread, now_ns);
        if telemetry::is_on() {
            telemetry::hits::observe(thread, usage, now_ns, collections);
        }
        let mut books = Account::new(KernelTables { process }, thread, now_ns, usage.generation(window));
        if judge(&mut books, window).is_none() {
            kernel::add(&mut usage.breaks, 1);
            lose(Loss::UnexpectedState);
        }
        telemetry::hits::set_in_hit(books.thread, false);
    }
    let hits = &mut usage.hits[trap as usize];
    kernel::add(hits, 1);
    // Reading the clock is a good part of a hit's cost, so only one in sixteen is timed.
    if hits.is_multiple_of(16) {
        kernel::add(&mut usage.program_ns, 16 * (kernel::now_ns() - now_ns));
    }
    0
}

pub struct KernelTables {
    pub process: u64,
}

impl Tables for KernelTables {
    #[inline(always)]
    fn with_call<R>(&self, token: u64, change: impl FnOnce(&mut Call) -> R) -> Option<R> {
        entry(IN_FLIGHT.get_ptr_mut([self.process, token])).map(change)
    }

    #[inline(always)]
    fn insert(&self, token: u64, call: &Call) -> bool {
        IN_FLIGHT.insert([self.process, token], call, 0).is_ok()
    }

    #[inline(always)]
    fn remove(&self, token: u64) {
        let _ = IN_FLIGHT.remove([self.process, token]);
    }

    #[inline(always)]
    fn path(&self, id: u64) -> Option<Path> {
        entry(PATHS.get_ptr_mut(id)).map(|path| *path)
    }

    #[inline(always)]
    fn add_path(&self, id: u64, path: &Path) -> bool {
        PATHS.insert(id, path, 0).is_ok()
    }

    #[inline(always)]
    fn park(&self, greenlet: u64, parked: &Parked) -> bool {
        PARKED.insert([self.process, greenlet], parked, 0).is_ok()
    }

    #[inline(always)]
    fn unpark(&self, greenlet: u64, restore: impl FnOnce(&Parked)) {
        if let Some(parked) = entry(PARKED.get_ptr_mut([self.process, greenlet])) {
            restore(parked);
            let _ = PARKED.remove([self.process, greenlet]);
        }
    }

    #[inline(always)]
    fn report(&self, fill: impl FnOnce(&mut CallEvent)) {
        let Some(mut slot) = CALLS.reserve::<CallEvent>(0) else { return lose(Loss::RingBufferFull) };
        fill(slot.write(CallEvent::default()));
        // The agent polls: waking it would cost the target an interrupt per call.
        slot.submit(BPF_RB_NO_WAKEUP.into());
    }

    #[inline(always)]
    fn report_step(&self, thread: &mut Thread, token: u64, call: &Call, until_ns: u64, awaiting: bool) {
        if telemetry::is_on() {
            telemetry::hits::end_step(thread, token, call, until_ns, awaiting);
        }
    }

    #[inline(always)]
    fn lose(&self, cause: Loss) {
        lose(cause);
    }
}
