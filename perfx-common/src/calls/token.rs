//! Tokens, which identify the calls that are in flight within a process.

/// Packs a function id and the address of a call's frame into one word. Zero means "no call".
///
/// Frame addresses are reused, so the same token can later belong to another call.
#[inline(always)]
pub fn token(frame: u64, function: u16) -> u64 {
    u64::from(function) << 48 | frame_of(frame)
}

/// Returns the address of the frame in a token.
#[inline(always)]
pub fn frame_of(token: u64) -> u64 {
    token & ((1 << 48) - 1)
}

/// Returns the function id in a token.
#[inline(always)]
pub fn function_of(token: u64) -> u16 {
    (token >> 48) as u16
}
