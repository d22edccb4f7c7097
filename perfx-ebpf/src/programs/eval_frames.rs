//! The programs of the usdt and uprobe engines. [`perfx_common::eval_frames`] has their rule.

use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::{HashMap, LruHashMap};
use aya_ebpf::programs::ProbeContext;
use perfx_common::cookie::{ENTRY, STEPPED};
use perfx_common::eval_frames::{InterpreterInfo, TracedCode, key_if_copy};
use perfx_common::process::{Loss, MAX_PROCESSES, Trap};
use perfx_common::python::{ReadMemory, current_frame};

use crate::arch;
use crate::bpf::{self, entry};
use crate::hit::{self, KernelTracker};
use crate::memory::UserMemory;
use crate::state::losses;

/// The interpreter of each process.
#[map]
static INTERPRETERS: HashMap<u64, InterpreterInfo> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// The selected code, by process and then by address or [`perfx_common::eval_frames::key_of_copies`].
#[map]
static CODES: HashMap<[u64; 2], TracedCode> = HashMap::with_max_entries(65_536, 0);
/// The traced frames that the evaluation loop is running, each with its generation. An exit of the loop
/// finds its frame here.
///
/// The key is the process, the stack pointer and a hash of the callee-saved registers. The stack pointer is
/// not enough, because greenlets share stack addresses. The hash tells them apart, because the loop's
/// caller keeps the frame in one of those registers.
#[map]
static EVALUATING: LruHashMap<[u64; 3], [u64; 2]> = LruHashMap::with_max_entries(32_768, 0);

/// Runs on the USDT probes `function__entry` and `function__return`. When either fires, the function's
/// frame is the thread's current frame, so it is read from the thread state.
#[uprobe]
fn usdt(context: ProbeContext) -> u32 {
    let is_entry = bpf::cookie(&context) & ENTRY != 0;
    hit::handle(Trap::Emulated, |tracker, _| {
        let Some(interpreter) = entry(INTERPRETERS.get_ptr_mut(tracker.thread.process)) else {
            return Some(());
        };
        let thread = UserMemory.word(interpreter.gil_holder, 0)?;
        let frame = current_frame(&UserMemory, &interpreter.offsets, thread)?;
        match traced(tracker, interpreter, frame) {
            Some(traced) if is_entry => traced.begin(&UserMemory, tracker, &interpreter.offsets, frame),
            Some(traced) => traced.end(&UserMemory, tracker, interpreter, thread, frame),
            None => Some(()),
        }
    })
}

/// Runs on the entry and the exits of `_PyEval_EvalFrameDefault`, where the frame is not linked to the
/// thread. At the entry the frame is the second argument.
#[uprobe]
fn evaluation_loop(context: ProbeContext) -> u32 {
    let cookie = bpf::cookie(&context);
    let stack = arch::stack_pointer(&context);
    let preserved = arch::hash_callee_saved_registers(&context);
    let argument = arch::argument::<1>(&context);
    let trap = if cookie & STEPPED == 0 { Trap::Emulated } else { Trap::Stepped };
    hit::handle(trap, |tracker, _| {
        let Some(interpreter) = entry(INTERPRETERS.get_ptr_mut(tracker.thread.process)) else {
            return Some(());
        };
        let thread = UserMemory.word(interpreter.gil_holder, 0)?;
        let key = [tracker.thread.process, stack, preserved];
        if cookie & ENTRY != 0 {
            let Some(traced) = traced(tracker, interpreter, argument) else { return Some(()) };
            if EVALUATING.insert(key, [argument, tracker.generation().into()], 0).is_err() {
                losses::count(Loss::TableFull);
            }
            return traced.begin(&UserMemory, tracker, &interpreter.offsets, argument);
        }
        let Some(&mut [frame, generation]) = entry(EVALUATING.get_ptr_mut(key)) else { return Some(()) };
        let _ = EVALUATING.remove(key);
        match traced(tracker, interpreter, frame) {
            Some(traced) if generation == u64::from(tracker.generation()) => {
                traced.end(&UserMemory, tracker, interpreter, thread, frame)
            }
            _ => Some(()),
        }
    })
}

/// Returns the selected code that `frame` runs, or `None` if the frame runs other code.
#[inline(always)]
fn traced(tracker: &KernelTracker, interpreter: &InterpreterInfo, frame: u64) -> Option<&'static TracedCode> {
    let code = UserMemory.word(frame, interpreter.offsets.frame_code)?;
    let find = |key| entry(CODES.get_ptr_mut([tracker.thread.process, key]));
    let traced = find(code).or_else(|| find(key_if_copy(&UserMemory, &interpreter.offsets, code)?))?;
    traced.still_matches(&UserMemory, &interpreter.offsets, code).then_some(traced)
}
