//! Looks an attribute up as `object.__getattribute__` does, as far as that needs no code to run.

use super::dicts::Key;
use super::reader::{Memory, Outcome, Reader, class_flag};
use super::report::reason;
use super::tables::Name;

/// These are the C types `T_OBJECT` and `T_OBJECT_EX` of a member. CPython's stable ABI fixes their values.
const OBJECT_MEMBERS: [u32; 2] = [6, 16];
/// The offset of the byte which says that the values inside an instance are still in use.
const INLINE_VALUES_ARE_VALID: u32 = 3;

impl<M: Memory> Reader<'_, M> {
    /// Returns what `object.name` gives, or null.
    #[inline]
    pub(super) fn attribute(&mut self, object: u64, name: &Name) -> Outcome<u64> {
        let class = self.class_of(object)?;
        let in_class = self.inherited(class, name)?;
        let [has_getter, has_setter] = self.descriptor_methods(in_class)?;
        if has_getter && has_setter {
            return self.described_field(object, in_class);
        }
        let stored = self.stored_attribute(object, name)?;
        match stored {
            0 if has_getter => Err(reason::NEEDS_CODE),
            0 => Ok(in_class),
            _ => Ok(stored),
        }
    }

    /// Returns the attribute that an object holds itself, or null.
    #[inline]
    pub(super) fn stored_attribute(&mut self, object: u64, name: &Name) -> Outcome<u64> {
        let offsets = self.offsets;
        let class = self.class_of(object)?;
        let flags = self.flags(class)?;
        if flags & class_flag::CLASS != 0 {
            let found = self.inherited(object, name)?;
            let [has_getter, _] = self.descriptor_methods(found)?;
            return if has_getter { Err(reason::NEEDS_CODE) } else { Ok(found) };
        }
        self.lock(object)?;
        if flags & u64::from(offsets.managed_flag) == 0 {
            return match self.instance_dict(object, class)? {
                0 => Ok(0),
                dict => self.dict_item(dict, Key::String(name)),
            };
        }
        // A "managed" instance has no dict until one is asked for. Until then its values are stored apart from its
        // keys, which belong to the class.
        let word_at = |offset: i32| self.word(object.wrapping_add_signed(offset.into()), 0);
        let values = match word_at(offsets.managed_dict)? {
            0 if flags & u64::from(offsets.inline_values_flag) != 0 => {
                let values = object.wrapping_add(self.word(class, offsets.class_basic_size)?);
                if self.bytes(values, INLINE_VALUES_ARE_VALID)? == [0] { 0 } else { values }
            }
            0 if offsets.managed_values != 0 => word_at(offsets.managed_values)?,
            0 => 0,
            tagged if tagged & 1 == 1 => tagged.wrapping_add(1),
            dict => return self.dict_item(dict, Key::String(name)),
        };
        if values == 0 {
            return Ok(0);
        }
        self.find(self.word(class, offsets.class_shared_keys)?, values, Key::String(name))
    }

    /// Returns the dict of an instance that has a field for one, or null.
    fn instance_dict(&self, object: u64, class: u64) -> Outcome<u64> {
        let offsets = self.offsets;
        let mut offset = self.word(class, offsets.class_dict_offset)?;
        if offset == 0 {
            return Ok(0);
        }
        // A negative offset counts from the end of an object whose size varies, such as a tuple.
        if offset.cast_signed() < 0 {
            let items = self.word(object, offsets.length)?.cast_signed().unsigned_abs();
            let item_size = self.element(class, offsets.class_basic_size, 1)?;
            let size =
                self.word(class, offsets.class_basic_size)?.wrapping_add(items.wrapping_mul(item_size));
            offset = offset.wrapping_add(size.wrapping_add(7) & !7);
        }
        let dict = self.word(object.wrapping_add(offset), 0)?;
        let is_dict = dict != 0 && self.flags(self.class_of(dict)?)? & class_flag::DICT != 0;
        Ok(if is_dict { dict } else { 0 })
    }

    /// Returns what a class or one of its bases defines under `name`, or null.
    #[inline]
    fn inherited(&mut self, class: u64, name: &Name) -> Outcome<u64> {
        for base in self.bases(class)? {
            let found = self.defined_in(self.word(base, 0)?, name)?;
            if found != 0 {
                return Ok(found);
            }
        }
        Ok(0)
    }

    /// Returns what the body of one class defines under `name`, or null. From 3.12 a built-in class has no dict
    /// of its own, and so defines nothing here.
    #[inline]
    pub(super) fn defined_in(&mut self, class: u64, name: &Name) -> Outcome<u64> {
        match self.word(class, self.offsets.class_dict)? {
            0 => Ok(0),
            dict => self.dict_item(dict, Key::String(name)),
        }
    }

    /// Returns whether an object, which may be null, has `__get__`, and whether it has `__set__`.
    #[inline]
    fn descriptor_methods(&self, object: u64) -> Outcome<[bool; 2]> {
        if object == 0 {
            return Ok([false; 2]);
        }
        let class = self.class_of(object)?;
        let has_slot =
            |index| self.element(class, self.offsets.class_descriptor_get, index).map(|slot| slot != 0);
        Ok([has_slot(0)?, has_slot(1)?])
    }

    /// Returns the slot, or the field of a named tuple, that `descriptor` stands for.
    fn described_field(&mut self, object: u64, descriptor: u64) -> Outcome<u64> {
        let offsets = self.offsets;
        let class = self.class_of(descriptor)?;
        if self.is_native_class(class, b"member_descriptor\0")? {
            return self.member(object, descriptor);
        }
        if !self.is_native_class(class, b"_collections._tuplegetter\0")?
            && !self.is_native_class(class, b"collections._tuplegetter\0")?
        {
            return Err(reason::NEEDS_CODE);
        }
        let index = self.word(descriptor, offsets.first_field)?.cast_signed();
        if index < 0 || self.flags(self.class_of(object)?)? & class_flag::TUPLE == 0 {
            return Err(reason::WRONG_CLASS);
        }
        self.item(object, object.wrapping_add(offsets.tuple_items.into()), index)
    }

    fn member(&mut self, object: u64, descriptor: u64) -> Outcome<u64> {
        let offsets = self.offsets;
        // A program can put one class's descriptor in another, whose instances lack the field.
        let owner = self.word(descriptor, offsets.first_field)?;
        if !self.bases(self.class_of(object)?)?.any(|base| self.word(base, 0) == Ok(owner)) {
            return Err(reason::WRONG_CLASS);
        }
        let definition = self.word(descriptor, offsets.member_definition)?;
        if !OBJECT_MEMBERS.contains(&u32::from_le_bytes(self.bytes(definition, offsets.member_kind)?)) {
            return Err(reason::NEEDS_CODE);
        }
        self.lock(object)?;
        self.word(object.wrapping_add(self.word(definition, offsets.member_offset)?), 0)
    }
}
