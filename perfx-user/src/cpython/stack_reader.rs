//! Reads the stack of a thread that keeps running, and rejects a reading that is torn.
//!
//! A frame can be popped or overwritten between two reads. Asking for two equal readings would favour the
//! functions whose calls are long. So a reading is accepted if each of its frames runs a code object, and if
//! they lead all the way to the thread's outermost frame.

use std::collections::HashSet;

use perfx_common::python::{ReadMemory as _, current_frame, field, untag};
use perfx_common::telemetry::InterpreterAddresses;
use perfx_common::telemetry::stack::{FrameBuffer, MAX_FRAMES, StackFrame};

use super::objects::{Heap, OWNED_BY_GENERATOR, Object};
use super::runtime::Runtime;
use crate::process::Memory;

/// How many times the thread is asked for its current frame.
const ATTEMPTS: usize = 4;
/// How many times the stack is walked from one such frame. A short function or a generator that has just
/// left is likely to be back at the same address. Asking the thread again would give its time to its caller.
const WALKS_PER_ATTEMPT: usize = 8;
/// How many walks must end at a new outermost frame before it is believed.
const WALKS_TO_CONFIRM: usize = 4;
/// The budget of a walk for each frame. It covers the frame, its code object and the hash of that.
const READS_PER_FRAME: u64 = 16;

/// A frame as it was read, before anything has checked that `code` is a code object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LinkedFrame {
    pub address: u64,
    pub code: u64,
    pub instruction: u32,
}

impl LinkedFrame {
    /// Reads the frame at `address` in one go, and returns it with the address of its caller.
    pub fn read(memory: &Memory, addresses: &InterpreterAddresses, address: u64) -> Option<(Self, u64)> {
        let offsets = &addresses.offsets;
        let mut buffer = FrameBuffer::default();
        if !memory.copy(address, &mut buffer, addresses.frame_bytes) {
            return None;
        }
        let code = untag(field(&buffer, offsets.frame_code));
        let instruction = field(&buffer, offsets.frame_instruction) as u32;
        Some((Self { address, code, instruction }, field(&buffer, offsets.frame_previous)))
    }
}

/// A frame and its callers, the innermost first.
pub struct CallerChain {
    pub frames: Vec<LinkedFrame>,
    /// The address of the thread's outermost frame, or `None` if the stack was too deep.
    outermost: Option<u64>,
}

/// The frames of one thread, the innermost first.
#[derive(Default)]
pub struct Stack {
    pub frames: Vec<StackFrame>,
    /// Whether the stack was too deep, and lacks its outermost frames.
    pub is_cut: bool,
}

/// Reads the stack of one thread.
pub struct StackReader {
    /// A deeper stack is cut.
    max_frames: usize,
    /// The address of the outermost frame in the last reading. It seldom changes, so a reading that ends
    /// elsewhere is accepted only once others have ended there too.
    outermost: u64,
}

impl Default for StackReader {
    fn default() -> Self {
        Self::new(MAX_FRAMES)
    }
}

impl StackReader {
    pub fn new(max_frames: usize) -> Self {
        Self { max_frames, outermost: 0 }
    }

