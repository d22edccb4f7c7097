//! Finds the ways out of a native function.
//!
//! A return probe rewrites the return address, which kills a process that switches stacks or
//! unwinds through it. Plain uprobes on the `ret` instructions do no such harm.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::elf::library::Library;

const MAX_PARTS: usize = 64;
const MAX_PART_BYTES: u64 = 4 << 20;
const MAX_RETURNS: usize = 256;
/// An interpreter has a jump for each of its opcodes.
const MAX_DEPARTURES: usize = 4_096;

/// A jump that leaves the code which can be followed in the library's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Departure {
    /// An instruction that runs whenever the function leaves that way.
    pub address: u64,
    /// Where the jump reads its destination, if that is a fixed place, such as a slot of the GOT.
    pub slot: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Exits {
    /// Its own, and those of the code that it jumps to.
    pub returns: Vec<u64>,
    /// It can end by jumping into another library, or to code whose bounds are not known.
    pub jumps_away: bool,
    /// Those jumps, and any through a pointer that does not look like a `switch`.
    pub departures: Vec<Departure>,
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
                if instruction.is_invalid()
                    || exits.returns.len() > MAX_RETURNS
                    || exits.departures.len() > MAX_DEPARTURES
                {
                    return None;
                }
                if let Some(target) = exits.note(&instruction, &previous, entry)
                    && !parts.iter().any(|part| part.contains(&target))
                {
                    match part_at(library, target).filter(|_| parts.len() < MAX_PARTS) {
                        Some(part) => parts.push(part),
                        None => exits.jump_away(target, None),
                    }
                }
                previous = instruction;
            }
        }
        (exits.returns.len() <= MAX_RETURNS).then_some(exits)
    }

    fn jump_away(&mut self, address: u64, slot: Option<u64>) {
        self.jumps_away = true;
        self.departures.push(Departure { address, slot });
    }

    /// Returns where the instruction jumps to, if that is fixed.
    fn note(&mut self, instruction: &Instruction, previous: &Instruction, entry: u64) -> Option<u64> {
        if instruction.ip() == entry {
            self.has_cheap_entry = matches!(instruction.mnemonic(), Mnemonic::Push | Mnemonic::Nop)
                || instruction.is_jmp_short_or_near();
        }
        match instruction.flow_control() {
            FlowControl::Return => self.returns.push(instruction.ip()),
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                self.loops_to_entry |= instruction.near_branch_target() == entry;
                return Some(instruction.near_branch_target());
            }
            FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
                self.jump_away(instruction.ip(), Some(instruction.ip_rel_memory_address()));
            }
            FlowControl::IndirectBranch => {
                let adds_table_base = previous.mnemonic() == Mnemonic::Add
                    && previous.op1_kind() == OpKind::Register
                    && previous.op0_register() == instruction.op0_register();
                let indexes_table = instruction.memory_index() != Register::None
                    && instruction.memory_base() == Register::None;
                let has_notrack = instruction.segment_prefix() == Register::DS;
                if !(adds_table_base || indexes_table || has_notrack) {
                    self.departures.push(Departure { address: instruction.ip(), slot: None });
                }
            }
            _ => {}
        }
        None
    }
}

/// The code that a jump to `address` leads into. A stub of the PLT stands alone, although the
/// unwinding tables describe all the stubs as one function.
pub fn part_at(library: &Library, address: u64) -> Option<Range<u64>> {
    stub_at(library, address).or_else(|| library.bounds(address))
}

fn stub_at(library: &Library, address: u64) -> Option<Range<u64>> {
    const STUB_BYTES: u64 = 16;
    let bytes = library.bytes(&(address..address.checked_add(STUB_BYTES)?))?;
    let mut instructions = Decoder::with_ip(64, &bytes, address, DecoderOptions::NONE).into_iter();
    let jump = instructions.find(|instruction| instruction.mnemonic() != Mnemonic::Endbr64)?;
    let is_stub = jump.flow_control() == FlowControl::IndirectBranch && jump.is_ip_rel_memory_operand();
    is_stub.then(|| address..jump.next_ip())
}
