//! What perfx tells the helper about the expressions and about the layout of objects.

/// The most steps of a [`Path`], of which the last may be a `len()`.
pub const MAX_STEPS: usize = 9;
pub const MAX_NAME_CHARACTERS: usize = 64;
/// A string or a `bytes` is cut after this many characters.
pub const MAX_VALUE_CHARACTERS: usize = 256;
pub const MAX_PATHS: usize = 256;
pub const MAX_READS_PER_CODE: usize = 20;
/// This is also the number of function ids.
pub const MAX_PLANS: usize = 4_096;

/// The values of [`Step::kind`].
pub mod step_kind {
    /// The path has no more steps.
    pub const END: u32 = 0;
    pub const ATTRIBUTE: u32 = 1;
    /// The step takes an attribute that the object itself stores, whatever its class defines.
    pub const STORED_ATTRIBUTE: u32 = 2;
    /// The step looks a string up in a dict.
    pub const KEY: u32 = 3;
    /// The step takes an item of a tuple or a list, or looks an integer up in a dict.
    pub const INDEX: u32 = 4;
    pub const LENGTH: u32 = 5;
}

/// A string in the form in which Python stores it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Name {
    /// Each process salts its hashes, so perfx writes [`Self::UNHASHED`], and the helper replaces that.
    pub hash: u64,
    pub characters: u32,
    /// The number of bytes in each character, which is the least of 1, 2 and 4 that fits all.
    pub width: u32,
    pub data: [u8; 4 * MAX_NAME_CHARACTERS],
}

impl Name {
    /// Python never gives an object this hash.
    pub const UNHASHED: u64 = u64::MAX;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Step {
    /// The [`step_kind`].
    pub kind: u32,
    pub index: i32,
    /// The attribute's name or the key.
    pub name: Name,
    /// The method by which a subclass of a container would change what the step gives, such as `__len__`.
    pub method: Name,
}

/// The steps that lead from an object to a value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Path {
    pub steps: [Step; MAX_STEPS],
}

/// One value that is read in each call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Read {
    /// The byte offset of the variable in a frame, or [`Self::RESULT`].
    pub variable: u32,
    /// The index in [`Tables::paths`].
    pub path: u16,
    /// The number by which perfx tells this value from the call's others.
    pub label: u16,
}

impl Read {
    /// The path begins at what the call returns.
    pub const RESULT: u32 = 0;
}

/// What is read in the calls of one code object.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Plan {
    /// The address of the code object.
    pub code: u64,
    /// The index, plus one, of the plan for other code of the same function. It is zero if there is none.
    pub next: u32,
    /// This many of `reads` are done as a call starts.
    pub at_start: u16,
    /// This many more are done as it ends.
    pub at_end: u16,
    pub reads: [Read; MAX_READS_PER_CODE],
}

/// The byte offsets of the fields that the [`super::Reader`] needs. perfx's own `Layout` describes each.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ObjectOffsets {
    pub class: u32,
    pub first_field: u32,
    pub length: u32,
    pub tuple_items: u32,
    pub list_items: u32,
    pub bytes_data: u32,
    /// This is zero before 3.12.
    pub integer_tag: u32,
    pub integer_digits: u32,
    pub class_name: u32,
    pub class_flags: u32,
    pub class_basic_size: u32,
    pub class_dict: u32,
    pub class_mro: u32,
    pub class_descriptor_get: u32,
    pub class_dict_offset: u32,
    pub class_shared_keys: u32,
    pub member_definition: u32,
    pub member_kind: u32,
    pub member_offset: u32,
    /// This and the next three are zero in a version that lacks them.
    pub managed_flag: u32,
    pub inline_values_flag: u32,
    pub managed_dict: i32,
    pub managed_values: i32,
    pub dict_keys: u32,
    pub dict_values: u32,
    pub keys_size: u32,
    /// This is zero before 3.11.
    pub keys_kind: u32,
    pub keys_indices: u32,
    pub values_items: u32,
    pub string_length: u32,
    pub string_state: u32,
    pub string_ascii_data: u32,
    pub string_compact_data: u32,
    pub string_kind_bit: u32,
    pub string_compact_bit: u32,
    pub string_ascii_bit: u32,
}

/// The part of the mailbox that holds the expressions. perfx only adds to it, so the helper can read it at any time.
#[repr(C)]
pub struct Tables {
    pub offsets: ObjectOffsets,
    /// The numbers of paths and of plans that are in use. Only perfx uses these.
    pub counts: [u32; 2],
    /// For each function id, the index of its latest plan plus one, or zero.
    pub latest_plans: [u32; MAX_PLANS],
    pub plans: [Plan; MAX_PLANS],
    pub paths: [Path; MAX_PATHS],
}