    /// Returns the stack of the thread whose `PyThreadState` is at `state`, or `None` if every reading was
    /// torn. The stack is empty if the thread runs no Python.
    pub fn read(&mut self, runtime: &Runtime, addresses: &InterpreterAddresses, state: u64) -> Option<Stack> {
        if state == 0 {
            return Some(Stack::default());
        }
        let reads = READS_PER_FRAME * self.max_frames as u64;
        let memory = Memory::new(runtime.pid, reads);
        let mut has_frames = false;
        let mut ends = Vec::new();
        for _ in 0..ATTEMPTS {
            // The cache reads neighbouring frames in one go. It is made first, so that the walk starts as
            // soon as possible after the current frame is known.
            let mut heap = runtime.cached_heap(reads);
            // On 3.11 and 3.12 the pointer lies on the C stack, so even a zero can be a torn reading.
            let innermost = current_frame(&memory, &addresses.offsets, state);
            has_frames |= innermost != Some(0);
            let Some(innermost @ 1..) = innermost else { continue };
            for _ in 0..WALKS_PER_ATTEMPT {
                if let Some((stack, outermost)) = walk(&heap, runtime, addresses, innermost, self.max_frames)
                {
                    ends.push(outermost);
                    let agreeing = ends.iter().filter(|&&end| end == outermost).count();
                    if outermost == self.outermost || agreeing == WALKS_TO_CONFIRM {
                        self.outermost = outermost;
                        return Some(stack);
                    }
                }
                heap = runtime.cached_heap(reads);
            }
        }
        if has_frames { None } else { Some(Stack::default()) }
    }
}

/// Returns the stack that begins at the frame `innermost`, and the address of its outermost frame, which is
/// `u64::MAX` for a stack that is cut. Returns `None` if the reading is torn.
fn walk(
    heap: &Heap,
    runtime: &Runtime,
    addresses: &InterpreterAddresses,
    innermost: u64,
    max_frames: usize,
) -> Option<(Stack, u64)> {
    // The frames are read before any code object, since only the frames change quickly.
    let chain = follow_callers(heap, runtime, addresses, innermost, max_frames)?;
    let mut buffer = FrameBuffer::default();
    let mut frames = Vec::new();
    for (depth, &LinkedFrame { code, instruction, .. }) in chain.frames.iter().enumerate() {
        if !heap.is_a(Object(code), "code") {
            return None;
        }
        let identity = addresses.identify(&heap.memory, code, depth == 0, &mut buffer);
        frames.push(StackFrame { code, instruction, identity });
    }
    if frames.is_empty() {
        return None;
    }
    Some((Stack { frames, is_cut: chain.outermost.is_none() }, chain.outermost.unwrap_or(u64::MAX)))
}

/// Reads up to `max_frames` frames, from the one at `innermost` outwards. Returns `None` if they do not lead
/// to a frame with which a thread can begin.
pub fn follow_callers(
    heap: &Heap,
    runtime: &Runtime,
    addresses: &InterpreterAddresses,
    innermost: u64,
    max_frames: usize,
) -> Option<CallerChain> {
    let mut visited = HashSet::new();
    let mut frames = Vec::new();
    let mut address = innermost;
    while address != 0 && frames.len() < max_frames {
        if !visited.insert(address) {
            return None;
        }
        let (frame, caller) = LinkedFrame::read(&heap.memory, addresses, address)?;
        frames.push(frame);
        address = caller;
    }
    let outermost = if address == 0 { Some(frames.last()?.address) } else { None };
    if let Some(outermost) = outermost
        && !can_be_outermost(heap, addresses, outermost)?
    {
        return None;
    }
    // From 3.13, the frames that the interpreter keeps for its own use have `None` in place of code.
    frames.retain(|frame| frame.code != runtime.none);
    // From 3.14 a popped frame loses its code. In a fast recursion nearly every walk meets several such
    // frames, so walking again would lose that sample. The frames that are left are used instead.
    if frames.iter().filter(|frame| frame.code == 0).count() > 1 {
        frames.retain(|frame| frame.code != 0);
    }
    Some(CallerChain { frames, outermost })
}

/// Returns whether a frame that has no caller can be where its thread began. A generator that has yielded has
/// no caller either, and before 3.11 nor has the last of the frames that are kept for reuse.
fn can_be_outermost(heap: &Heap, addresses: &InterpreterAddresses, frame: u64) -> Option<bool> {
    let offsets = &addresses.offsets;
    if heap.layout.heap_frames.is_some() {
        return Some(heap.memory.byte(frame, offsets.frame_state)? == offsets.executing_state);
    }
    Some(heap.memory.byte(frame, offsets.frame_owner)? != OWNED_BY_GENERATOR)
}
