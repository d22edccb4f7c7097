//! The one walker of Python frames. It runs in the kernel, and in perfx for threads that are asleep.

use bytemuck::{Pod, Zeroable};

use super::Landmarks;
use crate::python::{Memory, current_frame, field, untag};

pub const MAX_FRAMES: usize = 128;
const MAX_THREADS_SEARCHED: usize = 256;
/// A thread that runs no Python would otherwise search at each event.
const SEARCH_PAUSE_NS: u64 = 100_000_000;
/// Only the innermost: on Linux 6.1, a branch for every frame takes the verifier past its limit.
const THOROUGH_FRAMES: usize = 3;
const FRAME_WORDS: usize = 16;
/// Those that end with a code object's line table. They hold its first line, its file and its name.
const IDENTITY_BYTES: u32 = 88;

/// Room for a part of a frame or of a code object. The kernel's stack is too small for it.
pub type FrameCopy = [u64; FRAME_WORDS];

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Frame {
    /// No code object, in the frames that the interpreter keeps for itself.
    pub code: u64,
    /// An index before 3.11, and then the low half of an address.
    pub instruction: u32,
    /// The code may be freed before perfx reads its names. See [`Landmarks::identify`].
    pub identity: u32,
}

/// Remembers which of the interpreter's thread states is one thread's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ThreadState {
    /// Only a guess, which is checked at each use.
    pub address: u64,
    searched_ns: u64,
}

impl ThreadState {
    /// The frame that the thread at `pthread` is running; zero if none.
    #[inline(always)]
    pub fn innermost(
        &mut self,
        memory: &impl Memory,
        landmarks: &Landmarks,
        pthread: u64,
        now_ns: u64,
    ) -> u64 {
        // The state of a thread that is being started has its parent's id, and no frame.
        let frame_if_own = |state| {
            let is_own = state != 0 && memory.word(state, landmarks.thread_pthread) == Some(pthread);
            if is_own { current_frame(memory, &landmarks.offsets, state).unwrap_or(0) } else { 0 }
        };
        let mut frame = frame_if_own(self.address);
        if frame != 0 {
            return frame;
        }
        self.address = memory.word(landmarks.last_holder, 0).unwrap_or(0);
        frame = frame_if_own(self.address);
        if frame != 0 {
            return frame;
        }
        self.address = memory.word(landmarks.threads, 0).unwrap_or(0);
        for _ in 0..MAX_THREADS_SEARCHED {
            frame = frame_if_own(self.address);
            if frame != 0 {
                return frame;
            }
            self.address = memory.word(self.address, landmarks.thread_next).unwrap_or(0);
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

impl Landmarks {
    /// A hash of the fields of a code object that never change. From 3.12 one is a serial number.
    #[inline(always)]
    pub fn identify(&self, memory: &impl Memory, code: u64, is_thorough: bool, copy: &mut FrameCopy) -> u32 {
        let start = self.code_line_table.wrapping_sub(IDENTITY_BYTES - 8);
        memory.copy(code.wrapping_add(start.into()), copy, IDENTITY_BYTES);
        let mix = |hash: u64, word: &u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = copy[..IDENTITY_BYTES as usize / 8].iter().fold(0, mix);
        // What `exec` runs begins on line one. It comes and goes, and all that it points at can land where
        // it did before, so the ends of its file's name and of its line table count too.
        if !is_thorough || field(copy, self.offsets.code_line.wrapping_sub(start)) as u32 != 1 {
            return (hash >> 32) as u32;
        }
        let tail = |object: u64, data: u32| {
            let (mut length, mut last) = ([0], [0]);
            memory.copy(object.wrapping_add(self.object_length.into()), &mut length, 8);
            memory.copy(
                object.wrapping_add(data.into()).wrapping_add(length[0]).wrapping_sub(8),
                &mut last,
                8,
            );
            length[0] ^ last[0]
        };
        let (file, table) =
            (field(copy, self.code_file.wrapping_sub(start)), copy[IDENTITY_BYTES as usize / 8 - 1]);
        let hash = [tail(file, self.string_data), tail(table, self.bytes_data)].iter().fold(hash, mix);
        (hash >> 32) as u32
    }

    /// Describes the frame at `address`, and returns its caller.
    #[inline(always)]
    pub fn read_frame(
        &self,
        memory: &impl Memory,
        (address, depth): (u64, usize),
        copy: &mut FrameCopy,
        frame: &mut Frame,
    ) -> Option<u64> {
        if !memory.copy(address, copy, self.frame_bytes % size_of::<FrameCopy>() as u32) {
            return None;
        }
        let offsets = &self.offsets;
        let (caller, code) = (field(copy, offsets.frame_previous), untag(field(copy, offsets.frame_code)));
        let instruction = field(copy, offsets.frame_instruction) as u32;
        *frame =
            Frame { code, instruction, identity: self.identify(memory, code, depth < THOROUGH_FRAMES, copy) };
        Some(caller)
    }

    /// Fills `frames` from the `innermost` to the `outermost`, or else to the end of the chain.
    /// Returns their number, and whether the walk had to stop short.
    #[inline(always)]
    pub fn walk(
        &self,
        memory: &impl Memory,
        (innermost, outermost): (u64, u64),
        copy: &mut FrameCopy,
        frames: &mut [Frame; MAX_FRAMES],
    ) -> (usize, bool) {
        let mut address = innermost;
        for (depth, frame) in frames.iter_mut().enumerate() {
            if address == 0 {
                return (depth, false);
            }
            let Some(caller) = self.read_frame(memory, (address, depth), copy, frame) else {
                return (depth, true);
            };
            address = if address == outermost { 0 } else { caller };
        }
        (MAX_FRAMES, address != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::python::Offsets;
    use crate::watch::fake::FakeMemory;

    fn landmarks() -> Landmarks {
        let offsets =
            Offsets { thread_frame: 16, frame_previous: 8, frame_instruction: 16, ..Offsets::default() };
        Landmarks {
            threads: 8,
            last_holder: 16,
            thread_next: 8,
            frame_bytes: 32,
            offsets,
            ..Landmarks::default()
        }
    }

    fn walk(memory: &FakeMemory, outermost: u64) -> (Vec<u64>, bool) {
        let mut frames = [Frame::default(); MAX_FRAMES];
        let (depth, is_cut) = landmarks().walk(memory, (0x100, outermost), &mut [0; 16], &mut frames);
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
        let (unborn, other, own) = (
            [(0x100, 7), (0x108, 0x200)],
            [(0x200, 9), (0x208, 0x300), (0x210, 0xb)],
            [(0x300, 7), (0x310, 0xa)],
        );
        memory.set(&[&[(8, 0x100), (16, 0x200)][..], &unborn, &other, &own].concat());
        let found = [7, 9, 5]
            .map(|pthread| ThreadState::default().innermost(&memory, &landmarks(), pthread, 1 << 40));
        assert_eq!(found, [0xa, 0xb, 0]);
    }
}
