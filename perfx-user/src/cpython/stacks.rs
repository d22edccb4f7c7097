//! Which frames the target's threads are running.

use std::collections::HashSet;

use perfx_common::python::{Memory as _, untag};

use super::Runtime;
use super::heap::Heap;
use super::runtime::READS_PER_LOOKUP;
use crate::process::Process;

const MAX_THREADS: usize = 16_384;
const MAX_DEPTH: usize = 10_000;
/// Where glibc and musl keep a thread's id, in what `pthread_self` returns.
const PTHREAD_ID_OFFSETS: [u32; 2] = [0x2d0, 0x30];

pub struct Frame {
    pub address: u64,
    pub code: u64,
    /// As the target's pid namespace numbers it.
    pub thread: Option<u32>,
    /// Whether it is the frame that its thread is running.
    pub is_innermost: bool,
}

pub fn thread_states<'a>(heap: &'a Heap, runtime: &'a Runtime) -> impl Iterator<Item = u64> {
    let (memory, layout) = (&heap.memory, &runtime.layout);
    let threads = runtime.interpreters(heap).into_iter().flat_map(|interpreter| {
        heap.chain(memory.word(interpreter.address, layout.interpreter.threads), layout.thread.next)
    });
    threads.take(MAX_THREADS)
}

/// Each frame with its thread state and its code. The target goes on meanwhile, so a short
/// call may be missed, or have ended by the time this returns.
pub fn running<'a>(heap: &'a Heap, runtime: &'a Runtime) -> impl Iterator<Item = [u64; 3]> {
    let (memory, layout) = (&heap.memory, &runtime.layout);
    thread_states(heap, runtime).flat_map(move |thread| {
        let mut top = memory.word(thread, layout.thread.frame);
        if let Some(offset) = layout.thread.cframe_frame {
            top = top.and_then(|cframe| memory.word(cframe, offset));
        }
        let frames = heap.chain(top, layout.frame.previous).take(MAX_DEPTH);
        frames.filter_map(move |frame| Some([thread, frame, untag(memory.word(frame, layout.frame.code)?)]))
    })
}

pub fn frames_of(process: &Process, runtime: &Runtime, is_wanted: impl Fn(u64) -> bool) -> Vec<Frame> {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let known_ids: std::cell::LazyCell<HashSet<u32>, _> =
        std::cell::LazyCell::new(|| process.threads().iter().filter_map(|id| id.innermost()).collect());
    let mut seen = HashSet::new();
    let mut frames = Vec::new();
    let mut last_state = 0;
    for [state, address, code] in running(&heap, runtime) {
        let is_innermost = std::mem::replace(&mut last_state, state) != state;
        if is_wanted(code) && seen.insert(address) {
            let thread = thread_id(&heap, state, |id| known_ids.contains(&id));
            frames.push(Frame { address, code, thread, is_innermost });
        }
    }
    frames
}

/// As the target's pid namespace numbers it. Before 3.11 the state lacks it, so it is searched for.
pub fn thread_id(heap: &Heap, thread: u64, is_an_id: impl Fn(u32) -> bool) -> Option<u32> {
    if let Some(offset) = heap.layout.thread.native_id {
        return heap.memory.int(thread, offset).map(i32::cast_unsigned);
    }
    let pthread = heap.memory.word(thread, heap.layout.thread.pthread)?;
    let candidates = PTHREAD_ID_OFFSETS.into_iter().filter_map(|offset| heap.memory.int(pthread, offset));
    candidates.map(i32::cast_unsigned).find(|&id| is_an_id(id))
}
