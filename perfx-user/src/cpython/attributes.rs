//! Looks up attributes as Python would, short of running any code.

use std::collections::HashSet;

use perfx_common::python::Memory as _;

use super::dict::Entries;
use super::heap::{Heap, Object};

const MAX_BASES: usize = 256;
const MAX_SUBCLASSES: usize = 512;

pub struct Attribute {
    pub value: Object,
    /// The class whose body defines it, unless the object itself holds it.
    pub defined_in: Option<Object>,
}

impl Heap<'_> {
    /// What `vars(object)` holds.
    pub fn own_entries(&self, object: Object) -> Entries {
        if self.is_class(object) {
            return self
                .field(object, self.layout.class.dict)
                .and_then(|dict| self.entries(dict))
                .unwrap_or_default();
        }
        self.instance_entries(object).unwrap_or_default()
    }

    fn instance_entries(&self, object: Object) -> Option<Entries> {
        let (memory, layout) = (&self.memory, &self.layout.class);
        let class = self.class_of(object)?;
        let Some(managed) =
            self.layout.instance.as_ref().filter(|instance| class.flags & instance.managed_flag != 0)
        else {
            return self.entries(self.instance_dict(object)?);
        };
        let before = |offset| memory.word(object.0.wrapping_add_signed(offset), 0);
        let values = match before(managed.dict)? {
            0 if managed.inline_values_flag.is_some_and(|flag| class.flags & flag != 0) => {
                object.0.wrapping_add(memory.word(class.object.0, layout.basic_size)?)
            }
            0 => before(managed.values?)?,
            tagged if tagged & 1 == 1 => tagged.wrapping_add(1),
            dict => return self.entries(Object(dict)),
        };
        self.table(memory.word(class.object.0, layout.shared_keys)?, values)
    }

    /// The dictionary of a module, a function, or any other object that has a field for one.
    pub fn instance_dict(&self, object: Object) -> Option<Object> {
        let offset = self.memory.word(self.class_of(object)?.object.0, self.layout.class.dict_offset)?;
        self.field(object, u32::try_from(offset).ok().filter(|&offset| offset != 0)?)
    }

    pub fn own_attribute(&self, object: Object, name: &str) -> Option<Object> {
        self.find(&self.own_entries(object), name)
    }

    pub fn own_text(&self, object: Object, name: &str) -> Option<String> {
        self.text(self.own_attribute(object, name)?)
    }

    /// The classes that a look-up on `object` searches, in order.
    pub fn bases(&self, object: Object) -> Vec<Object> {
        let class =
            if self.is_class(object) { Some(object) } else { self.field(object, self.layout.object.class) };
        let mut bases = class.map(|class| self.tuple_in(class, self.layout.class.mro)).unwrap_or_default();
        bases.truncate(MAX_BASES);
        bases
    }

    pub fn attribute(&self, object: Object, name: &str) -> Option<Attribute> {
        if !self.is_class(object)
            && let Some(value) = self.own_attribute(object, name)
        {
            return Some(Attribute { value, defined_in: None });
        }
        self.bases(object).into_iter().find_map(|class| {
            let mangled = || {
                let is_private = name.starts_with("__") && !name.ends_with("__");
                let class_name = is_private.then(|| self.class(class))??.name.clone();
                self.own_attribute(class, &format!("_{}{name}", class_name.trim_start_matches('_')))
            };
            Some(Attribute {
                value: self.own_attribute(class, name).or_else(mangled)?,
                defined_in: Some(class),
            })
        })
    }

    pub fn attribute_names(&self, object: Object) -> Vec<String> {
        let holders = std::iter::once(object).chain(self.bases(object));
        holders.flat_map(|holder| self.named(self.own_entries(holder))).map(|(name, _)| name).collect()
    }

    /// The subclasses of `class` that do not override `name`.
    pub fn heirs(&self, class: Object, name: &str) -> Vec<Object> {
        let (mut heirs, mut seen) = (vec![class], HashSet::new());
        let mut next = 0;
        while let Some(&parent) = heirs.get(next) {
            next += 1;
            let references =
                self.field(parent, self.layout.class.subclasses).and_then(|dict| self.entries(dict));
            for (_, reference) in references.unwrap_or_default() {
                if seen.len() < MAX_SUBCLASSES
                    && let Some(child) = self.field(reference, self.layout.object.weak_referent)
                    && self.is_class(child)
                    && seen.insert(child)
                    && self.attribute(child, name).is_some_and(|found| found.defined_in == Some(class))
                {
                    heirs.push(child);
                }
            }
        }
        heirs.split_off(1)
    }
}
