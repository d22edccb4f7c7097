//! Takes an item or the length of a built-in container.

use super::dicts::Key;
use super::reader::{Memory, Outcome, Reader, class_flag};
use super::report::reason;
use super::tables::{Name, Step, step_kind};

impl<M: Memory> Reader<'_, M> {
    /// Returns the item that a step's key or index selects, or null.
    #[inline]
    pub(super) fn subscript(&mut self, object: u64, step: &Step) -> Outcome<u64> {
        let offsets = self.offsets;
        let class = self.class_of(object)?;
        self.check_not_overridden(class, &step.method)?;
        let flags = self.flags(class)?;
        let is_index = step.kind == step_kind::INDEX;
        if flags & class_flag::DICT != 0 {
            return self.dict_item(
                object,
                if is_index { Key::Integer(step.index) } else { Key::String(&step.name) },
            );
        }
        if is_index && flags & class_flag::TUPLE != 0 {
            return self.item(object, object.wrapping_add(offsets.tuple_items.into()), step.index.into());
        }
        if is_index && flags & class_flag::LIST != 0 {
            self.lock(object)?;
            return self.item(object, self.word(object, offsets.list_items)?, step.index.into());
        }
        Err(reason::WRONG_CLASS)
    }

    /// Returns one of the `items` of a tuple or a list, or null. A negative index counts from the end.
    #[inline]
    pub(super) fn item(&self, sequence: u64, items: u64, index: i64) -> Outcome<u64> {
        let length = self.word(sequence, self.offsets.length)?.cast_signed();
        let position = if index < 0 { length.wrapping_add(index) } else { index };
        if (0..length).contains(&position) { self.element(items, 0, position.cast_unsigned()) } else { Ok(0) }
    }

    #[inline]
    pub(super) fn length(&mut self, object: u64, method: &Name) -> Outcome<i64> {
        const SIZED: u64 =
            class_flag::LIST | class_flag::TUPLE | class_flag::BYTES | class_flag::STRING | class_flag::DICT;
        let class = self.class_of(object)?;
        self.check_not_overridden(class, method)?;
        // All of these keep their length in the same place, but a set first counts its deleted items too.
        let offset = if self.flags(class)? & SIZED != 0
            || self.derives_from(class, b"bytearray\0")?
            || self.derives_from(class, b"collections.deque\0")?
        {
            self.offsets.length
        } else if self.derives_from(class, b"set\0")? || self.derives_from(class, b"frozenset\0")? {
            self.offsets.length.wrapping_add(8)
        } else {
            return Err(reason::WRONG_CLASS);
        };
        self.word(object, offset).map(u64::cast_signed)
    }

    /// Fails if Python code defines `method` for the class, since what is stored may then not be what Python gives.
    #[inline]
    fn check_not_overridden(&mut self, class: u64, method: &Name) -> Outcome<()> {
        if self.is_native(class)? {
            return Ok(());
        }
        for base in self.bases(class)? {
            let base = self.word(base, 0)?;
            if self.is_native(base)? {
                // Python takes the method of a built-in container before that of any base which follows it.
                if self.word(base, self.offsets.class_basic_size)? > self.offsets.first_field.into() {
                    break;
                }
            } else if self.defined_in(base, method)? != 0 {
                return Err(reason::NEEDS_CODE);
            }
        }
        Ok(())
    }
}
