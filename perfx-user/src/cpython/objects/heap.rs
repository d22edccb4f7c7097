//! Defines [`Heap`], and reads the basic objects: classes, strings, integers, tuples, lists and sets.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use perfx_common::python::ReadMemory as _;

use crate::cpython::layout::Layout;
use crate::process::Memory;

const MAX_STRING_CHARACTERS: u64 = 4096;
pub const MAX_TUPLE_ITEMS: u64 = 65_536;
const MAX_SET_SLOTS: u64 = 1 << 20;
const MAX_CACHED_CLASSES: usize = 65_536;
const MAX_CLASS_NAME_BYTES: usize = 128;

// These are flags of a class. CPython's stable ABI fixes their values.
const HEAP_TYPE: u64 = 1 << 9;
const INTEGER: u64 = 1 << 24;
const LIST: u64 = 1 << 25;
const TUPLE: u64 = 1 << 26;
const STRING: u64 = 1 << 28;
const DICT: u64 = 1 << 29;
const TYPE: u64 = 1 << 31;

/// The address of what should be a Python object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Object(pub u64);

pub struct Class {
    pub object: Object,
    pub name: String,
    pub flags: u64,
}

impl Class {
    pub fn is_builtin(&self, name: &str) -> bool {
        !self.is_heap_type() && self.name == name
    }

    /// Returns whether the class was created at run time, as are all that are written in Python and some in
    /// C.
    pub fn is_heap_type(&self) -> bool {
        self.flags & HEAP_TYPE != 0
    }
}

/// A view of the target's objects. Create a new one for each task, because `memory` allows only a limited
/// number of reads, and the classes that have been read stay cached. Its methods return `None` for whatever
/// cannot be read.
pub struct Heap<'a> {
    pub memory: Memory,
    pub layout: &'a Layout,
    classes: RefCell<HashMap<Object, Rc<Class>>>,
}

impl<'a> Heap<'a> {
    pub fn new(memory: Memory, layout: &'a Layout) -> Self {
        Self { memory, layout, classes: RefCell::default() }
    }

    /// Returns the object that a field points at, or `None` for a null pointer.
    pub fn field(&self, object: Object, offset: u32) -> Option<Object> {
        self.memory.word(object.0, offset).filter(|&address| address != 0).map(Object)
    }

    /// Follows a linked list by the pointer at offset `next`, and ends where the list loops. The caller must still
    /// bound its length.
    pub fn linked_list(&self, first: Option<u64>, next: u32) -> impl Iterator<Item = u64> {
        let mut seen = HashSet::new();
        let links = std::iter::successors(first, move |&link| self.memory.word(link, next));
        links.take_while(move |&link| link != 0 && seen.insert(link))
    }

    pub fn class_of(&self, object: Object) -> Option<Rc<Class>> {
        self.class(self.field(object, self.layout.object.class)?)
    }

    /// Reads `object`, which is itself a class.
    pub fn class(&self, object: Object) -> Option<Rc<Class>> {
        if let Some(class) = self.classes.borrow().get(&object) {
            return Some(Rc::clone(class));
        }
        let name = self
            .memory
            .c_string(self.memory.word(object.0, self.layout.class.name)?, MAX_CLASS_NAME_BYTES)?;
        let flags = self.memory.word(object.0, self.layout.class.flags)?;
        let class = Rc::new(Class { object, name: String::from_utf8_lossy(&name).into_owned(), flags });
        if self.classes.borrow().len() < MAX_CACHED_CLASSES {
            self.classes.borrow_mut().insert(object, Rc::clone(&class));
        }
        Some(class)
    }

    /// Returns whether the class of `object` is exactly the built-in class of this name.
    pub fn is_a(&self, object: Object, builtin: &str) -> bool {
        self.class_of(object).is_some_and(|class| class.is_builtin(builtin))
    }

    fn has_flag(&self, object: Object, flag: u64) -> bool {
        self.class_of(object).is_some_and(|class| class.flags & flag != 0)
    }

    pub fn is_class(&self, object: Object) -> bool {
        self.has_flag(object, TYPE)
    }

    pub fn is_dict(&self, object: Object) -> bool {
        self.has_flag(object, DICT)
    }

    pub fn tuple(&self, object: Object) -> Option<Vec<Object>> {
        let length = self.memory.word(object.0, self.layout.object.length)?;
        if !self.has_flag(object, TUPLE) || length > MAX_TUPLE_ITEMS {
            return None;
        }
        let items = self
            .memory
            .array(object.0.wrapping_add(self.layout.object.tuple_items.into()), length as usize)?;
        Some(items.into_iter().map(Object).collect())
    }

    pub fn is_sequence(&self, object: Object) -> bool {
        self.has_flag(object, TUPLE | LIST)
    }

    /// Returns the items of a tuple or a list. A long list is cut at [`MAX_TUPLE_ITEMS`].
    pub fn sequence(&self, object: Object) -> Option<Vec<Object>> {
        if !self.has_flag(object, LIST) {
            return self.tuple(object);
        }
        let length = self.memory.word(object.0, self.layout.object.length)?.min(MAX_TUPLE_ITEMS);
        let items = self.field(object, self.layout.object.list_items)?;
        Some(self.memory.array(items.0, length as usize)?.into_iter().map(Object).collect())
    }

