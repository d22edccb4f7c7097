//! The programs of the usdt and uprobe engines.

use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::{HashMap, LruHashMap};
use aya_ebpf::programs::ProbeContext;
use perfx_common::frames::{Interpreter, Traced, key_if_copy};
use perfx_common::native::{ENTRY, STEPPED};
use perfx_common::process::{Loss, MAX_PROCESSES, Trap};
use perfx_common::python::{Memory, current_frame};

use crate::accounting::{self, Books};
use crate::kernel::{self, UserMemory, context_word, entry, register};

#[map]
static INTERPRETERS: HashMap<u64, Interpreter> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// By process, and code object or key of copies.
#[map]
static CODES: HashMap<[u64; 2], Traced> = HashMap::with_max_entries(65_536, 0);
/// The traced frames that the evaluation loop is running, each with its generation: by process,
/// stack pointer and the registers that a call preserves. Greenlets share stack addresses, but
/// the caller keeps the frame in one of those registers.
#[map]
static EVALUATING: LruHashMap<[u64; 3], [u64; 2]> = LruHashMap::with_max_entries(32_768, 0);

/// On `function__entry` and `function__return`, where the frame is the thread's current one.
#[uprobe]
fn usdt(context: ProbeContext) -> u32 {
    let is_entry = kernel::cookie(&context) & ENTRY != 0;
    accounting::on_hit(Trap::Emulated, |books, _| {
        let Some(interpreter) = entry(INTERPRETERS.get_ptr_mut(books.thread.process)) else {
            return Some(());
        };
        let thread = UserMemory.word(interpreter.gil_holder, 0)?;
        let frame = current_frame(&UserMemory, &interpreter.offsets, thread)?;
        match traced(books, interpreter, frame) {
            Some(traced) if is_entry => traced.begin(&UserMemory, books, &interpreter.offsets, frame),
            Some(traced) => traced.end(&UserMemory, books, interpreter, (thread, frame)),
            None => Some(()),
        }
    })
}

/// On the entry and the exits of `_PyEval_EvalFrameDefault`, where the frame is not linked.
#[uprobe]
fn evaluation_loop(context: ProbeContext) -> u32 {
    let (cookie, stack) = (kernel::cookie(&context), context_word::<{ register::RSP }>(&context));
    let preserved = kernel::mix_preserved_registers(&context);
    let argument = context_word::<{ register::RSI }>(&context);
    let trap = if cookie & STEPPED == 0 { Trap::Emulated } else { Trap::Stepped };
    accounting::on_hit(trap, |books, _| {
        let Some(interpreter) = entry(INTERPRETERS.get_ptr_mut(books.thread.process)) else {
            return Some(());
        };
        let thread = UserMemory.word(interpreter.gil_holder, 0)?;
        let key = [books.thread.process, stack, preserved];
        if cookie & ENTRY != 0 {
            let Some(traced) = traced(books, interpreter, argument) else { return Some(()) };
            if EVALUATING.insert(key, [argument, books.generation().into()], 0).is_err() {
                accounting::lose(Loss::TableFull);
            }
            return traced.begin(&UserMemory, books, &interpreter.offsets, argument);
        }
        let Some(&mut [frame, generation]) = entry(EVALUATING.get_ptr_mut(key)) else { return Some(()) };
        let _ = EVALUATING.remove(key);
        match traced(books, interpreter, frame).filter(|_| generation == u64::from(books.generation())) {
            Some(traced) => traced.end(&UserMemory, books, interpreter, (thread, frame)),
            None => Some(()),
        }
    })
}

#[inline(always)]
fn traced(books: &Books, interpreter: &Interpreter, frame: u64) -> Option<&'static Traced> {
    let code = UserMemory.word(frame, interpreter.offsets.frame_code)?;
    let find = |key| entry(CODES.get_ptr_mut([books.thread.process, key]));
    let traced = find(code).or_else(|| find(key_if_copy(&UserMemory, &interpreter.offsets, code)?))?;
    traced.is_still(&UserMemory, &interpreter.offsets, code).then_some(traced)
}
