//! Walks a thread's Python stack. The same code runs in the kernel, and in user space for threads that are
//! asleep.
//!
//! The walker records only addresses. User space reads the names later, by which time a code object may
//! have been freed. So each frame also carries a hash of its code, with which user space checks that the
//! object is still the same.

use bytemuck::{Pod, Zeroable};

use super::addresses::InterpreterAddresses;
use crate::python::{ReadMemory, current_frame, field, untag};

pub const MAX_FRAMES: usize = 128;
/// A [`StackFrame::identity`] below this number is a function id, and not a hash. The helper gives such an
/// identity to a frame of traced code.
pub const FIRST_HASH: u32 = crate::hook::MAX_FUNCTIONS as u32;
const MAX_THREADS_SEARCHED: usize = 256;
/// The least time between two searches of the whole list of thread states. Without it, a thread that runs
/// no Python would search at every event.
const SEARCH_PAUSE_NS: u64 = 100_000_000;
/// The number of innermost frames that get the thorough hash (see [`InterpreterAddresses::identify`]). That
/// hash needs a branch, and on Linux 6.1 a branch for every frame would take the verifier past its limit.
const THOROUGH_FRAMES: usize = 3;
const FRAME_WORDS: usize = 16;
/// The number of bytes of a code object that are hashed. They end with the pointer to its line table, and
/// include its first line, its file and its name.
const IDENTITY_BYTES: u32 = 88;

/// A buffer for part of a frame or of a code object. The caller provides it, because a BPF program's stack
/// is too small.
pub type FrameBuffer = [u64; FRAME_WORDS];

/// One frame of a Python stack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct StackFrame {
    /// The address of the code object. In a frame that the interpreter keeps for its own use, this is some
    /// other object.
    pub code: u64,
    /// The latest instruction: its index before 3.11, and the low half of its address from then on.
    pub instruction: u32,
    /// The hash of the code object, from [`InterpreterAddresses::identify`].
    pub identity: u32,
}

/// Remembers which of the interpreter's thread states belongs to one thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadStateCache {
    /// The address of the thread state. It is only a guess, which is checked at each use.
    pub address: u64,
    /// When a search of the whole list last failed.
    searched_ns: u64,
}

impl ThreadStateCache {
    /// Returns the frame that the thread `pthread` is running, or zero if it runs none. This tries the
    /// remembered thread state, then the last holder of the GIL, and then the whole list.
    #[inline(always)]
    pub fn innermost(
        &mut self,
        memory: &impl ReadMemory,
        interpreter: &InterpreterAddresses,
        pthread: u64,
        now_ns: u64,
    ) -> u64 {
        // While a thread is being started, its state carries the `pthread` of the thread that starts it.
        // Such a state has no frame yet, so the search passes over it.
        let frame_if_own = |state| {
            let is_own = state != 0 && memory.word(state, interpreter.thread_pthread) == Some(pthread);
            if is_own { current_frame(memory, &interpreter.offsets, state).unwrap_or(0) } else { 0 }
        };
        let mut frame = frame_if_own(self.address);
        if frame != 0 {
            return frame;
        }
        self.address = memory.word(interpreter.last_holder, 0).unwrap_or(0);
        frame = frame_if_own(self.address);
        if frame != 0 {
            return frame;
        }
        self.address = memory.word(interpreter.threads, 0).unwrap_or(0);
        for _ in 0..MAX_THREADS_SEARCHED {
            frame = frame_if_own(self.address);
            if frame != 0 {
                return frame;
            }
            self.address = memory.word(self.address, interpreter.thread_next).unwrap_or(0);
            if self.address == 0 || now_ns.wrapping_sub(self.searched_ns) < SEARCH_PAUSE_NS {
                break;
            }
        }
        if now_ns.wrapping_sub(self.searched_ns) >= SEARCH_PAUSE_NS {
            self.searched_ns = now_ns;
        }
        self.address = 0;
        0
    }
}

impl InterpreterAddresses {
    /// Returns a hash of fields that never change in the code object at `code`. From 3.12 one of those
    /// fields is a serial number.
    #[inline(always)]
    pub fn identify(
        &self,
        memory: &impl ReadMemory,
        code: u64,
        is_thorough: bool,
        buffer: &mut FrameBuffer,
    ) -> u32 {
        let start = self.code_line_table.wrapping_sub(IDENTITY_BYTES - 8);
        memory.copy(code.wrapping_add(start.into()), buffer, IDENTITY_BYTES);
        let mix = |hash: u64, word: &u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = buffer[..IDENTITY_BYTES as usize / 8].iter().fold(0, mix);
        // Code that `exec` runs is short-lived, and the next such code and everything that it points to can
        // reuse the same addresses, which gives the same hash. Such code begins on line one. So for code on
        // line one, the thorough hash also covers the length and the last bytes of the file name and of the
        // line table.
        if !is_thorough || field(buffer, self.offsets.code_line.wrapping_sub(start)) as u32 != 1 {
            return (hash >> 32) as u32;
        }
        let tail = |object: u64, data: u32| {
            let mut length = [0];
            let mut last = [0];
            memory.copy(object.wrapping_add(self.object_length.into()), &mut length, 8);
            memory.copy(
                object.wrapping_add(data.into()).wrapping_add(length[0]).wrapping_sub(8),
                &mut last,
                8,
            );
            length[0] ^ last[0]
        };
        let file = field(buffer, self.code_file.wrapping_sub(start));
        let table = buffer[IDENTITY_BYTES as usize / 8 - 1];
        let hash = [tail(file, self.string_data), tail(table, self.bytes_data)].iter().fold(hash, mix);
        (hash >> 32) as u32
    }

