//! Reads dictionaries.

use perfx_common::python::ReadMemory as _;

use super::heap::{Heap, Object};

const MAX_ENTRIES: u64 = 200_000;

/// A dictionary's keys with their values, in the order of insertion.
pub type Entries = Vec<(Object, Object)>;

impl Heap<'_> {
    pub fn dict_entries(&self, dict: Object) -> Option<Entries> {
        if !self.is_dict(dict) {
            return None;
        }
        let layout = &self.layout.dict;
        self.keys_entries(self.memory.word(dict.0, layout.keys)?, self.memory.word(dict.0, layout.values)?)
    }

    /// Reads the entries of a keys object. If `values` is not null, the keys are shared among the instances
    /// of a class, and one instance's values are in the values object at that address.
    pub fn keys_entries(&self, keys: u64, values: u64) -> Option<Entries> {
        let memory = &self.memory;
        let layout = &self.layout.dict;
        let used = memory.word(keys, layout.used).filter(|&used| used <= MAX_ENTRIES)? as usize;
        let start = keys.wrapping_add(layout.indices.into()).wrapping_add(self.index_bytes(keys)?);
        // An entry is a hash, a key and a value. From 3.11, a table whose keys are all strings has no hashes.
        let has_hashes = match layout.kind {
            Some(kind) => memory.byte(keys, kind)? == 0,
            None => true,
        };
        let stride = if has_hashes { 3 } else { 2 };
        let words: Vec<u64> = memory.array(start, used * stride)?;
        let separate_values: Vec<u64> = if values == 0 {
            Vec::new()
        } else {
            memory.array(values.wrapping_add(layout.values_items.into()), used)?
        };
        let mut entries = Entries::new();
        for (index, entry) in words.chunks_exact(stride).enumerate() {
            let key = entry[stride - 2];
            let value = separate_values.get(index).copied().unwrap_or(entry[stride - 1]);
            // A deleted entry keeps its place, with a null key or value.
            if key != 0 && value != 0 {
                entries.push((Object(key), Object(value)));
            }
        }
        Some(entries)
    }

    /// Returns the size of the hash index, which comes before the entries in a keys object.
    fn index_bytes(&self, keys: u64) -> Option<u64> {
        let layout = &self.layout.dict;
        if layout.kind.is_some() {
            return 1_u64.checked_shl(self.memory.byte(keys, layout.size)?);
        }
        let slots = self.memory.word(keys, layout.size)?;
        let slot_bytes = match slots {
            ..=0xff => 1,
            0x100..=0xffff => 2,
            _ => 4,
        };
        slots.checked_mul(slot_bytes)
    }

    /// Returns the value whose key is the string `name`.
    pub fn find_key(&self, entries: &Entries, name: &str) -> Option<Object> {
        self.find_keys(entries, &[name]).next()
    }

    /// Returns the values whose keys are among `names`.
    ///
    /// The target salts its string hashes, so perfx cannot use the hash index and compares every key.
    pub fn find_keys(&self, entries: &Entries, names: &[&str]) -> impl Iterator<Item = Object> {
        entries.iter().filter(move |&&(key, _)| self.match_key(key, names).is_some()).map(|&(_, value)| value)
    }

    /// Returns the one of the `names` that `key` is equal to.
    pub fn match_key<'n>(&self, key: Object, names: &[&'n str]) -> Option<&'n str> {
        let length = self.string_length(key);
        names.iter().copied().find(|name| self.is_string_of_length(key, length, name))
    }

    /// Returns whether `object` is a string that equals `text`.
    pub fn is_string(&self, object: Object, text: &str) -> bool {
        self.is_string_of_length(object, self.string_length(object), text)
    }

    /// The `length` that was read from `object` rules out most strings, and its raw bytes rule out nearly all
    /// the rest.
    fn is_string_of_length(&self, object: Object, length: Option<u64>, text: &str) -> bool {
        let data = object.0.wrapping_add(self.layout.string.ascii_data.into());
        length == Some(text.chars().count() as u64)
            && (!text.is_ascii() || self.memory.array(data, text.len()).as_deref() == Some(text.as_bytes()))
            && self.string(object).as_deref() == Some(text)
    }

    pub fn dict_item(&self, dict: Object, name: &str) -> Option<Object> {
        self.find_key(&self.dict_entries(dict)?, name)
    }

    /// Returns the entries whose keys are strings, with those keys read.
    pub fn with_string_keys(&self, entries: Entries) -> impl Iterator<Item = (String, Object)> {
        entries.into_iter().filter_map(|(key, value)| Some((self.string(key)?, value)))
    }
}
