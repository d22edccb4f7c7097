//! Finds the function that a user means, behind whatever stands in its place.
//!
//! A decorator's wrapper is the wrong thing to trace: its code is shared by everything that
//! the decorator wraps.

use super::Code;
use super::heap::{Heap, Object};
use super::modules::last_part;
use super::references::{Candidate, Effort, Link};

const MAX_LAYERS: usize = 32;

/// Classes written in C whose first field is the callable that they stand for.
const HOLDERS: [&str; 5] = ["staticmethod", "classmethod", "property", "method", "functools.partial"];

/// The attribute under which an object was found.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub name: &'a str,
    /// The class whose body has the attribute, if it is not a module's or an instance's own.
    pub class: Option<Object>,
}

#[derive(Clone)]
pub struct Unwrapped {
    pub function: Object,
    pub code: Code,
    /// Outermost first.
    pub wrappers: Vec<Wrapper>,
    /// The function was not written under this name, and may be a wrapper whose function was not found.
    pub is_guess: bool,
    /// The name holds an object that is no function, so pickling that object takes a copy of the function.
    pub is_held_by_an_object: bool,
}

#[derive(Clone)]
pub struct Wrapper {
    pub module: String,
    pub name: String,
}

/// A private method's attribute has its class's name in front.
fn is_bound_as(code: &Code, name: &str) -> bool {
    code.name == name || code.name.starts_with("__") && name.ends_with(&code.name)
}

