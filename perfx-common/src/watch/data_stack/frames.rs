//! Reads a thread's data stack, to find where the frames that are linked into its chain of calls end.

use crate::python::{PythonOffsets, ReadMemory, field, untag};
use crate::watch::site::WatchSite;

/// The most shim frames that are skipped. The interpreter puts a shim under each call from C. Several in a
/// row arise only from destructors that run while a frame is cleared.
const MAX_SHIMS: usize = 32;
/// The most generator frames that are skipped on the way to a frame on the data stack.
const MAX_GENERATORS: usize = 8;
/// What [`linked_end`] returns if there are more generator frames than that.
pub(super) const TOO_DEEP: u64 = u64::MAX;
/// The value of the `owner` field in a frame that lies on the data stack.
pub(super) const OWNED_BY_THREAD: u32 = 0;

/// A buffer for part of a thread state, a frame or a code object.
///
/// Reads take most of a hit's time, and reading 200 bytes costs little more than reading 8. So all that is
/// needed of a structure is read at once.
pub type ReadBuffer = [u64; 32];

/// What the rule needs from the state of the thread that holds the GIL.
pub(super) struct ThreadState {
    /// The innermost linked frame.
    pub current: u64,
    pub stack_top: u64,
    /// Whether an exception is set.
    pub is_raised: bool,
}

impl ThreadState {
    #[inline(always)]
    pub fn read(memory: &impl ReadMemory, site: &WatchSite, buffer: &mut ReadBuffer) -> Option<Self> {
        let offsets = &site.offsets;
        let first = offsets.thread_frame;
        let top = offsets.thread_stack_top.wrapping_sub(first);
        let exception = offsets.thread_exception.wrapping_sub(first);
        let start = memory.word(site.gil_holder, 0)?.wrapping_add(first.into());
        if !memory.copy(start, buffer, top.max(exception).wrapping_add(8)) {
            return None;
        }
        let current = match offsets.thread_has_cframe {
            0 => buffer[0],
            _ => memory.word(buffer[0], offsets.cframe_frame)?,
        };
        Some(Self { current, stack_top: field(buffer, top), is_raised: field(buffer, exception) != 0 })
    }
}

/// Reads a frame into `buffer`, without its locals, and returns its owner.
#[inline(always)]
fn read_frame(
    memory: &impl ReadMemory,
    offsets: &PythonOffsets,
    frame: u64,
    buffer: &mut ReadBuffer,
) -> Option<u32> {
    if !memory.copy(frame, buffer, offsets.frame_locals) {
        return None;
    }
    Some((field(buffer, offsets.frame_owner) as u8).into())
}

/// Returns the first frame that runs Python code, from `frame` outwards, and that frame's owner. The frame
/// is left in `buffer`.
///
/// Shims can be linked between a call's start and its end. So the rule skips them, in order to find the
/// same caller at both hits.
#[inline(always)]
pub(super) fn skip_shims(
    memory: &impl ReadMemory,
    site: &WatchSite,
    mut frame: u64,
    buffer: &mut ReadBuffer,
) -> Option<(u64, u32)> {
    let offsets = &site.offsets;
    for _ in 0..=MAX_SHIMS {
        if frame == 0 {
            return Some((0, OWNED_BY_THREAD));
        }
        let owner = read_frame(memory, offsets, frame, buffer)?;
        let is_shim = offsets.first_shim_owner != 0 && owner >= offsets.first_shim_owner
            || site.none != 0 && untag(field(buffer, offsets.frame_function)) == site.none;
        if !is_shim {
            return Some((frame, owner));
        }
        frame = field(buffer, offsets.frame_previous);
    }
    None
}

/// Returns the address at which the topmost linked frame on the data stack ends, or zero if there is none.
///
/// The search begins at `frame`, which must be in `buffer`. It skips the frames of generators, which do not
/// lie on the data stack.
#[inline(always)]
pub(super) fn linked_end(
    memory: &impl ReadMemory,
    offsets: &PythonOffsets,
    mut frame: u64,
    mut owner: u32,
    buffer: &mut ReadBuffer,
) -> Option<u64> {
    let mut generators = 0;
    while frame != 0 && owner != OWNED_BY_THREAD {
        if generators == MAX_GENERATORS {
            return Some(TOO_DEEP);
        }
        generators += 1;
        frame = field(buffer, offsets.frame_previous);
        if frame != 0 {
            owner = read_frame(memory, offsets, frame, buffer)?;
        }
    }
    if frame == 0 {
        return Some(0);
    }
    let sizes = untag(field(buffer, offsets.frame_code)).wrapping_add(offsets.code_stack_size.into());
    let local_count = offsets.code_local_count.wrapping_sub(offsets.code_stack_size);
    if !memory.copy(sizes, buffer, local_count.wrapping_add(4)) {
        return None;
    }
    let slots = u64::from(buffer[0] as u32) + u64::from(field(buffer, local_count) as u32);
    Some(frame.wrapping_add(u64::from(offsets.frame_locals) + 8 * slots))
}

/// Returns whether the fields that the rule reads together lie close enough, and in the order that it
/// expects.
pub fn supports_layout(offsets: &PythonOffsets) -> bool {
    let follows =
        |first: u32, next: u32| (first..=first + size_of::<ReadBuffer>() as u32 - 8).contains(&next);
    follows(offsets.thread_frame, offsets.thread_stack_top)
        && follows(offsets.thread_frame, offsets.thread_exception)
        && follows(offsets.code_stack_size, offsets.code_local_count)
        && follows(0, offsets.frame_locals)
        && offsets.frame_code.max(offsets.frame_previous) < offsets.frame_instruction
}
