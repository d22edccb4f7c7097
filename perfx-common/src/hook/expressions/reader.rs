//! Defines the [`Reader`], which follows a path and reads the value at its end.

use super::report::reason;
use super::tables::{MAX_VALUE_CHARACTERS, ObjectOffsets, Path, Step, step_kind};

/// The flags of a class. CPython's stable ABI fixes their values.
pub(super) mod class_flag {
    pub const IMMUTABLE: u64 = 1 << 8;
    pub const HEAP: u64 = 1 << 9;
    pub const INTEGER: u64 = 1 << 24;
    pub const LIST: u64 = 1 << 25;
    pub const TUPLE: u64 = 1 << 26;
    pub const BYTES: u64 = 1 << 27;
    pub const STRING: u64 = 1 << 28;
    pub const DICT: u64 = 1 << 29;
    pub const CLASS: u64 = 1 << 31;
}

/// The most classes in a method resolution order.
const MAX_BASES: u64 = 64;
const BITS_PER_DIGIT: u32 = 30;

/// The memory that the objects are in.
pub trait Memory {
    fn read<const BYTES: usize>(&self, address: u64) -> Option<[u8; BYTES]>;

    /// Keeps other threads from changing the object for as long as this memory is in use, so that what the object
    /// refers to stays alive. Returns false if that cannot be done just now.
    fn lock(&mut self, object: u64) -> bool;
}

/// The characters of a string or a `bytes`, which are still in the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text {
    pub data: u64,
    /// The number of characters, which is at most [`MAX_VALUE_CHARACTERS`].
    pub characters: usize,
    /// The number of bytes in each character, which is at most four.
    pub width: usize,
    pub is_cut: bool,
}

impl Text {
    #[inline]
    fn new(data: u64, length: u64, width: usize) -> Self {
        let limit = MAX_VALUE_CHARACTERS as u64;
        Self { data, characters: length.min(limit) as usize, width, is_cut: length > limit }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    None,
    Bool(bool),
    Integer(i64),
    /// The bits of a float.
    Float(u64),
    String(Text),
    Bytes(Text),
    /// The address of an object of any other class.
    Object(u64),
}

/// Why a path leads to no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The [`reason`].
    pub reason: u8,
    /// The index of the step that failed, or the number of steps if the value itself cannot be read.
    pub step: u8,
    /// The object that the reader had reached, or zero.
    pub object: u64,
}

/// An error is a [`reason`].
pub(super) type Outcome<T> = Result<T, u8>;

pub struct Reader<'a, M> {
    pub memory: M,
    pub offsets: &'a ObjectOffsets,
}

