//! Decodes machine code, to find where control goes.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use crate::arch::instruction::{Flow, Instruction};

/// No stub of the PLT is longer than this.
pub const PLT_STUB_BYTES: u64 = 16;

/// Decodes `bytes`, which are loaded at `address`.
pub fn decode(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let mut previous = iced_x86::Instruction::default();
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().map(move |current| {
        let flow = flow_of(&current, &previous);
        previous = current;
        let is_emulated =
            matches!(current.mnemonic(), Mnemonic::Push | Mnemonic::Nop) || current.is_jmp_short_or_near();
        Instruction { address: current.ip(), flow, is_emulated }
    })
}

fn flow_of(current: &iced_x86::Instruction, previous: &iced_x86::Instruction) -> Flow {
    if current.is_invalid() {
        return Flow::Invalid;
    }
    match current.flow_control() {
        FlowControl::Return => Flow::Return,
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            Flow::Jump { target: current.near_branch_target() }
        }
        FlowControl::IndirectBranch if current.is_ip_rel_memory_operand() => {
            Flow::JumpThroughSlot { slot: current.ip_rel_memory_address() }
        }
        FlowControl::IndirectBranch if !is_switch(current, previous) => Flow::JumpThroughPointer,
        _ => Flow::Local,
    }
}

/// Returns whether an indirect jump has one of the forms that compilers give to a `switch`.
fn is_switch(jump: &iced_x86::Instruction, previous: &iced_x86::Instruction) -> bool {
    let adds_table_base = previous.mnemonic() == Mnemonic::Add
        && previous.op1_kind() == OpKind::Register
        && previous.op0_register() == jump.op0_register();
    let indexes_table = jump.memory_index() != Register::None && jump.memory_base() == Register::None;
    let has_notrack_prefix = jump.segment_prefix() == Register::DS;
    adds_table_base || indexes_table || has_notrack_prefix
}

/// If `bytes`, which are loaded at `address`, start with a stub of the PLT, returns the stub's end.
pub fn plt_stub_end(bytes: &[u8], address: u64) -> Option<u64> {
    let mut instructions = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter();
    let jump = instructions.find(|instruction| instruction.mnemonic() != Mnemonic::Endbr64)?;
    let is_stub = jump.flow_control() == FlowControl::IndirectBranch && jump.is_ip_rel_memory_operand();
    is_stub.then(|| jump.next_ip())
}
