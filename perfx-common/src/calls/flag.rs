//! The bits of [`super::InFlightCall::flags`] and [`super::CallEvent::flags`].

/// The call ended with an exception.
pub const RAISED: u16 = 1;
/// The call runs inside another call of the same function.
pub const RECURSIVE: u16 = 2;
/// Only the call's wall time is known, because the engine cannot see its suspensions or an event was missed.
pub const WALL_TIME_ONLY: u16 = 4;
/// The call tree was too large or too deep to hold the call.
pub const OFF_TREE: u16 = 8;
/// The hit that started the call may not have been a real start. The call is reported only if its end
/// confirms it.
pub const TENTATIVE: u16 = 16;
/// The call does not count as an active child of its parent, because it has yielded or is [`TENTATIVE`]. An
/// active child's time is left out of its parent's self time.
pub const DETACHED: u16 = 32;
/// The function is native code, and not Python.
pub const NATIVE: u16 = 64;
/// The call has been suspended at an `await` at least once.
pub const AWAITED: u16 = 128;
/// Garbage collections on the call's thread can be counted.
pub const SEES_COLLECTIONS: u16 = 256;
/// The call took no trap, so its faults, bytes, memory, collections and counters are not known.
pub const NO_RESOURCES: u16 = 512;
/// The call's time off the CPU is known only as a whole, which stands in `blocked_ns`.
pub const CPU_TIME_ONLY: u16 = 1024;
/// Marks may have been dropped during the call, because user space had fallen behind.
pub const MARKS_LOST: u16 = 2048;
/// A wait in the call got no mark, because of the overhead guard.
pub const WAIT_UNMARKED: u16 = 4096;
