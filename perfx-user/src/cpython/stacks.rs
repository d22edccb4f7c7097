//! Reads the frames that the target's threads are running.

use std::cell::LazyCell;
use std::collections::HashSet;

use perfx_common::python::{ReadMemory as _, untag};

use super::objects::Heap;
use super::runtime::{READS_PER_LOOKUP, Runtime};
use crate::process::Process;

const MAX_THREADS: usize = 16_384;
const MAX_DEPTH: usize = 10_000;
/// glibc and musl keep a thread's id at these offsets in the structure that `pthread_self` returns.
const PTHREAD_ID_OFFSETS: [u32; 2] = [0x2d0, 0x30];

/// A frame on a thread's stack. The fields are addresses in the target.
#[derive(Clone, Copy)]
pub struct RunningFrame {
    pub thread_state: u64,
    pub address: u64,
    pub code: u64,
}

/// A running frame, with the thread that it belongs to.
pub struct ThreadFrame {
    pub address: u64,
    pub code: u64,
    /// The thread's id in the target's pid namespace.
    pub thread: Option<u32>,
    /// Whether it is the frame that its thread is running.
    pub is_innermost: bool,
}

/// Returns the address of each thread state, in all interpreters.
pub fn thread_states<'a>(heap: &'a Heap, runtime: &'a Runtime) -> impl Iterator<Item = u64> {
    let memory = &heap.memory;
    let layout = &runtime.layout;
    let threads = runtime.interpreters(heap).into_iter().flat_map(|interpreter| {
        heap.linked_list(memory.word(interpreter.address, layout.interpreter.threads), layout.thread.next)
    });
    threads.take(MAX_THREADS)
}

/// Returns the frames of each thread, the innermost first. The target keeps running, so a short call may be
/// missed, or may have ended by the time this returns.
pub fn running_frames<'a>(heap: &'a Heap, runtime: &'a Runtime) -> impl Iterator<Item = RunningFrame> {
    let memory = &heap.memory;
    let layout = &runtime.layout;
    thread_states(heap, runtime).flat_map(move |thread_state| {
        let mut top = memory.word(thread_state, layout.thread.frame);
        if let Some(offset) = layout.thread.cframe_frame {
            top = top.and_then(|cframe| memory.word(cframe, offset));
        }
        let frames = heap.linked_list(top, layout.frame.previous).take(MAX_DEPTH);
        frames.filter_map(move |address| {
            let code = untag(memory.word(address, layout.frame.code)?);
            Some(RunningFrame { thread_state, address, code })
        })
    })
}

/// Returns the running frames whose code object, given by its address, `is_wanted`.
pub fn frames_of(process: &Process, runtime: &Runtime, is_wanted: impl Fn(u64) -> bool) -> Vec<ThreadFrame> {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let known_ids: LazyCell<HashSet<u32>, _> =
        LazyCell::new(|| process.threads().iter().filter_map(|id| id.namespace_local_id()).collect());
    let mut seen = HashSet::new();
    let mut frames = Vec::new();
    let mut previous_state = 0;
    for RunningFrame { thread_state, address, code } in running_frames(&heap, runtime) {
        let is_innermost = thread_state != previous_state;
        previous_state = thread_state;
        if is_wanted(code) && seen.insert(address) {
            let thread = thread_id(&heap, thread_state, |id| known_ids.contains(&id));
            frames.push(ThreadFrame { address, code, thread, is_innermost });
        }
    }
    frames
}

/// Returns a thread's id in the target's pid namespace. Before 3.11 the thread state lacks the id, so this
/// tries each of [`PTHREAD_ID_OFFSETS`], and takes the first value that `is_an_id` accepts.
pub fn thread_id(heap: &Heap, thread_state: u64, is_an_id: impl Fn(u32) -> bool) -> Option<u32> {
    if let Some(offset) = heap.layout.thread.native_id {
        return heap.memory.int(thread_state, offset).map(i32::cast_unsigned);
    }
    let pthread = heap.memory.word(thread_state, heap.layout.thread.pthread)?;
    let candidates = PTHREAD_ID_OFFSETS.into_iter().filter_map(|offset| heap.memory.int(pthread, offset));
    candidates.map(i32::cast_unsigned).find(|&id| is_an_id(id))
}
