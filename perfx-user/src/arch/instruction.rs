//! What perfx needs to know about a machine instruction, on any architecture.

pub struct Instruction {
    pub address: u64,
    pub flow: Flow,
    /// Whether the kernel can emulate the instruction under a uprobe, and so need not single-step it.
    pub is_emulated: bool,
}

/// Where control can go from an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Control stays in the function. Calls, and jumps through the table of a `switch`, are of this kind.
    Local,
    Return,
    /// The instruction jumps to a fixed address, perhaps on a condition.
    Jump {
        target: u64,
    },
    /// The instruction reads its destination from a fixed address, such as a slot of the GOT.
    JumpThroughSlot {
        slot: u64,
    },
    /// The instruction jumps through any other pointer.
    JumpThroughPointer,
    /// The bytes are not an instruction.
    Invalid,
}
