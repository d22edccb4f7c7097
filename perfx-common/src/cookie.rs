//! The flags in a uprobe's cookie, which is the number that user space gives a probe and that the kernel
//! program reads at each hit.
//!
//! The low 16 bits hold no flags, and each kernel program gives them its own meaning. For a native function
//! they hold its function id.

/// The probe is on a function's first instruction. A probe without this flag is on one of its exits.
pub const ENTRY: u64 = 1 << 16;
/// A loop in the function leads back to its first instruction, so a hit there may not be a new call.
pub const LOOPS_TO_ENTRY: u64 = 1 << 17;
/// The probe is a return probe, which fires after the return address has been popped. Only the functions of
/// GPU drivers get one.
pub const AFTER_RETURN: u64 = 1 << 18;
/// The kernel must single-step the probed instruction, which costs more than emulating it.
pub const STEPPED: u64 = 1 << 19;
/// The probe is on a jump into code whose exits have no probes, so the end of the call will not be seen.
pub const UNTRACED_JUMP: u64 = 1 << 20;
