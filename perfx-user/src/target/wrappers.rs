//! Finds the function that a user means, behind whatever stands in its place.
//!
//! A decorator's wrapper is the wrong thing to trace: its code is shared by everything that
//! the decorator wraps.

use std::collections::{HashSet, VecDeque};

use perfx_common::python::Memory as _;

use super::Code;
use super::heap::{Heap, Object};

const MAX_LAYERS: usize = 32;
const MAX_SEARCHED: usize = 256;
const MAX_SEARCH_DEPTH: usize = 6;
const MAX_FIELDS: u64 = 32;

/// Classes written in C whose first field is the callable that they stand for.
const HOLDERS: [&str; 5] = ["staticmethod", "classmethod", "property", "method", "functools.partial"];

pub struct Unwrapped {
    pub function: Object,
    pub code: Code,
    /// Outermost first.
    pub wrappers: Vec<Wrapper>,
}

pub struct Wrapper {
    pub module: String,
    pub name: String,
}

impl Heap<'_> {
    /// `name` is the attribute under which `object` was found.
    pub fn unwrap(&self, mut object: Object, name: &str) -> Option<Unwrapped> {
        let mut passed: Vec<Object> = Vec::new();
        let mut innermost = None;
        for _ in 0..MAX_LAYERS {
            if let Some(code) = self.code_of(object) {
                innermost = Some((object, code, passed.len()));
            }
            if self.is_holder(object) {
                object = self.field(object, self.layout.object.first_field)?;
            } else if let Some(inner) = self.wrapped(object, name).filter(|inner| !passed.contains(inner)) {
                passed.push(object);
                object = inner;
            } else {
                break;
            }
        }
        // If the innermost thing is not Python, the last wrapper that is will have to do.
        let (function, code, depth) = innermost?;
        Some(Unwrapped {
            function,
            code,
            wrappers: passed[..depth].iter().map(|&outer| self.describe(outer)).collect(),
        })
    }

    /// A property's accessor, by the name of its attribute or its decorator.
    pub fn accessor(&self, property: Object, name: &str) -> Option<Object> {
        let accessors = [["fget", "getter"], ["fset", "setter"], ["fdel", "deleter"]];
        let index = accessors.iter().position(|names| names.contains(&name))? as u32;
        self.derives_from(property, &["property"])
            .then(|| self.field(property, self.layout.object.first_field + 8 * index))?
    }

    fn is_holder(&self, object: Object) -> bool {
        self.derives_from(object, &HOLDERS)
    }

    fn derives_from(&self, object: Object, names: &[&str]) -> bool {
        !self.is_a(object, "function")
            && !self.is_class(object)
            && self.bases(object).into_iter().filter_map(|base| self.class(base)).any(|base| {
                // A class written in Python has a bare name too, and may choose any.
                names.iter().any(|name| base.is_builtin(name) || name.contains('.') && base.name == *name)
            })
    }

    fn wrapped(&self, object: Object, name: &str) -> Option<Object> {
        if self.is_class(object) {
            return None;
        }
        let declared = self
            .attribute(object, "__wrapped__")
            .map(|found| found.value)
            .filter(|&inner| self.is_callable(inner));
        if self.is_named(object, name) {
            // `functools.wraps` also serves to copy a docstring from a function never called.
            return declared.filter(|inner| self.closure(object).contains(inner));
        }
        // Slots and proxies declare a descriptor there, which leads nowhere.
        declared
            .filter(|&inner| !self.is_a(inner, "member_descriptor") && !self.is_a(inner, "getset_descriptor"))
            .or_else(|| self.is_callable(object).then(|| self.search(object, name))?)
    }

    fn is_named(&self, function: Object, name: &str) -> bool {
        // A private method's attribute has its class's name in front.
        self.code_of(function).is_some_and(|code| {
            code.name == name || code.name.starts_with("__") && name.ends_with(&code.name)
        })
    }

    /// Whether `object` can be called, or gives something when it is looked up on an instance.
    pub fn is_callable(&self, object: Object) -> bool {
        let slots = [self.layout.class.call, self.layout.class.descriptor_get];
        self.class_of(object)
            .is_some_and(|class| slots.iter().any(|&slot| self.field(class.object, slot).is_some()))
    }

    fn closure(&self, function: Object) -> Vec<Object> {
        let cells = self.tuple_in(function, self.layout.function.closure);
        cells.into_iter().filter_map(|cell| self.field(cell, self.layout.object.first_field)).collect()
    }

    /// The nearest function called `name` among those that `wrapper` holds on to.
    fn search(&self, wrapper: Object, name: &str) -> Option<Object> {
        let (mut queue, mut seen) = (VecDeque::from([(wrapper, 0)]), HashSet::from([wrapper]));
        while let Some((object, depth)) = queue.pop_front() {
            for inner in self.held_by(object) {
                if seen.len() == MAX_SEARCHED {
                    return None;
                }
                if !seen.insert(inner) || self.is_class(inner) || !self.is_callable(inner) {
                    continue;
                }
                if self.is_named(inner, name) {
                    return Some(inner);
                }
                if depth < MAX_SEARCH_DEPTH {
                    queue.push_back((inner, depth + 1));
                }
            }
        }
        None
    }

    fn held_by(&self, object: Object) -> Vec<Object> {
        let mut held = if self.is_a(object, "function") { self.closure(object) } else { self.fields(object) };
        held.extend(self.own_entries(object).into_iter().map(|(_, value)| value));
        held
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

    fn describe(&self, wrapper: Object) -> Wrapper {
        if let Some(code) = self.code_of(wrapper) {
            return Wrapper { module: self.module_of(wrapper), name: code.name };
        }
        let Some(class) = self.class_of(wrapper) else {
            return Wrapper { module: String::new(), name: "an object".to_owned() };
        };
        match class.name.rsplit_once('.') {
            Some((module, name)) => Wrapper { module: module.to_owned(), name: name.to_owned() },
            None => Wrapper {
                module: self.own_text(class.object, "__module__").unwrap_or_default(),
                name: class.name.clone(),
            },
        }
    }
}
