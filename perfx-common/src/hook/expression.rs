//! The expressions that the helper evaluates, and their values.

pub const MAX_EXPRESSIONS: usize = 256;
/// The size of a string that is an expression's value, beyond which it is cut short.
pub const VALUE_BYTES: usize = 256;

/// What the text of [`super::action::VALUE`] holds.
pub mod value_kind {
    /// A string in UTF-8.
    pub const STRING: u8 = 0;
    /// A signed number of eight bytes.
    pub const INTEGER: u8 = 1;
    /// The address of any other object.
    pub const ADDRESS: u8 = 2;
}

/// The values of [`ExpressionStep::kind`].
pub mod step_kind {
    /// The expression has no more steps.
    pub const END: u32 = 0;
    pub const ATTRIBUTE: u32 = 1;
    /// The step looks a string up in a dict.
    pub const KEY: u32 = 2;
    /// The step takes an item of a tuple or a list.
    pub const INDEX: u32 = 3;
}

/// A path from one of a frame's variables to a value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Expression {
    /// The address of the code object.
    pub code: u64,
    /// The byte offset of the variable in a frame of that code.
    pub variable: u32,
    /// The number by which perfx tells this expression's values from the others'.
    pub label: u32,
    pub steps: [ExpressionStep; 8],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ExpressionStep {
    /// The [`step_kind`].
    pub kind: u32,
    pub index: i32,
    /// The attribute's name or the key, which ends with NUL.
    pub name: [u8; 64],
}
