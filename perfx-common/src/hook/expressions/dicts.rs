//! Looks a key up in a dict by its hash, as Python does, but compares keys without calling `__eq__`.

use super::reader::{Memory, Outcome, Reader, class_flag};
use super::report::reason;
use super::tables::Name;

/// A search gives up after this many slots. Only keys that were made to collide can fill so many.
const MAX_PROBES: u32 = 128;
/// These are the marks of a slot that has never been used, and of one whose entry was deleted.
const EMPTY: i64 = -1;
const DELETED: i64 = -2;
const PERTURB_SHIFT: u32 = 5;

#[derive(Clone, Copy)]
pub(super) enum Key<'a> {
    String(&'a Name),
    Integer(i32),
}

impl Key<'_> {
    #[inline]
    fn hash(self) -> u64 {
        match self {
            Self::String(name) => name.hash,
            Self::Integer(-1) => (-2_i64).cast_unsigned(),
            Self::Integer(number) => i64::from(number).cast_unsigned(),
        }
    }
}

/// The hash table in a dict's keys object.
struct Table {
    slots: u64,
    indices: u64,
    entries: u64,
    /// An entry is a hash, a key and a value. From 3.11, a table whose keys are all strings has no hashes.
    has_hashes: bool,
}

/// Returns the number of bytes in each of so many slots.
#[inline]
fn slot_bytes(slots: u64) -> u64 {
    match slots {
        ..=0xff => 1,
        0x100..=0xffff => 2,
        0x1_0000..=0xffff_ffff => 4,
        _ => 8,
    }
}

impl<M: Memory> Reader<'_, M> {
    /// Returns the value of `key` in a dict, or null.
    #[inline]
    pub(super) fn dict_item(&mut self, dict: u64, key: Key) -> Outcome<u64> {
        self.lock(dict)?;
        self.find(self.word(dict, self.offsets.dict_keys)?, self.word(dict, self.offsets.dict_values)?, key)
    }

    /// Returns the value of `key` in a keys object, or null. If `values` is not null, the keys are shared among the
    /// instances of a class, and one instance's values are at that address.
    pub(super) fn find(&self, keys: u64, values: u64, key: Key) -> Outcome<u64> {
        let table = self.table(keys)?;
        let hash = key.hash();
        let mut perturbation = hash;
        let mut slot = hash;
        for _ in 0..MAX_PROBES {
            slot &= table.slots.wrapping_sub(1);
            let index = self.index_in(&table, slot)?;
            if index == EMPTY {
                return Ok(0);
            }
            if index != DELETED {
                let index = index.cast_unsigned();
                let key_offset = if table.has_hashes { 8 } else { 0 };
                let entry = table.entries.wrapping_add(index.wrapping_mul(u64::from(key_offset) + 16));
                let may_match = !table.has_hashes || self.word(entry, 0)? == hash;
                if may_match && self.is_equal(self.word(entry, key_offset)?, key)? {
                    return match values {
                        0 => self.word(entry, key_offset + 8),
                        _ => self.element(values, self.offsets.values_items, index),
                    };
                }
            }
            perturbation >>= PERTURB_SHIFT;
            slot = slot.wrapping_mul(5).wrapping_add(perturbation).wrapping_add(1);
        }
        Err(reason::UNREADABLE)
    }

    #[inline]
    fn table(&self, keys: u64) -> Outcome<Table> {
        let offsets = self.offsets;
        let indices = keys.wrapping_add(offsets.keys_indices.into());
        if offsets.keys_kind == 0 {
            let slots = self.word(keys, offsets.keys_size)?;
            let entries = indices.wrapping_add(slots.wrapping_mul(slot_bytes(slots)));
            return Ok(Table { slots, indices, entries, has_hashes: true });
        }
        // The logarithm of the number of slots comes just before that of their bytes.
        let [slots, bytes] = self.bytes(keys, offsets.keys_size.wrapping_sub(1))?;
        Ok(Table {
            slots: 1_u64.wrapping_shl(slots.into()),
            indices,
            entries: indices.wrapping_add(1_u64.wrapping_shl(bytes.into())),
            has_hashes: self.bytes(keys, offsets.keys_kind)? == [0],
        })
    }

    #[inline]
    fn index_in(&self, table: &Table, slot: u64) -> Outcome<i64> {
        let width = slot_bytes(table.slots);
        let address = table.indices.wrapping_add(slot.wrapping_mul(width));
        Ok(match width {
            1 => i8::from_le_bytes(self.bytes(address, 0)?).into(),
            2 => i16::from_le_bytes(self.bytes(address, 0)?).into(),
            4 => i32::from_le_bytes(self.bytes(address, 0)?).into(),
            _ => i64::from_le_bytes(self.bytes(address, 0)?),
        })
    }

    /// Returns whether `object` is a string or an integer that equals `key`.
    #[inline]
    fn is_equal(&self, object: u64, key: Key) -> Outcome<bool> {
        if object == 0 {
            return Ok(false);
        }
        let flags = self.flags(self.class_of(object)?)?;
        match key {
            Key::Integer(number) => {
                Ok(flags & class_flag::INTEGER != 0 && self.integer(object) == Ok(number.into()))
            }
            Key::String(name) => Ok(flags & class_flag::STRING != 0 && self.has_text(object, name)?),
        }
    }

    #[inline]
    fn has_text(&self, string: u64, name: &Name) -> Outcome<bool> {
        let text = self.string(string)?;
        if text.characters != name.characters as usize || text.width != name.width as usize {
            return Ok(false);
        }
        for (index, &byte) in name.data.iter().take(text.characters * text.width).enumerate() {
            if self.bytes(text.data, index as u32)? != [byte] {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
