//! Searches the objects that a wrapper refers to, for the function that it wraps.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use perfx_common::python::ReadMemory as _;

use crate::cpython::objects::{Heap, Object};

const MAX_FIELDS: u64 = 32;

// An object's *distance* is the sum of these costs along the references that lead to it from the roots. The
// search visits the nearest object first, so the places in which decorators usually keep their function cost
// the least.
const TO_WRAPPER_OR_CONTAINER: u32 = 1;
const TO_CLASS: u32 = 2;
const TO_PLAIN_OBJECT: u32 = 4;
const TO_PLAIN_FUNCTION: u32 = 6;
const THROUGH_GLOBAL: u32 = 2;

/// How many objects one search may see, and how far it may go.
#[derive(Clone, Copy)]
pub struct SearchLimits {
    objects: usize,
    distance: u32,
}

impl SearchLimits {
    /// These limits are for an object that is probably not a wrapper.
    pub const SHALLOW: Self = Self { objects: 128, distance: 3 };
    /// These limits are for the attributes of a class. They are low because most descriptors wrap nothing,
    /// and a program has thousands of descriptors.
    pub const METHOD: Self = Self { objects: 256, distance: 6 };
    pub const NORMAL: Self = Self { objects: 1_024, distance: 12 };
    /// These limits are the last resort for a single selector, once the cheaper searches have failed.
    pub const DEEP: Self = Self { objects: 4_096, distance: 24 };
}

/// A function that a search has reached.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub function: Object,
    /// The weakest kind of reference on the path from the roots to `function`.
    pub link: Link,
}

/// A kind of reference. The variants are ordered from the strongest sign that one object wraps the other to
/// the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// A closure's cell, or an attribute or a field of a callable object.
    Direct,
    /// A container's item, a class's attribute, a default argument or an instance's class.
    Indirect,
    /// A global that a function's code names.
    Global,
}

/// An object whose references are yet to be searched. The queue sorts by the fields in the order in which
/// they are declared, so `distance` must come first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Queued {
    distance: u32,
    /// This keeps objects of one distance in the order in which they were found.
    order: usize,
    address: u64,
    weakest_link: Link,
}

impl Heap<'_> {
    /// Returns the nearest function that `is_wanted`, among those that `roots` refer to at any depth.
    pub fn search_references(
        &self,
        roots: &[Object],
        limits: SearchLimits,
        mut is_wanted: impl FnMut(Candidate) -> bool,
    ) -> Option<Object> {
        let mut seen: HashSet<Object> = roots.iter().copied().collect();
        let mut queue = BinaryHeap::new();
        for (order, root) in roots.iter().enumerate() {
            queue.push(Reverse(Queued { distance: 0, order, address: root.0, weakest_link: Link::Direct }));
        }
        while let Some(Reverse(holder)) = queue.pop() {
            // One large table must not use up the whole search.
            for (object, link) in self.references(Object(holder.address)).into_iter().take(limits.objects / 2)
            {
                if seen.len() >= limits.objects {
                    return None;
                }
                if !seen.insert(object) {
                    continue;
                }
                let mut weakest_link = holder.weakest_link.max(link);
                if self.is_a(object, "function")
                    && is_wanted(Candidate { function: object, link: weakest_link })
                {
                    return Some(object);
                }
                let Some(step) = self.distance_of(object) else { continue };
                let distance = holder.distance + step + if link == Link::Global { THROUGH_GLOBAL } else { 0 };
                if distance <= limits.distance {
                    if step != TO_WRAPPER_OR_CONTAINER {
                        weakest_link = weakest_link.max(Link::Indirect);
                    }
                    queue.push(Reverse(Queued {
                        distance,
                        order: seen.len(),
                        address: object.0,
                        weakest_link,
                    }));
                }
            }
        }
        None
    }

    /// Returns what `object` adds to the distance, or `None` if nothing that it refers to can be a wrapped
    /// function.
    fn distance_of(&self, object: Object) -> Option<u32> {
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
                .filter_map(|offset| self.container_items(self.field(object, offset)?));
            // `__wrapped__` is left out, since `functools.wraps` sets it even for a function that is never
            // called.
            let attributes =
                self.with_string_keys(self.own_entries(object)).filter(|(name, _)| name != "__wrapped__");
            return linked(self.closure(object), Link::Direct)
                .chain(linked(attributes.map(|(_, value)| value).collect(), Link::Direct))
                .chain(linked(defaults.flatten().collect(), Link::Indirect))
                .chain(linked(self.globals_used_by(object).unwrap_or_default(), Link::Global))
                .collect();
        }
        if self.is_class(object) {
            return linked(attributes(), Link::Indirect).collect();
        }
        if let Some(container_items) = self.container_items(object) {
            return linked(container_items, Link::Indirect).collect();
        }
        if self.is_module(object) {
            return Vec::new();
        }
        let class = self.field(object, self.layout.object.class);
        linked(attributes(), Link::Direct)
            .chain(linked(self.possible_pointers(object), Link::Direct))
            .chain(linked(class.into_iter().collect(), Link::Indirect))
            .collect()
    }

    /// Returns the values of a dictionary, or the items of a tuple or a list.
    fn container_items(&self, container: Object) -> Option<Vec<Object>> {
        match self.dict_entries(container) {
            Some(entries) => Some(entries.into_iter().map(|(_, value)| value).collect()),
            None => self.sequence(container),
        }
    }

    /// Returns every word in `object` that could be a pointer, which covers slots and C structures.
    fn possible_pointers(&self, object: Object) -> Vec<Object> {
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
