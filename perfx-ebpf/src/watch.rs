//! The watch engine's programs: one for each rule.

use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{HashMap, LruHashMap, PerCpuArray};
use aya_ebpf::programs::PerfEventContext;
use perfx_common::calls::{self, Outcome, flag, token};
use perfx_common::process::{Loss, MAX_PROCESSES, Trap};
use perfx_common::python::Memory;
use perfx_common::watch::refcount::Change;
use perfx_common::watch::{
    CallKey, Histories, Ledger, Note, Opening, Origin, REGISTERS, Registers, Site, coroutines, data_stack,
    heap_frames, phase, role, traced_caller,
};

use crate::accounting::{self, Books};
use crate::kernel::{self, UserMemory, entry, register};

/// By process and watched address.
#[map]
static SITES: HashMap<[u64; 2], Site> = HashMap::with_max_entries(REGISTERS as u32 * MAX_PROCESSES, 0);
#[map]
static OPENINGS: HashMap<u64, Opening> = HashMap::with_max_entries(MAX_PROCESSES, 0);
#[map]
static HISTORIES: HashMap<u64, Histories> = HashMap::with_max_entries(MAX_PROCESSES, 0);
#[map]
static NOTES: LruHashMap<NoteKey, Note> = LruHashMap::with_max_entries(16_384, 0);
/// By process and caller.
#[map]
static RAISING: LruHashMap<[u64; 2], u64> = LruHashMap::with_max_entries(4_096, 0);
/// The stack is too small for these. A perf event's program is never preempted or nested.
#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct NoteKey(u64, CallKey);

#[repr(C)]
struct Scratch {
    registers: Registers,
    room: data_stack::Room,
    verdict: Verdict,
}

/// What a rule has decided. It is acted on afterwards, so that the core is compiled in, and
/// verified, once and not at each place where a rule can decide.
#[repr(C)]
struct Verdict {
    /// The call to end or forget, and the one to begin; zero if none.
    ending: u64,
    beginning: u64,
    /// Unless zero, when the ending call must have begun.
    started_ns: u64,
    ending_flags: u16,
    is_timed: u16,
    beginning_flags: u16,
}

const DATA_STACK: u8 = 0;
const HEAP_FRAMES: u8 = 1;
const COROUTINES: u8 = 2;

#[perf_event]
fn watch_data_stack(context: PerfEventContext) -> u32 {
    on_hit::<DATA_STACK>(&context)
}

#[perf_event]
fn watch_heap_frames(context: PerfEventContext) -> u32 {
    on_hit::<HEAP_FRAMES>(&context)
}

#[perf_event]
fn watch_coroutines(context: PerfEventContext) -> u32 {
    on_hit::<COROUTINES>(&context)
}

/// For calibration.
#[perf_event]
fn watch_nothing(_: PerfEventContext) -> u32 {
    accounting::on_hit(Trap::Watchpoint, |_, _| Some(()))
}

#[inline(always)]
fn on_hit<const RULE: u8>(context: &PerfEventContext) -> u32 {
    let address = kernel::context_word::<{ register::WATCHED_ADDRESS }>(context);
    let instruction = kernel::context_word::<{ register::RIP }>(context);
    let Some(Scratch { registers, room, verdict }) = entry(SCRATCH.get_ptr_mut(0)) else { return 0 };
    if RULE != DATA_STACK {
        kernel::copy_registers(context, registers);
    }
    accounting::on_hit(Trap::Watchpoint, |books, window| {
        books.thread.notes.trapped_at = instruction;
        let process = books.thread.process;
        let Some(site) = entry(SITES.get_ptr_mut([process, address])) else { return Some(()) };
        let Some(opening) = entry(OPENINGS.get_ptr_mut(process)).filter(|opening| opening.window == window)
        else {
            return Some(());
        };
        (verdict.ending, verdict.beginning) = (0, 0);
        judge::<RULE>(
            &mut Notes { books, verdict, function: site.function },
            site,
            opening,
            registers,
            room,
        )?;
        // Read afresh, so that the verifier need not follow each path through the rule further.
        act(books, &entry(SCRATCH.get_ptr_mut(0))?.verdict, site, opening);
        Some(())
    })
}

#[inline(always)]
fn judge<const RULE: u8>(
    ledger: &mut Notes,
    site: &Site,
    opening: &Opening,
    registers: &Registers,
    room: &mut data_stack::Room,
) -> Option<()> {
    if RULE == HEAP_FRAMES && site.role == role::TRACEBACK {
        return heap_frames::judge_traceback(&UserMemory, ledger, site);
    }
    let register = usize::from(site.register) % REGISTERS;
    let history = &mut entry(HISTORIES.get_ptr_mut(ledger.books.thread.process))?[register];
    if history.freed_in(opening.window) {
        return Some(());
    }
    let count = UserMemory.int(site.code, 0)?.cast_unsigned();
    let rose = site.role == role::REFCOUNT && {
        match history.observe(count, kernel::current_task(), opening, register) {
            Change::Rose => true,
            Change::Fell => false,
            Change::Unchanged => return Some(()),
            Change::Jumped => return None,
        }
    };
    match RULE {
        DATA_STACK => data_stack::judge(&UserMemory, ledger, site, (count, rose), room),
        HEAP_FRAMES if rose => heap_frames::judge_rise(&UserMemory, ledger, site, registers),
        HEAP_FRAMES => {
            heap_frames::judge_fall(&UserMemory, ledger, site, registers, opening.spare_frames[register])
        }
        _ if site.role == role::FIRST_STEP => coroutines::judge_first_step(&UserMemory, ledger, site),
        _ => coroutines::judge_reference(&UserMemory, ledger, site, registers, rose),
    }
}

