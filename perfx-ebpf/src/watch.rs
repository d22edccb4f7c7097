//! The watch engine's programs: one for each way that CPython keeps its frames.

use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray};
use aya_ebpf::programs::PerfEventContext;
use perfx_common::clock::{Outcome, Stamp};
use perfx_common::counters::Loss;
use perfx_common::watch::heap_frames;
use perfx_common::watch::refcount::Change;
use perfx_common::watch::{
    CallKey, Gate, Ledger, Memory, Note, Origin, REGISTERS, Site, State, data_stack, generation, phase, role,
};

use crate::accounting;
use crate::kernel::{self, UserMemory, entry};

/// By watched address.
#[map]
static SITES: HashMap<u64, Site> = HashMap::with_max_entries(REGISTERS as u32, 0);
#[map]
static GATE: Array<Gate> = Array::with_max_entries(1, 0);
#[map]
static STATE: Array<State> = Array::with_max_entries(1, 0);
#[map]
static NOTES: LruHashMap<CallKey, Note> = LruHashMap::with_max_entries(32_768, 0);
#[map]
static RAISING: LruHashMap<u64, u64> = LruHashMap::with_max_entries(4_096, 0);
/// The stack is too small for these. A perf event's program is never preempted or nested.
#[map]
static SCRATCH: PerCpuArray<heap_frames::Registers> = PerCpuArray::with_max_entries(1, 0);

#[perf_event]
fn watch_data_stack(context: PerfEventContext) -> u32 {
    on_hit::<false>(&context);
    0
}

#[perf_event]
fn watch_heap_frames(context: PerfEventContext) -> u32 {
    on_hit::<true>(&context);
    0
}

#[inline(always)]
fn on_hit<const HEAP_FRAMES: bool>(context: &PerfEventContext) {
    let now_ns = kernel::now_ns();
    let site = entry(SITES.get_ptr_mut(kernel::watched_address(context)));
    if let (Some(site), Some(gate), Some(state)) = (site, GATE.get(0), entry(STATE.get_ptr_mut(0)))
        && gate.open != 0
    {
        if let Some(now) = accounting::stamp(now_ns) {
            let mut ledger = Notes { now, generation: generation(gate, state), function: site.function };
            if judge::<HEAP_FRAMES>(context, &mut ledger, site, gate, state).is_none() {
                give_up(state, Loss::UnexpectedState);
            }
        } else {
            give_up(state, Loss::TableFull);
        }
    }
    if let Some(counters) = accounting::counters() {
        counters.hits += 1;
        counters.program_ns += kernel::now_ns() - now_ns;
    }
}

/// The hit may have been an end, so no call in flight can be trusted.
#[inline(always)]
fn give_up(state: &mut State, cause: Loss) {
    state.breaks += 1;
    accounting::lose(cause);
}

#[inline(always)]
fn judge<const HEAP_FRAMES: bool>(
    context: &PerfEventContext,
    ledger: &mut Notes,
    site: &Site,
    gate: &Gate,
    state: &mut State,
) -> Option<()> {
    if HEAP_FRAMES && site.role == role::TRACEBACK {
        return heap_frames::judge_traceback(&UserMemory, ledger, site);
    }
    let register = usize::from(site.register) % REGISTERS;
    let history = &mut state.refcounts[register];
    if history.freed_in(gate.window) {
        return Some(());
    }
    let count = UserMemory.int(site.code, 0)?.cast_unsigned();
    let rose = site.role == role::REFCOUNT && {
        match history.observe(count, kernel::current_task(), gate, register) {
            Change::Rose => true,
            Change::Fell => false,
            Change::Unchanged => return Some(()),
            Change::Jumped => return None,
        }
    };
    if !HEAP_FRAMES {
        return data_stack::judge(&UserMemory, ledger, site, count, rose);
    }
    let registers = entry(SCRATCH.get_ptr_mut(0))?;
    kernel::copy_registers(context, registers);
    if rose {
        heap_frames::judge_rise(&UserMemory, ledger, site, registers)
    } else {
        heap_frames::judge_fall(&UserMemory, ledger, site, registers)
    }
}

struct Notes {
    now: Stamp,
    generation: u32,
    function: u16,
}

impl Notes {
    #[inline(always)]
    fn current(&self, key: &CallKey) -> Option<&'static mut Note> {
        entry(NOTES.get_ptr_mut(key)).filter(|note| note.generation == self.generation)
    }
}

impl Ledger for Notes {
    #[inline(always)]
    fn find(&self, key: &CallKey) -> Option<&Note> {
        self.current(key).map(|note| &*note)
    }

    #[inline(always)]
    fn note(&mut self, key: &CallKey, phase: u16, origin: &Origin) {
        let note = Note {
            start: self.now,
            origin: *origin,
            generation: self.generation,
            function: self.function,
            phase,
        };
        // Overwriting in place spares the table's locks.
        if let Some(old) = entry(NOTES.get_ptr_mut(key)) {
            *old = note;
        } else if NOTES.insert(key, note, 0).is_err() {
            accounting::lose(Loss::TableFull);
        }
    }

    #[inline(always)]
    fn end(&mut self, key: &CallKey, outcome: Option<Outcome>) {
        if let Some(note) = self.current(key) {
            note.phase = phase::ENDED;
            if let Some(outcome) = outcome {
                accounting::record(note.function, &note.start, &self.now, outcome);
            }
        }
    }

    #[inline(always)]
    fn lose(&mut self, cause: Loss) {
        accounting::lose(cause);
    }

    #[inline(always)]
    fn set_raising_callee(&mut self, caller: u64, frame: u64) {
        if RAISING.insert(caller, frame, 0).is_err() {
            accounting::lose(Loss::TableFull);
        }
    }

    #[inline(always)]
    fn raising_callee(&self, caller: u64) -> Option<u64> {
        entry(RAISING.get_ptr_mut(caller)).map(|frame| *frame)
    }
}
