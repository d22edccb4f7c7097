//! What a uprobe on native code means. Its cookie holds a function and these bits.

/// On the first instruction. The others are on the ways out.
pub const ENTRY: u64 = 1 << 16;
/// A loop leads back to the first instruction, so a hit there may be no new call.
pub const LOOPS_TO_ENTRY: u64 = 1 << 17;
/// A return probe, which fires once the return address has been popped. Only GPU drivers get one.
pub const AFTER_RETURN: u64 = 1 << 18;
/// The kernel must single-step the instruction.
pub const STEPPED: u64 = 1 << 19;
/// On a jump into code whose end has no probe.
pub const DEPARTURE: u64 = 1 << 20;
