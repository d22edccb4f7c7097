//! Searches the objects that a wrapper keeps alive for the function that it stands for.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use perfx_common::python::Memory as _;

use super::heap::{Heap, Object};

const MAX_FIELDS: u64 = 32;

/// What each kind of reference adds to an object's distance. The search opens the nearest object
/// first, so the references through which decorators usually keep their function are the shortest.
const TO_WRAPPER_OR_CONTAINER: u32 = 1;
const TO_CLASS: u32 = 2;
const TO_PLAIN_OBJECT: u32 = 4;
const TO_PLAIN_FUNCTION: u32 = 6;
const THROUGH_GLOBAL: u32 = 2;

/// The limits of one search.
#[derive(Clone, Copy)]
pub struct Effort {
    objects: usize,
    distance: u32,
}

impl Effort {
    /// For an object that is probably no wrapper.
    pub const SLIGHT: Self = Self { objects: 128, distance: 3 };
    /// For the attributes of a class. Most descriptors wrap nothing, and a program has thousands.
    pub const METHOD: Self = Self { objects: 256, distance: 6 };
    pub const USUAL: Self = Self { objects: 1_024, distance: 12 };
    /// For one name that the user has given, when nothing else has found its function.
    pub const THOROUGH: Self = Self { objects: 4_096, distance: 24 };
}

/// A function that a search has come to.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub function: Object,
    /// The loosest reference on the way to it.
    pub link: Link,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// A closure's cell, or an attribute or a field of a callable object.
    Direct,
    /// A container's item, a class's attribute, a default argument or an instance's class.
    Indirect,
    Global,
}

impl Heap<'_> {
    /// The nearest function that `is_wanted`, among those that `roots` refer to at any depth.
    pub fn search(
        &self,
        roots: &[Object],
        effort: Effort,
        mut is_wanted: impl FnMut(Candidate) -> bool,
    ) -> Option<Object> {
        let mut seen: HashSet<Object> = roots.iter().copied().collect();
        // The second number keeps objects of one distance in the order in which they were found.
        let mut queue: BinaryHeap<_> =
            roots.iter().enumerate().map(|(order, root)| Reverse((0, order, root.0, Link::Direct))).collect();
        while let Some(Reverse((distance, _, holder, way))) = queue.pop() {
            // One large table must not use up the whole search.
            for (object, link) in self.references(Object(holder)).into_iter().take(effort.objects / 2) {
                if seen.len() >= effort.objects {
                    return None;
                }
                if !seen.insert(object) {
                    continue;
                }
                let way = way.max(link);
                if self.is_a(object, "function") && is_wanted(Candidate { function: object, link: way }) {
                    return Some(object);
                }
                let Some(step) = self.step_to(object) else { continue };
                let distance = distance + step + if link == Link::Global { THROUGH_GLOBAL } else { 0 };
                if distance <= effort.distance {
                    let way = if step == TO_WRAPPER_OR_CONTAINER { way } else { way.max(Link::Indirect) };
                    queue.push(Reverse((distance, seen.len(), object.0, way)));
                }
            }
        }
        None
    }

    /// `None` if nothing that `object` refers to can be a wrapped function.
    fn step_to(&self, object: Object) -> Option<u32> {
        let class = self.class_of(object)?;
        if class.is_builtin("function") {
            let has_closure = self.field(object, self.layout.function.closure).is_some();
            return Some(if has_closure { TO_WRAPPER_OR_CONTAINER } else { TO_PLAIN_FUNCTION });
        }
        if self.is_class(object) {
            return self.class(object)?.is_heap_type().then_some(TO_CLASS);
        }
        if self.is_dict(object) || self.is_sequence(object) || self.is_callable(object) {
            return Some(TO_WRAPPER_OR_CONTAINER);
        }
        (class.is_heap_type() || class.name == "types.SimpleNamespace").then_some(TO_PLAIN_OBJECT)
    }

    fn references(&self, object: Object) -> Vec<(Object, Link)> {
        let linked = |objects: Vec<Object>, link| objects.into_iter().map(move |object| (object, link));
        let attributes = || self.own_entries(object).into_iter().map(|(_, value)| value).collect();
        if self.is_a(object, "function") {
            let layout = &self.layout.function;
            let defaults = [layout.defaults, layout.keyword_defaults]
                .into_iter()
                .filter_map(|offset| self.items(self.field(object, offset)?));
            // `__wrapped__` does not show that a function calls another, as the rest may.
            let attributes = self.named(self.own_entries(object)).filter(|(name, _)| name != "__wrapped__");
            return linked(self.closure(object), Link::Direct)
                .chain(linked(attributes.map(|(_, value)| value).collect(), Link::Direct))
                .chain(linked(defaults.flatten().collect(), Link::Indirect))
                .chain(linked(self.globals_used_by(object).unwrap_or_default(), Link::Global))
                .collect();
        }
        if self.is_class(object) {
            return linked(attributes(), Link::Indirect).collect();
        }
        if let Some(items) = self.items(object) {
            return linked(items, Link::Indirect).collect();
        }
        if self.is_module(object) {
            return Vec::new();
        }
        let class = self.field(object, self.layout.object.class);
        linked(attributes(), Link::Direct)
            .chain(linked(self.fields(object), Link::Direct))
            .chain(linked(class.into_iter().collect(), Link::Indirect))
            .collect()
    }

    /// The values of a dictionary, or the items of a tuple or a list.
    fn items(&self, container: Object) -> Option<Vec<Object>> {
        match self.entries(container) {
            Some(entries) => Some(entries.into_iter().map(|(_, value)| value).collect()),
            None => self.sequence(container),
        }
    }

    pub fn closure(&self, function: Object) -> Vec<Object> {
        let cells = self.tuple_in(function, self.layout.function.closure);
        cells.into_iter().filter_map(|cell| self.field(cell, self.layout.object.first_field)).collect()
    }

    /// The values of the globals that a function's code names.
    pub fn globals_used_by(&self, function: Object) -> Option<Vec<Object>> {
        let code = self.field(function, self.layout.function.code)?;
        let names: HashSet<Object> = self.tuple_in(code, self.layout.code.names).into_iter().collect();
        let globals = self.entries(self.globals_of(function)?)?;
        // The compiler interns names, so addresses can be compared. A namespace that was filled by
        // hand, for generated code, can have keys that are not interned.
        let takes_all = self.code(code)?.is_generated() && self.find(&globals, "__spec__").is_none();
        let used = globals.into_iter().filter(|(key, _)| takes_all || names.contains(key));
        Some(used.map(|(_, value)| value).collect())
    }

    /// Every word in `object` that could be a pointer, which covers slots and C structures.
    fn fields(&self, object: Object) -> Vec<Object> {
        let header = u64::from(self.layout.object.first_field);
        let size = self
            .class_of(object)
            .and_then(|class| self.memory.word(class.object.0, self.layout.class.basic_size));
        let count = (size.unwrap_or(0).saturating_sub(header) / 8).min(MAX_FIELDS);
        let words: Vec<u64> =
            self.memory.array(object.0.wrapping_add(header), count as usize).unwrap_or_default();
        words.into_iter().filter(|&word| word != 0 && word % 8 == 0).map(Object).collect()
    }
}