    /// Returns one item of a tuple or a list. A negative index counts from the end.
    pub fn item(&self, sequence: Object, index: i32) -> Option<Object> {
        let layout = &self.layout.object;
        let items = if self.has_flag(sequence, LIST) {
            self.field(sequence, layout.list_items)?.0
        } else if self.has_flag(sequence, TUPLE) {
            sequence.0.wrapping_add(layout.tuple_items.into())
        } else {
            return None;
        };
        let length = self.memory.word(sequence.0, layout.length)?;
        let position = if index < 0 { length.checked_add_signed(index.into())? } else { index as u64 };
        if position >= length {
            return None;
        }
        self.field(Object(items.wrapping_add(position.wrapping_mul(8))), 0)
    }

    /// Returns the items of a `set` or a `frozenset`.
    pub fn set_items(&self, set: Object) -> Option<Vec<Object>> {
        let layout = &self.layout.object;
        if !self.is_a(set, "set") && !self.is_a(set, "frozenset") {
            return None;
        }
        let mask = self.memory.word(set.0, layout.set_mask).filter(|&mask| mask < MAX_SET_SLOTS)?;
        let slots: Vec<[u64; 2]> =
            self.memory.array(self.field(set, layout.set_table)?.0, mask as usize + 1)?;
        // A slot is an item and its hash. The slot of a removed item has the hash -1.
        let used = slots.into_iter().filter(|&[item, hash]| item != 0 && hash != u64::MAX);
        Some(used.map(|[item, _]| Object(item)).collect())
    }

    /// Reads a `float` or an `int`.
    pub fn number(&self, object: Object) -> Option<f64> {
        if self.is_a(object, "float") {
            return self.memory.word(object.0, self.layout.object.first_field).map(f64::from_bits);
        }
        self.integer(object).map(|integer| integer as f64)
    }

    /// Reads an `int` or a `bool`. Returns `None` for one that does not fit.
    pub fn integer(&self, object: Object) -> Option<i64> {
        let layout = &self.layout.object;
        if !self.has_flag(object, INTEGER) {
            return None;
        }
        // Before 3.12 the number of digits carries the sign. Later the sign is in the tag's low two bits.
        let (count, is_negative) = if let Some(offset) = layout.integer_tag {
            let tag = self.memory.word(object.0, offset)?;
            (tag >> 3, tag & 3 == 2)
        } else {
            let size = self.memory.word(object.0, layout.length)?.cast_signed();
            (size.unsigned_abs(), size < 0)
        };
        if count > 3 {
            return None;
        }
        let digits: Vec<u32> =
            self.memory.array(object.0.wrapping_add(layout.integer_digits.into()), count as usize)?;
        let magnitude = digits.iter().rev().fold(0, |sum, &digit| sum << 30 | i128::from(digit));
        i64::try_from(if is_negative { -magnitude } else { magnitude }).ok()
    }

    /// Returns whether the object is a set that holds an item, or that still has the slot of a removed one.
    pub fn is_used_set(&self, object: Object) -> bool {
        // A set counts those slots in `fill`, which lies where a tuple has its length.
        let fill = self.memory.word(object.0, self.layout.object.length);
        self.is_a(object, "set") && fill.is_some_and(|fill| fill > 0)
    }

    /// Returns the items of the tuple in a field, or no items if the field holds anything else.
    pub fn tuple_in(&self, object: Object, offset: u32) -> Vec<Object> {
        self.field(object, offset).and_then(|tuple| self.tuple(tuple)).unwrap_or_default()
    }

    pub fn string_length(&self, object: Object) -> Option<u64> {
        self.memory.word(object.0, self.layout.string.length)
    }

    /// Reads a `str`, which is cut at [`MAX_STRING_CHARACTERS`].
    pub fn string(&self, object: Object) -> Option<String> {
        self.string_cut_at(object, MAX_STRING_CHARACTERS)
    }

    pub fn string_cut_at(&self, object: Object, max_characters: u64) -> Option<String> {
        let layout = &self.layout.string;
        let state = self.memory.int(object.0, layout.state)?;
        if !self.has_flag(object, STRING) || state >> layout.compact_bit & 1 == 0 {
            return None;
        }
        let length = self.string_length(object)?.min(max_characters) as usize;
        let header = if state >> layout.ascii_bit & 1 == 1 { layout.ascii_data } else { layout.compact_data };
        let data = object.0.wrapping_add(header.into());
        // The kind is the number of bytes in each character.
        let code_points: Vec<u32> = match state >> layout.kind_bit & 7 {
            1 => self.memory.array::<u8>(data, length)?.into_iter().map(u32::from).collect(),
            2 => self.memory.array::<u16>(data, length)?.into_iter().map(u32::from).collect(),
            4 => self.memory.array(data, length)?,
            _ => return None,
        };
        let character = |point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
        let text: String = code_points.into_iter().map(character).collect();
        self.memory.count_copy(text.len());
        Some(text)
    }
}
