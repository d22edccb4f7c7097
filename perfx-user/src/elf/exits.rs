//! Finds the instructions by which control leaves a native function.
//!
//! perfx puts plain uprobes on those instructions, and does not use a return probe (a uretprobe). A return
//! probe rewrites the return address, which kills a process that switches stacks or unwinds through the
//! function.

use std::ops::Range;

use super::library::Library;
use crate::arch::{self, Flow, Instruction};

/// The search for a function's exits covers at most this many ranges of code: the function itself, its cold
/// part, and the functions that it tail-calls.
const MAX_RANGES: usize = 64;
const MAX_RANGE_BYTES: u64 = 4 << 20;
const MAX_RETURNS: usize = 256;
/// This limit is high because an interpreter's loop has an indirect jump for each of its opcodes.
const MAX_OUTWARD_JUMPS: usize = 4_096;

/// A jump to code that cannot be followed in the library's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutwardJump {
    /// The address of an instruction that runs whenever the function leaves by this jump.
    pub address: u64,
    /// The address from which the jump reads its destination, such as a slot of the GOT. This is `None` if
    /// the jump reads from no fixed address.
    pub slot: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Exits {
    /// The addresses of the function's return instructions, and of those in the code that it jumps to.
    pub returns: Vec<u64>,
    /// Whether the function can end by jumping into another library, or to code whose bounds are unknown.
    pub jumps_away: bool,
    /// The jumps that set `jumps_away`, and every jump through a pointer that does not look like a `switch`.
    pub outward_jumps: Vec<OutwardJump>,
    /// Whether a jump leads back to the first instruction, so that a hit there need not be a new call.
    pub loops_to_entry: bool,
    /// Whether the kernel can emulate the first instruction, and so need not single-step it.
    pub has_cheap_entry: bool,
}

impl Exits {
    /// Finds the exits of the function at these addresses. Returns `None` if the function exceeds one of the
    /// limits above, or if its code does not decode: a uprobe in the middle of an instruction would corrupt
    /// it.
    pub fn of(library: &Library, function: Range<u64>) -> Option<Self> {
        let entry = function.start;
        let mut exits = Self::default();
        let mut ranges = vec![function];
        let mut next = 0;
        while let Some(range) = ranges.get(next).cloned() {
            next += 1;
            if range.end.checked_sub(range.start)? > MAX_RANGE_BYTES {
                return None;
            }
            let bytes = library.bytes(&range)?;
            for instruction in arch::decode(&bytes, range.start) {
                if instruction.flow == Flow::Invalid
                    || exits.returns.len() > MAX_RETURNS
                    || exits.outward_jumps.len() > MAX_OUTWARD_JUMPS
                {
                    return None;
                }
                exits.add(&instruction, entry);
                if let Flow::Jump { target } = instruction.flow
                    && !ranges.iter().any(|range| range.contains(&target))
                {
                    match code_range_at(library, target) {
                        Some(range) if ranges.len() < MAX_RANGES => ranges.push(range),
                        _ => exits.add_jump_away(target, None),
                    }
                }
            }
        }
        (exits.returns.len() <= MAX_RETURNS).then_some(exits)
    }

    fn add(&mut self, instruction: &Instruction, entry: u64) {
        let address = instruction.address;
        if address == entry {
            self.has_cheap_entry = instruction.is_emulated;
        }
        match instruction.flow {
            Flow::Return => self.returns.push(address),
            Flow::Jump { target } => self.loops_to_entry |= target == entry,
            Flow::JumpThroughSlot { slot } => self.add_jump_away(address, Some(slot)),
            Flow::JumpThroughPointer => self.outward_jumps.push(OutwardJump { address, slot: None }),
            Flow::Local | Flow::Invalid => {}
        }
    }

    fn add_jump_away(&mut self, address: u64, slot: Option<u64>) {
        self.jumps_away = true;
        self.outward_jumps.push(OutwardJump { address, slot });
    }
}

/// Returns the range of code that a jump to `address` leads into. A stub of the PLT is a range of its own,
/// although the unwinding tables describe all the stubs as one function.
pub fn code_range_at(library: &Library, address: u64) -> Option<Range<u64>> {
    plt_stub_at(library, address).or_else(|| library.bounds(address))
}

fn plt_stub_at(library: &Library, address: u64) -> Option<Range<u64>> {
    let bytes = library.bytes(&(address..address.checked_add(arch::PLT_STUB_BYTES)?))?;
    Some(address..arch::plt_stub_end(&bytes, address)?)
}