impl Heap<'_> {
    /// The function that was written where `object` is now, or else the innermost that `object` calls.
    pub fn unwrap(&self, object: Object, binding: Binding, effort: Effort) -> Option<Unwrapped> {
        self.unwrap_further(vec![object], binding, effort)
    }

    /// The function that was written at the top of a module under the name that `object` has now, if
    /// anything else in the module still refers to it. A decorator can register a function and return
    /// nothing, or return an object that knows the function only by a key.
    pub fn find_registered(&self, globals: Object, name: &str, object: Object) -> Option<Unwrapped> {
        let values: Vec<Object> = self.entries(globals)?.into_iter().map(|(_, value)| value).collect();
        let binding = Binding { name, class: None };
        // A function that the module keeps under another name goes by that name.
        let is_wanted = |Candidate { function, .. }| {
            self.globals_of(function) == Some(globals)
                && self.is_named(function, name)
                && self.is_replaced_by(function, &[object], binding)
                && !values.contains(&function)
        };
        let function = self.search(&[object, globals], Effort::THOROUGH, is_wanted)?;
        let outer = self.is_callable(object).then_some(object);
        self.unwrap_further(outer.into_iter().chain([function]).collect(), binding, Effort::SLIGHT)
    }

    /// The functions of a module that a wrapper holds, when a decorator was applied by a call, as in
    /// `view = api_view()(_view)`. Those that it holds directly hide the others.
    pub fn functions_held_by(&self, wrapper: Object, globals: Object) -> Vec<Unwrapped> {
        // An object's class has its own methods, which it does not wrap.
        let loosest = if self.is_a(wrapper, "function") { Link::Indirect } else { Link::Direct };
        let mut held = Vec::new();
        self.search(&[wrapper], Effort::USUAL, |Candidate { function, link }| {
            if link <= loosest && self.globals_of(function) == Some(globals) {
                held.extend(
                    self.code_of(function).filter(|code| !code.is_nested).map(|code| (link, function, code)),
                );
            }
            false
        });
        let nearest = held.iter().map(|(link, ..)| *link).min();
        held.retain(|(link, ..)| Some(*link) == nearest);
        let unwrap = |(_, function, code): (Link, Object, Code)| {
            self.unwrap_further(
                vec![wrapper, function],
                Binding { name: &code.name, class: None },
                Effort::SLIGHT,
            )
        };
        held.into_iter().filter_map(unwrap).collect()
    }

    /// The class that a decorator, such as one that makes singletons, has replaced with `wrapper`.
    pub fn class_behind(&self, wrapper: Object, name: &str) -> Option<Object> {
        if self.is_class(wrapper) || !self.is_callable(wrapper) {
            return None;
        }
        let mut held = if self.is_a(wrapper, "function") { self.closure(wrapper) } else { Vec::new() };
        held.extend(self.own_entries(wrapper).into_iter().map(|(_, value)| value));
        held.into_iter()
            .find(|&one| self.is_class(one) && self.class(one).is_some_and(|class| class.name == name))
    }

    /// Each of the `layers` stands for the next.
    fn unwrap_further(&self, mut layers: Vec<Object>, binding: Binding, effort: Effort) -> Option<Unwrapped> {
        while layers.len() < MAX_LAYERS
            && let Some(inner) = self.next_layer(&layers, binding, effort)
            && !layers.contains(&inner)
        {
            layers.push(inner);
        }
        // If the innermost thing is not Python, the last wrapper that is will have to do.
        let depth = layers.iter().rposition(|&layer| self.is_a(layer, "function"))?;
        let (function, code) = (layers[depth], self.code_of(layers[depth])?);
        let wrappers = layers[..depth].iter().filter(|&&outer| !self.is_holder(outer));
        Some(Unwrapped {
            function,
            is_held_by_an_object: binding.class.is_none() && !self.is_a(layers[0], "function"),
            wrappers: wrappers.map(|&outer| self.describe(outer)).collect(),
            is_guess: code.is_generated() || code.is_nested && !is_bound_as(&code, binding.name),
            code,
        })
    }

    fn next_layer(&self, layers: &[Object], binding: Binding, effort: Effort) -> Option<Object> {
        let object = *layers.last()?;
        if self.is_holder(object) {
            return self.field(object, self.layout.object.first_field);
        }
        if self.is_class(object) || self.is_module(object) {
            return None;
        }
        let is_replaced = |Candidate { function, .. }| self.is_replaced_by(function, layers, binding);
        let code = self.code_of(object);
        let declared = self.declared_inner(object);
        if let Some(code) = &code {
            if let Some(body) = self.moved_body(code) {
                return Some(body);
            }
            if is_bound_as(code, binding.name) || self.is_replaced_by(object, layers, binding) {
                // `functools.wraps` also serves to copy a docstring from a function never called.
                let is_called = |inner: &Object| {
                    code.is_generated() && !self.has_code_in(*inner, &code.file)
                        || self.closure(object).contains(inner)
                };
                return declared.filter(is_called).or_else(|| {
                    // A decorator can compile a wrapper that has the function's own name.
                    let has_no_module = || {
                        self.globals_of(object).is_none_or(|globals| self.item(globals, "__file__").is_none())
                    };
                    // A decorator's own inner function can happen to have the name too.
                    if code.is_nested && !self.is_replaced_by(object, layers, binding) {
                        return self.search(&[object], effort, is_replaced);
                    }
                    let may_wrap = declared.is_some() || code.is_generated() || has_no_module();
                    may_wrap.then(|| self.search(&[object], Effort::SLIGHT, is_replaced))?
                });
            }
        }
        if declared.is_some() {
            return declared;
        }
        // A plain function under another name is an alias, unless it calls what it has replaced.
        if layers.len() == 1 && code.is_some_and(|code| !code.is_nested && !code.is_generated()) {
            return self.search(layers, Effort::SLIGHT, is_replaced);
        }
        // A wrapper can be imported under another name. But a decorator can also return one object for
        // all of its functions, so the function of this very name comes first.
        let mut renamed = None;
        let is_wanted = |candidate: Candidate| {
            let is_replaced = is_replaced(candidate);
            if is_replaced {
                renamed.get_or_insert(candidate.function);
            }
            (is_replaced || candidate.link == Link::Direct) && self.is_named(candidate.function, binding.name)
        };
        self.search(layers, effort, is_wanted).or(renamed)
    }

    /// What `__wrapped__` leads to.
    fn declared_inner(&self, object: Object) -> Option<Object> {
        let inner = if self.is_a(object, "function") {
            self.own_attribute(object, "__wrapped__")?
        } else if self.class_of(object)?.name == "partialmethod" {
            self.own_attribute(object, "func")?
        } else {
            self.attribute(object, "__wrapped__")?.value
        };
        // Slots and proxies declare a descriptor there, which leads nowhere.
        let is_slot = self.is_a(inner, "member_descriptor") || self.is_a(inner, "getset_descriptor");
        (self.is_callable(inner) && !is_slot).then_some(inner)
    }

    /// A tracer such as ddtrace moves a function's code to a new function, and gives the old one a stub
    /// that has the new one for a constant. The compiler never makes a function a constant.
    fn moved_body(&self, stub: &Code) -> Option<Object> {
        let constants = self.tuple_in(Object(stub.address), self.layout.code.constants);
        let is_body = |code: Code| code.name == stub.name && code.file == stub.file;
        constants.into_iter().find(|&constant| self.code_of(constant).is_some_and(is_body))
    }

    fn has_code_in(&self, function: Object, file: &str) -> bool {
        self.code_of(function).is_some_and(|code| code.file == file)
    }

    /// Whether `function` was written under a name that one of the `layers` has taken from it.
    fn is_replaced_by(&self, function: Object, layers: &[Object], binding: Binding) -> bool {
        let qualified = self.field(function, self.layout.function.qualified_name);
        let Some(qualified) = qualified.and_then(|name| self.text(name)) else { return false };
        if let Some((scope, _)) = qualified.rsplit_once('.') {
            let class = binding.class.and_then(|class| self.class(class));
            return class.is_some_and(|class| class.name == last_part(scope))
                && self.is_named(function, binding.name);
        }
        let globals = self.globals_of(function).and_then(|globals| self.entries(globals)).unwrap_or_default();
        let mut taken = globals.into_iter().filter(|(_, value)| *value != function && layers.contains(value));
        taken.any(|(name, _)| self.text(name).is_some_and(|name| self.is_named(function, &name)))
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

    pub fn is_module(&self, object: Object) -> bool {
        self.derives_from(object, &["module"])
    }

    fn derives_from(&self, object: Object, names: &[&str]) -> bool {
        !self.is_a(object, "function")
            && !self.is_class(object)
            && self.bases(object).into_iter().filter_map(|base| self.class(base)).any(|base| {
                // A class written in Python has a bare name too, and may choose any.
                names.iter().any(|name| base.is_builtin(name) || name.contains('.') && base.name == *name)
            })
    }

    fn is_named(&self, function: Object, name: &str) -> bool {
        self.code_of(function).is_some_and(|code| is_bound_as(&code, name))
    }

    /// Whether `object` can be called, or gives something when it is looked up on an instance.
    pub fn is_callable(&self, object: Object) -> bool {
        let slots = [self.layout.class.call, self.layout.class.descriptor_get];
        self.class_of(object)
            .is_some_and(|class| slots.iter().any(|&slot| self.field(class.object, slot).is_some()))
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
