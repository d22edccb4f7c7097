//! Finds the traced caller of a call by walking the thread's frames.

use super::site::{WatchSite, WindowStart};
use crate::arch::DEBUG_REGISTERS;
use crate::calls;
use crate::python::{ReadMemory, current_frame, untag};

/// The most frames that are searched for a traced caller.
const MAX_CALLER_DISTANCE: usize = 200;

/// Returns the token of the nearest traced call among the callers of `frame`, or zero if there is none.
#[inline(always)]
pub fn traced_caller(
    memory: &impl ReadMemory,
    site: &WatchSite,
    window_start: &WindowStart,
    frame: u64,
) -> Option<u64> {
    let offsets = &site.offsets;
    let mut below = current_frame(memory, offsets, memory.word(site.gil_holder, 0)?)?;
    if below == frame {
        below = memory.word(below, offsets.frame_previous)?;
    }
    for _ in 0..MAX_CALLER_DISTANCE {
        if below == 0 {
            break;
        }
        let code = untag(memory.word(below, offsets.frame_code)?);
        if let Some(index) = window_start.codes.iter().position(|&traced| traced == code) {
            return Some(calls::token(below, window_start.functions[index % DEBUG_REGISTERS]));
        }
        below = memory.word(below, offsets.frame_previous)?;
    }
    Some(0)
}