#[inline(always)]
fn act(books: &mut Books, verdict: &Verdict, site: &Site, opening: &Opening) {
    if verdict.ending != 0 {
        let started_ns = books.with_call(verdict.ending, |call| call.start.at_ns).unwrap_or(0);
        let is_the_call = started_ns != 0 && (verdict.started_ns == 0 || verdict.started_ns == started_ns);
        match (is_the_call, verdict.is_timed != 0) {
            (true, true) => _ = books.exit(verdict.ending, Outcome::of(verdict.ending_flags != 0)),
            (true, false) => _ = books.abandon(verdict.ending),
            (false, true) => accounting::lose(Loss::UnexpectedState),
            (false, false) => {}
        }
    }
    let (call, flags) = (verdict.beginning, verdict.beginning_flags);
    // A passing reference deep inside a call can look like a start at that call's own frame.
    let is_sure = |token| books.with_call(token, |open| open.flags & flag::TENTATIVE == 0) == Some(true);
    if call == 0 || flags & flag::TENTATIVE != 0 && is_sure(call) {
        return;
    }
    books.abandon(call);
    // The thread may have left its current call unseen, so the frames decide.
    let mut parent = books.thread.current;
    let is_native = books.with_call(parent, |open| open.flags & flag::NATIVE != 0) == Some(true);
    if !is_native && (parent != 0 || opening.switches_unseen != 0) {
        parent = traced_caller(&UserMemory, site, opening, calls::frame_of(call)).unwrap_or(0);
    }
    books.enter_under(parent, call, flags, site.code);
}

struct Notes<'a> {
    books: &'a Books,
    verdict: &'a mut Verdict,
    function: u16,
}

impl Notes<'_> {
    #[inline(always)]
    fn key(&self, key: &CallKey) -> NoteKey {
        NoteKey(self.books.thread.process, *key)
    }

    #[inline(always)]
    fn current(&self, key: &CallKey) -> Option<&'static mut Note> {
        entry(NOTES.get_ptr_mut(self.key(key))).filter(|note| note.generation == self.books.generation())
    }

    #[inline(always)]
    fn decide_end(&mut self, call: u64, started_ns: u64, outcome: Option<Outcome>) {
        (self.verdict.ending, self.verdict.started_ns) = (call, started_ns);
        self.verdict.is_timed = outcome.is_some().into();
        self.verdict.ending_flags = (outcome == Some(Outcome::Raised)).into();
    }
}

impl Ledger for Notes<'_> {
    #[inline(always)]
    fn find(&self, key: &CallKey) -> Option<&Note> {
        self.current(key).map(|note| &*note)
    }

    #[inline(always)]
    fn note(&mut self, key: &CallKey, phase: u16, origin: &Origin) {
        let note = Note {
            started_ns: self.books.now_ns,
            origin: *origin,
            generation: self.books.generation(),
            function: self.function,
            phase,
        };
        // Overwriting in place spares the table's locks.
        if let Some(old) = entry(NOTES.get_ptr_mut(self.key(key))) {
            if old.phase != phase::ENDED {
                self.decide_end(token(key.frame, old.function), old.started_ns, None);
            }
            *old = note;
        } else if NOTES.insert(self.key(key), note, 0).is_err() {
            return accounting::lose(Loss::TableFull);
        }
        if phase != phase::ENDED {
            self.verdict.beginning = token(key.frame, self.function);
            self.verdict.beginning_flags = if phase == phase::TENTATIVE { flag::TENTATIVE } else { 0 };
        }
    }

    #[inline(always)]
    fn end(&mut self, key: &CallKey, outcome: Option<Outcome>) {
        if let Some(note) = self.current(key) {
            note.phase = phase::ENDED;
            self.decide_end(token(key.frame, note.function), note.started_ns, outcome);
        }
    }

    #[inline(always)]
    fn forget(&mut self, key: &CallKey) {
        let _ = NOTES.remove(self.key(key));
    }

    #[inline(always)]
    fn lose(&mut self, cause: Loss) {
        accounting::lose(cause);
    }

    #[inline(always)]
    fn take_back(&mut self, cause: Loss) {
        accounting::count_losses(cause, -1);
    }

    #[inline(always)]
    fn set_raising_callee(&mut self, caller: u64, frame: u64) {
        if RAISING.insert([self.books.thread.process, caller], frame, 0).is_err() {
            accounting::lose(Loss::TableFull);
        }
    }

    #[inline(always)]
    fn raising_callee(&self, caller: u64) -> Option<u64> {
        entry(RAISING.get_ptr_mut([self.books.thread.process, caller])).map(|frame| *frame)
    }

    #[inline(always)]
    fn is_in_flight(&self, frame: u64) -> bool {
        self.books.is_open(token(frame, self.function))
    }

    #[inline(always)]
    fn begin_coroutine(&mut self, frame: u64) {
        (self.verdict.beginning, self.verdict.beginning_flags) =
            (token(frame, self.function), flag::UNSTEPPED);
    }

    #[inline(always)]
    fn end_coroutine(&mut self, frame: u64, outcome: Option<Outcome>) {
        self.decide_end(token(frame, self.function), 0, outcome);
    }
}
