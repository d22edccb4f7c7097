//! Finds the ways out of a native function.
//!
//! A return probe rewrites the return address, which kills a process that switches stacks or
//! unwinds through it. Plain uprobes on the `ret` instructions do no such harm.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::library::Library;

const MAX_PARTS: usize = 64;
const MAX_PART_BYTES: u64 = 4 << 20;
const MAX_RETURNS: usize = 256;

#[derive(Debug, Default)]
// They are independent findings, not states.
#[allow(clippy::struct_excessive_bools)]
pub struct Exits {
    /// Its own, and those of the code that it jumps to.
    pub returns: Vec<u64>,
    /// It can end by jumping into another library, or where it cannot be followed.
    pub jumps_away: bool,
    /// It has a jump through a pointer that does not look like a `switch`.
    pub jumps_indirectly: bool,
    pub loops_to_entry: bool,
    /// The kernel can emulate its first instruction, and need not single-step it.
    pub has_cheap_entry: bool,
}

impl Exits {
    /// `None` if the code does not decode. A uprobe inside an instruction would corrupt it.
    pub fn of(library: &Library, function: Range<u64>) -> Option<Self> {
        let entry = function.start;
        let (mut exits, mut parts, mut next) = (Self::default(), vec![function], 0);
        while let Some(part) = parts.get(next).cloned() {
            next += 1;
            let bytes =
                (part.end.checked_sub(part.start)? <= MAX_PART_BYTES).then(|| library.bytes(&part))??;
            let mut previous = Instruction::default();
            for instruction in Decoder::with_ip(64, &bytes, part.start, DecoderOptions::NONE) {
                if instruction.is_invalid() || exits.returns.len() > MAX_RETURNS {
                    return None;
                }
                if let Some(target) = exits.note(&instruction, &previous, entry)
                    && !parts.iter().any(|part| part.contains(&target))
                {
                    match library.bounds(target).filter(|_| parts.len() < MAX_PARTS) {
                        Some(part) => parts.push(part),
                        None => exits.jumps_away = true,
                    }
                }
                previous = instruction;
            }
        }
        (exits.returns.len() <= MAX_RETURNS).then_some(exits)
    }

    /// Returns where the instruction jumps to, if that is fixed.
    fn note(&mut self, instruction: &Instruction, previous: &Instruction, entry: u64) -> Option<u64> {
        if instruction.ip() == entry {
            self.has_cheap_entry =
                matches!(instruction.mnemonic(), Mnemonic::Push | Mnemonic::Jmp | Mnemonic::Nop);
        }
        match instruction.flow_control() {
            FlowControl::Return => self.returns.push(instruction.ip()),
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                self.loops_to_entry |= instruction.near_branch_target() == entry;
                return Some(instruction.near_branch_target());
            }
            FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => self.jumps_away = true,
            FlowControl::IndirectBranch => {
                let adds_table_base = previous.mnemonic() == Mnemonic::Add
                    && previous.op1_kind() == OpKind::Register
                    && previous.op0_register() == instruction.op0_register();
                let indexes_table = instruction.memory_index() != Register::None
                    && instruction.memory_base() == Register::None;
                let has_notrack = instruction.segment_prefix() == Register::DS;
                self.jumps_indirectly |= !(adds_table_base || indexes_table || has_notrack);
            }
            _ => {}
        }
        None
    }
}
