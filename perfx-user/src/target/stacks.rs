//! Which frames the target's threads are running.

use std::collections::HashSet;

use perfx_common::watch::{Memory as _, untag};

use super::heap::Heap;
use super::runtime::READS_PER_LOOKUP;
use super::{Process, Runtime};

const MAX_THREADS: usize = 16_384;
const MAX_DEPTH: usize = 10_000;
/// Where glibc and musl keep a thread's id, in what `pthread_self` returns.
const PTHREAD_ID_OFFSETS: [u32; 2] = [0x2d0, 0x30];

pub struct Frame {
    pub address: u64,
    pub code: u64,
    /// As the target's pid namespace numbers it.
    pub thread: Option<u32>,
}

/// The frames that run any of `codes`. The target goes on meanwhile, so a short call may be
/// missed, or have ended by the time this returns.
pub fn frames_of(process: &Process, runtime: &Runtime, codes: &[u64]) -> Vec<Frame> {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let (memory, layout) = (&heap.memory, &runtime.layout);
    let threads = runtime.interpreters(&heap).into_iter().flat_map(|interpreter| {
        heap.chain(memory.word(interpreter.address, layout.interpreter.threads), layout.thread.next)
    });
    let known_ids =
        std::cell::LazyCell::new(|| process.threads().iter().filter_map(|id| id.innermost()).collect());
    let (mut frames, mut seen) = (Vec::new(), HashSet::new());
    for thread in threads.take(MAX_THREADS) {
        let mut top = memory.word(thread, layout.thread.frame);
        if let Some(offset) = layout.thread.cframe_frame {
            top = top.and_then(|cframe| memory.word(cframe, offset));
        }
        for address in heap.chain(top, layout.frame.previous).take(MAX_DEPTH) {
            if let Some(code) =
                memory.word(address, layout.frame.code).map(untag).filter(|code| codes.contains(code))
                && seen.insert(address)
            {
                let thread = match layout.thread.native_id {
                    Some(offset) => memory.int(thread, offset).map(i32::cast_unsigned),
                    None => id_from_pthread(&heap, thread, &known_ids),
                };
                frames.push(Frame { address, code, thread });
            }
        }
    }
    frames
}

/// Before 3.11 a thread state has no id that the kernel would know.
fn id_from_pthread(heap: &Heap, thread: u64, known_ids: &HashSet<u32>) -> Option<u32> {
    let pthread = heap.memory.word(thread, heap.layout.thread.pthread)?;
    let candidates = PTHREAD_ID_OFFSETS.into_iter().filter_map(|offset| heap.memory.int(pthread, offset));
    candidates.map(i32::cast_unsigned).find(|id| known_ids.contains(id))
}
