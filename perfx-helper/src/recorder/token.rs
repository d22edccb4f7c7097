//! A token identifies a call by one word: its function's id in the top 16 bits, and its frame's address below.

use crate::hook::MAX_IDS;
use crate::python::Object;

#[inline(always)]
pub fn token_of(function: u16, frame: Object) -> u64 {
    u64::from(function) << 48 | frame as u64
}

#[inline]
pub fn function_of(token: u64) -> usize {
    (token >> 48) as usize % MAX_IDS
}

#[inline]
pub fn frame_of(token: u64) -> Object {
    (token << 16 >> 16) as Object
}
