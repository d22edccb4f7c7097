//! Reads dictionaries.

use perfx_common::python::Memory as _;

use super::heap::{Heap, Object};

const MAX_ENTRIES: u64 = 200_000;

/// Keys and their values, in order.
pub type Entries = Vec<(Object, Object)>;

impl Heap<'_> {
    pub fn entries(&self, dict: Object) -> Option<Entries> {
        if !self.is_dict(dict) {
            return None;
        }
        let layout = &self.layout.dict;
        self.table(self.memory.word(dict.0, layout.keys)?, self.memory.word(dict.0, layout.values)?)
    }

    /// The entries of a keys object. Instances share keys and keep their `values` apart.
    pub fn table(&self, keys: u64, values: u64) -> Option<Entries> {
        let (memory, layout) = (&self.memory, &self.layout.dict);
        let used = memory.word(keys, layout.used).filter(|&used| used <= MAX_ENTRIES)? as usize;
        let (index_bytes, has_hashes) = if let Some(kind) = layout.kind {
            (1_u64.checked_shl(memory.byte(keys, layout.size)?)?, memory.byte(keys, kind)? == 0)
        } else {
            let slots = memory.word(keys, layout.size)?;
            let slot_bytes = match slots {
                ..=0xff => 1,
                0x100..=0xffff => 2,
                _ => 4,
            };
            (slots.checked_mul(slot_bytes)?, true)
        };
        let stride = if has_hashes { 3 } else { 2 };
        let start = keys.wrapping_add(layout.indices.into()).wrapping_add(index_bytes);
        let words: Vec<u64> = memory.array(start, used * stride)?;
        let apart: Vec<u64> = if values == 0 {
            Vec::new()
        } else {
            memory.array(values.wrapping_add(layout.values_items.into()), used)?
        };
        let entries = words.chunks_exact(stride).enumerate().map(|(index, entry)| {
            (Object(entry[stride - 2]), Object(apart.get(index).copied().unwrap_or(entry[stride - 1])))
        });
        Some(entries.filter(|(key, value)| key.0 != 0 && value.0 != 0).collect())
    }

    pub fn find(&self, entries: &Entries, name: &str) -> Option<Object> {
        self.find_all(entries, &[name]).next()
    }

    /// Compares every key, since the target's hashes are salted. Most take one read, and few over two.
    pub fn find_all(&self, entries: &Entries, names: &[&str]) -> impl Iterator<Item = Object> {
        let is_wanted = move |key: Object| {
            let length = self.text_length(key);
            let data = key.0.wrapping_add(self.layout.string.ascii_data.into());
            names.iter().filter(|name| length == Some(name.chars().count() as u64)).any(|&name| {
                (!name.is_ascii() || self.memory.array(data, name.len()).as_deref() == Some(name.as_bytes()))
                    && self.text(key).as_deref() == Some(name)
            })
        };
        entries.iter().filter(move |&&(key, _)| is_wanted(key)).map(|&(_, value)| value)
    }

    pub fn item(&self, dict: Object, name: &str) -> Option<Object> {
        self.find(&self.entries(dict)?, name)
    }

    /// The entries whose keys are strings.
    pub fn named(&self, entries: Entries) -> impl Iterator<Item = (String, Object)> {
        entries.into_iter().filter_map(|(key, value)| Some((self.text(key)?, value)))
    }
}
