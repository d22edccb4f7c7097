//! Looks up attributes as Python would, but without running any code.

use std::collections::HashSet;

use perfx_common::python::ReadMemory as _;

use super::dict::Entries;
use super::heap::{Heap, Object};

const MAX_BASES: usize = 256;
const MAX_SUBCLASSES: usize = 512;
/// These are the C types `T_OBJECT` and `T_OBJECT_EX` of a member. CPython's stable ABI fixes their values.
const OBJECT_MEMBERS: [i32; 2] = [6, 16];

pub struct Attribute {
    pub value: Object,
    /// The class whose body defines the attribute, or `None` if the object itself holds it.
    pub defined_in: Option<Object>,
}

impl Heap<'_> {
    /// Returns what `vars(object)` holds.
    pub fn own_entries(&self, object: Object) -> Entries {
        if self.is_class(object) {
            return self
                .field(object, self.layout.class.dict)
                .and_then(|dict| self.dict_entries(dict))
                .unwrap_or_default();
        }
        self.instance_entries(object).unwrap_or_default()
    }

    fn instance_entries(&self, object: Object) -> Option<Entries> {
        let memory = &self.memory;
        let layout = &self.layout.class;
        let class = self.class_of(object)?;
        let Some(managed) =
            self.layout.instance.as_ref().filter(|instance| class.flags & instance.managed_flag != 0)
        else {
            return self.dict_entries(self.instance_dict(object)?);
        };
        // A "managed" instance has no dictionary until one is asked for. Until then its values are stored
        // apart from its keys, which belong to the class.
        let word_at = |offset| memory.word(object.0.wrapping_add_signed(offset), 0);
        let values = match word_at(managed.dict)? {
            0 if managed.inline_values_flag.is_some_and(|flag| class.flags & flag != 0) => {
                object.0.wrapping_add(memory.word(class.object.0, layout.basic_size)?)
            }
            0 => word_at(managed.values?)?,
            tagged if tagged & 1 == 1 => tagged.wrapping_add(1),
            dict => return self.dict_entries(Object(dict)),
        };
        self.keys_entries(memory.word(class.object.0, layout.shared_keys)?, values)
    }

    /// Returns the dictionary of a module, a function, or any other object that has a field for one.
    pub fn instance_dict(&self, object: Object) -> Option<Object> {
        let offset = self.memory.word(self.class_of(object)?.object.0, self.layout.class.dict_offset)?;
        self.field(object, u32::try_from(offset).ok().filter(|&offset| offset != 0)?)
    }

    pub fn own_attribute(&self, object: Object, name: &str) -> Option<Object> {
        self.find_key(&self.own_entries(object), name)
    }

    pub fn own_string(&self, object: Object, name: &str) -> Option<String> {
        self.string(self.own_attribute(object, name)?)
    }

    /// Returns the classes that a look-up on `object` searches, in order: its method resolution order.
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
            let value = self.own_attribute(class, name).or_else(|| self.private_attribute(class, name))?;
            Some(Attribute { value, defined_in: Some(class) })
        })
    }

    /// Returns what `object.name` gives, or `None` if only running code could tell, as for a property. A
    /// method is returned as its plain function.
    pub fn attribute_value(&self, object: Object, name: &str) -> Option<Object> {
        if name == "__class__" {
            return self.field(object, self.layout.object.class);
        }
        if name == "__qualname__" && self.is_a(object, "function") {
            return self.field(object, self.layout.function.qualified_name);
        }
        let Attribute { value, defined_in } = self.attribute(object, name)?;
        let class = self.class_of(value)?;
        let is_descriptor = self.field(class.object, self.layout.class.descriptor_get).is_some();
        if defined_in.is_none() || !is_descriptor || class.is_builtin("function") {
            return Some(value);
        }
        if self.is_class(object) {
            return None;
        }
        match class.name.as_str() {
            "member_descriptor" => self.member(object, value),
            // This is a field of a named tuple. The descriptor holds the field's index.
            "_collections._tuplegetter" | "collections._tuplegetter" => {
                self.item(object, self.memory.int(value.0, self.layout.object.first_field)?)
            }
            _ => None,
        }
    }

    /// Returns the field of `object` that a member descriptor describes, if that field holds an object.
    fn member(&self, object: Object, descriptor: Object) -> Option<Object> {
        let layout = &self.layout.member;
        let definition = self.field(descriptor, layout.definition)?.0;
        if !OBJECT_MEMBERS.contains(&self.memory.int(definition, layout.kind)?) {
            return None;
        }
        self.field(object, u32::try_from(self.memory.word(definition, layout.offset)?).ok()?)
    }

    /// Looks up a name such as `__secret`, which Python stores as `_Class__secret`.
    fn private_attribute(&self, class: Object, name: &str) -> Option<Object> {
        if !name.starts_with("__") || name.ends_with("__") {
            return None;
        }
        let mangled = format!("_{}{name}", self.class(class)?.name.trim_start_matches('_'));
        self.own_attribute(class, &mangled)
    }

    /// Returns one of a property's three functions, by the name of its attribute or of its decorator.
    pub fn accessor(&self, property: Object, name: &str) -> Option<Object> {
        let accessors = [["fget", "getter"], ["fset", "setter"], ["fdel", "deleter"]];
        let index = accessors.iter().position(|names| names.contains(&name))? as u32;
        if !self.derives_from(property, &["property"]) {
            return None;
        }
        self.field(property, self.layout.object.first_field + 8 * index)
    }

    pub fn is_module(&self, object: Object) -> bool {
        self.derives_from(object, &["module"])
    }

    /// Returns the `__getattr__` of a module or of its class, if it has one.
    pub fn lazy_getter(&self, module: Object) -> Option<Object> {
        if !self.is_module(module) {
            return None;
        }
        Some(self.attribute(module, "__getattr__")?.value)
    }

    /// Returns whether `importlib.util.LazyLoader` has yet to run the module's code.
    pub fn is_deferred(&self, module: Object) -> bool {
        self.class_of(module).is_some_and(|class| {
            class.name == "_LazyModule"
                && self.own_string(class.object, "__module__").as_deref() == Some("importlib.util")
        })
    }

    /// Returns whether `object` is an instance of a class in `names`, all of which are classes written in C.
    pub fn derives_from(&self, object: Object, names: &[&str]) -> bool {
        !self.is_a(object, "function")
            && !self.is_class(object)
            && self.bases(object).into_iter().filter_map(|base| self.class(base)).any(|base| {
                // A class that is written in Python can have any undotted name, so such a name matches only a
                // built-in class.
                names.iter().any(|name| base.is_builtin(name) || name.contains('.') && base.name == *name)
            })
    }

    /// Returns whether `object` can be called, or is a descriptor, which may return something callable.
    pub fn is_callable(&self, object: Object) -> bool {
        let slots = [self.layout.class.call, self.layout.class.descriptor_get];
        self.class_of(object)
            .is_some_and(|class| slots.iter().any(|&slot| self.field(class.object, slot).is_some()))
    }

    pub fn attribute_names(&self, object: Object) -> Vec<String> {
        let holders = std::iter::once(object).chain(self.bases(object));
        holders
            .flat_map(|holder| self.with_string_keys(self.own_entries(holder)))
            .map(|(name, _)| name)
            .collect()
    }

    /// Returns the subclasses of `class`, at any depth, that do not override `name`.
    pub fn subclasses_inheriting(&self, class: Object, name: &str) -> Vec<Object> {
        let mut classes = vec![class];
        let mut seen = HashSet::new();
        let mut next = 0;
        while let Some(&parent) = classes.get(next) {
            next += 1;
            let weak_references =
                self.field(parent, self.layout.class.subclasses).and_then(|dict| self.dict_entries(dict));
            for (_, reference) in weak_references.unwrap_or_default() {
                if seen.len() < MAX_SUBCLASSES
                    && let Some(child) = self.field(reference, self.layout.object.weak_referent)
                    && self.is_class(child)
                    && seen.insert(child)
                    && self.attribute(child, name).is_some_and(|found| found.defined_in == Some(class))
                {
                    classes.push(child);
                }
            }
        }
        classes.split_off(1)
    }
}