    /// Reads the frame at `address` into `frame`, and returns the address of its caller. `depth` is zero
    /// for the innermost frame.
    #[inline(always)]
    pub fn read_frame(
        &self,
        memory: &impl ReadMemory,
        address: u64,
        depth: usize,
        buffer: &mut FrameBuffer,
        frame: &mut StackFrame,
    ) -> Option<u64> {
        if !memory.copy(address, buffer, self.frame_bytes % size_of::<FrameBuffer>() as u32) {
            return None;
        }
        let offsets = &self.offsets;
        let caller = field(buffer, offsets.frame_previous);
        let code = untag(field(buffer, offsets.frame_code));
        let instruction = field(buffer, offsets.frame_instruction) as u32;
        *frame = StackFrame {
            code,
            instruction,
            identity: self.identify(memory, code, depth < THOROUGH_FRAMES, buffer),
        };
        Some(caller)
    }

    /// Fills `frames`, from the `innermost` frame to the `outermost` one or else to the end of the chain.
    /// Returns the number of frames, and whether the walk had to stop short. `on_frame` gets each frame's depth and address.
    #[inline(always)]
    pub fn walk_stack(
        &self,
        memory: &impl ReadMemory,
        innermost: u64,
        outermost: u64,
        buffer: &mut FrameBuffer,
        frames: &mut [StackFrame; MAX_FRAMES],
        mut on_frame: impl FnMut(usize, u64),
    ) -> (usize, bool) {
        let mut address = innermost;
        for (depth, frame) in frames.iter_mut().enumerate() {
            if address == 0 {
                return (depth, false);
            }
            let Some(caller) = self.read_frame(memory, address, depth, buffer, frame) else {
                return (depth, true);
            };
            on_frame(depth, address);
            address = if address == outermost { 0 } else { caller };
        }
        (MAX_FRAMES, address != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake_memory::FakeMemory;
    use crate::python::PythonOffsets;

    fn interpreter() -> InterpreterAddresses {
        let offsets = PythonOffsets {
            thread_frame: 16,
            frame_previous: 8,
            frame_instruction: 16,
            ..PythonOffsets::default()
        };
        InterpreterAddresses {
            threads: 8,
            last_holder: 16,
            thread_next: 8,
            frame_bytes: 32,
            offsets,
            ..InterpreterAddresses::default()
        }
    }

    fn walk(memory: &FakeMemory, outermost: u64) -> (Vec<u64>, bool) {
        let mut frames = [StackFrame::default(); MAX_FRAMES];
        let (depth, is_cut) =
            interpreter().walk_stack(memory, 0x100, outermost, &mut [0; 16], &mut frames, |_, _| ());
        (frames[..depth].iter().map(|frame| frame.code).collect(), is_cut)
    }

    #[test]
    fn a_walk_ends_at_the_outermost_frame_or_at_its_limit() {
        let mut memory = FakeMemory::default();
        memory.set(&[(0x100, 0xa1), (0x108, 0x200), (0x200, 0xb0), (0x208, 0x300), (0x300, 0xc0)]);
        assert_eq!(walk(&memory, 0), (vec![0xa0, 0xb0, 0xc0], false));
        assert_eq!(walk(&memory, 0x100), (vec![0xa0], false));
        memory.set(&[(0x308, 0x100)]);
        let (codes, is_cut) = walk(&memory, 0);
        assert_eq!((codes.len(), is_cut), (MAX_FRAMES, true));
    }

    #[test]
    fn a_thread_finds_its_own_state_and_not_that_of_a_thread_it_is_starting() {
        let mut memory = FakeMemory::default();
        let starting = [(0x100, 7), (0x108, 0x200)];
        let other = [(0x200, 9), (0x208, 0x300), (0x210, 0xb)];
        let own = [(0x300, 7), (0x310, 0xa)];
        memory.set(&[&[(8, 0x100), (16, 0x200)][..], &starting, &other, &own].concat());
        let found = [7, 9, 5]
            .map(|pthread| ThreadStateCache::default().innermost(&memory, &interpreter(), pthread, 1 << 40));
        assert_eq!(found, [0xa, 0xb, 0]);
    }
}