impl<M: Memory> Reader<'_, M> {
    /// Follows `path` from `object`, which may be null.
    #[inline]
    pub fn evaluate(&mut self, mut object: u64, path: &Path) -> Result<Value, Failure> {
        if object == 0 {
            return Err(Failure { reason: reason::UNBOUND, step: 0, object });
        }
        let mut taken = 0;
        for step in path.steps.iter().take_while(|step| step.kind != step_kind::END) {
            let failure = move |reason| Failure { reason, step: taken, object };
            if step.kind == step_kind::LENGTH {
                return self.length(object, &step.method).map(Value::Integer).map_err(failure);
            }
            object = self.follow(object, step).map_err(failure)?;
            taken = taken.wrapping_add(1);
        }
        self.value(object).map_err(|reason| Failure { reason, step: taken, object })
    }

    /// Returns the value of a variable whose slot holds `object`, or null if it is unbound. A variable that a nested
    /// function uses is kept in a cell.
    #[inline]
    pub fn variable(&mut self, object: u64) -> Result<u64, Failure> {
        let mut read = || {
            if object == 0 || !self.is_native_class(self.class_of(object)?, b"cell\0")? {
                return Ok(object);
            }
            self.lock(object)?;
            self.word(object, self.offsets.first_field)
        };
        read().map_err(|reason| Failure { reason, step: 0, object: 0 })
    }

    /// Returns the address of the name of an object's class, which ends with NUL.
    pub fn class_name(&self, object: u64) -> Option<u64> {
        self.word(self.class_of(object).ok()?, self.offsets.class_name).ok()
    }

    #[inline]
    fn follow(&mut self, object: u64, step: &Step) -> Outcome<u64> {
        let found = match step.kind {
            step_kind::ATTRIBUTE => self.attribute(object, &step.name)?,
            step_kind::STORED_ATTRIBUTE => self.stored_attribute(object, &step.name)?,
            _ => self.subscript(object, step)?,
        };
        if found == 0 { Err(reason::MISSING) } else { Ok(found) }
    }

    /// Reads an object. An instance of a subclass is read as one of its built-in base.
    #[inline]
    fn value(&self, object: u64) -> Outcome<Value> {
        let offsets = self.offsets;
        let class = self.class_of(object)?;
        let flags = self.flags(class)?;
        if flags & class_flag::STRING != 0 {
            return self.string(object).map(Value::String);
        }
        if flags & class_flag::INTEGER != 0 {
            let number = self.integer(object)?;
            let is_bool = self.is_native_class(class, b"bool\0")?;
            return Ok(if is_bool { Value::Bool(number != 0) } else { Value::Integer(number) });
        }
        if flags & class_flag::BYTES != 0 {
            let data = object.wrapping_add(offsets.bytes_data.into());
            return Ok(Value::Bytes(Text::new(data, self.word(object, offsets.length)?, 1)));
        }
        if self.is_native_class(class, b"NoneType\0")? {
            return Ok(Value::None);
        }
        if self.derives_from(class, b"float\0")? {
            return self.word(object, offsets.first_field).map(Value::Float);
        }
        Ok(Value::Object(object))
    }

    #[inline]
    pub(super) fn string(&self, object: u64) -> Outcome<Text> {
        let offsets = self.offsets;
        let state = u32::from_le_bytes(self.bytes(object, offsets.string_state)?);
        let is_set = |bit: u32| state.wrapping_shr(bit) & 1 == 1;
        let data = if !is_set(offsets.string_compact_bit) {
            // An instance of a subclass keeps its characters apart, and has a pointer in their place.
            self.word(object, offsets.string_compact_data)?
        } else if is_set(offsets.string_ascii_bit) {
            object.wrapping_add(offsets.string_ascii_data.into())
        } else {
            object.wrapping_add(offsets.string_compact_data.into())
        };
        let width = state.wrapping_shr(offsets.string_kind_bit) & 7;
        if data == 0 || !matches!(width, 1 | 2 | 4) {
            return Err(reason::UNREADABLE);
        }
        Ok(Text::new(data, self.word(object, offsets.string_length)?, width as usize))
    }

    #[inline]
    pub(super) fn integer(&self, object: u64) -> Outcome<i64> {
        let offsets = self.offsets;
        // Before 3.12 the number of digits carries the sign. Later the sign is in the tag's low two bits.
        let (digits, is_negative) = if offsets.integer_tag == 0 {
            let size = self.word(object, offsets.length)?.cast_signed();
            (size.unsigned_abs(), size < 0)
        } else {
            let tag = self.word(object, offsets.integer_tag)?;
            (tag >> 3, tag & 3 == 2)
        };
        if digits > 3 {
            return Err(reason::TOO_LARGE);
        }
        let mut magnitude = 0_i128;
        for index in (0..digits).rev() {
            let digit = self.bytes(object.wrapping_add(4 * index), offsets.integer_digits)?;
            magnitude = magnitude << BITS_PER_DIGIT | i128::from(u32::from_le_bytes(digit));
        }
        i64::try_from(if is_negative { -magnitude } else { magnitude }).map_err(|_| reason::TOO_LARGE)
    }

    #[inline]
    pub(super) fn bytes<const BYTES: usize>(&self, address: u64, offset: u32) -> Outcome<[u8; BYTES]> {
        self.memory.read(address.wrapping_add(offset.into())).ok_or(reason::UNREADABLE)
    }

    #[inline]
    pub(super) fn word(&self, address: u64, offset: u32) -> Outcome<u64> {
        self.bytes(address, offset).map(u64::from_le_bytes)
    }

    /// Reads one word of the array at `offset` from `address`.
    #[inline]
    pub(super) fn element(&self, address: u64, offset: u32, index: u64) -> Outcome<u64> {
        self.word(address.wrapping_add(index.wrapping_mul(8)), offset)
    }

    #[inline]
    pub(super) fn lock(&mut self, object: u64) -> Outcome<()> {
        if self.memory.lock(object) { Ok(()) } else { Err(reason::LOCKED) }
    }

    #[inline]
    pub(super) fn class_of(&self, object: u64) -> Outcome<u64> {
        self.word(object, self.offsets.class)
    }

    #[inline]
    pub(super) fn flags(&self, class: u64) -> Outcome<u64> {
        self.word(class, self.offsets.class_flags)
    }

    /// Returns whether a class is written in C. Only the name of such a class says what its instances look like.
    #[inline]
    pub(super) fn is_native(&self, class: u64) -> Outcome<bool> {
        Ok(self.flags(class)? & (class_flag::HEAP | class_flag::IMMUTABLE) != class_flag::HEAP)
    }

    /// Returns whether a class is written in C and has this `name`, which ends with NUL.
    #[inline]
    pub(super) fn is_native_class(&self, class: u64, name: &[u8]) -> Outcome<bool> {
        let found = self.word(class, self.offsets.class_name)?;
        for (index, &letter) in name.iter().enumerate() {
            if self.bytes(found, index as u32)? != [letter] {
                return Ok(false);
            }
        }
        self.is_native(class)
    }

    /// Returns the addresses of the words that hold a class's method resolution order.
    #[inline]
    pub(super) fn bases(&self, class: u64) -> Outcome<impl Iterator<Item = u64> + use<M>> {
        let order = self.word(class, self.offsets.class_mro)?;
        let count = if order == 0 { 0 } else { self.word(order, self.offsets.length)? };
        if count > MAX_BASES {
            return Err(reason::UNREADABLE);
        }
        let items = order.wrapping_add(self.offsets.tuple_items.into());
        Ok((0..count).map(move |index| items.wrapping_add(8 * index)))
    }

    /// Returns whether a class is, or inherits from, the class with this `name` that is written in C.
    pub(super) fn derives_from(&self, class: u64, name: &[u8]) -> Outcome<bool> {
        for base in self.bases(class)? {
            if self.is_native_class(self.word(base, 0)?, name)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
