//! Follows a chain of wrappers from the object that a name is bound to, down to the function that the source
//! defines under that name. Each object in the chain is a *layer*.

use super::search::{Candidate, Link, SearchLimits};
use crate::cpython::modules::last_part;
use crate::cpython::objects::{Code, Heap, Object};

const MAX_LAYERS: usize = 32;

/// These classes are written in C, and their first field is the callable that they wrap.
const BUILTIN_WRAPPERS: [&str; 5] =
    ["staticmethod", "classmethod", "property", "method", "functools.partial"];

/// The attribute under which an object was found.
#[derive(Clone, Copy)]
pub struct Binding<'a> {
    pub name: &'a str,
    /// The class whose body has the attribute, or `None` if it is a module's or an instance's own.
    pub class: Option<Object>,
}

/// The function that was found behind an object.
#[derive(Clone)]
pub struct Unwrapped {
    pub function: Object,
    pub code: Code,
    /// The wrappers around the function, the outermost first.
    pub wrappers: Vec<Wrapper>,
    /// Whether `function` may itself be a wrapper whose inner function was not found: its code is generated,
    /// or is nested and has a name other than the one that was looked up.
    pub is_guess: bool,
    /// Whether the name is bound to an object that is not a function. The function then cannot be pickled by
    /// its name, so a worker is sent a copy of its code.
    pub is_held_by_an_object: bool,
}

/// The name of a wrapping function or of a wrapping object's class, for the notes of a result.
#[derive(Clone)]
pub struct Wrapper {
    pub module: String,
    pub name: String,
}

/// Returns whether a `def` of this code would bind `name`. This allows for name mangling, by which `def __f`
/// in class `C` binds `_C__f`.
fn is_bound_as(code: &Code, name: &str) -> bool {
    code.name == name || code.name.starts_with("__") && name.ends_with(&code.name)
}

impl Heap<'_> {
    /// Returns the function that the source defines under the name in `binding`, which is now bound to
    /// `object`. Failing that, returns the innermost Python function that `object` wraps.
    pub fn unwrap_function(
        &self,
        object: Object,
        binding: Binding,
        limits: SearchLimits,
    ) -> Option<Unwrapped> {
        self.unwrap_further(vec![object], binding, limits)
    }

    /// Searches all that a module's `globals` refer to, for the top-level function that was defined as `name`
    /// before `object` replaced it. `object` itself may not refer to the function, since a decorator can
    /// register a function and return nothing, or return an object that knows the function only by a key.
    pub fn find_registered(&self, globals: Object, name: &str, object: Object) -> Option<Unwrapped> {
        let values: Vec<Object> = self.dict_entries(globals)?.into_iter().map(|(_, value)| value).collect();
        let binding = Binding { name, class: None };
        // If the module also keeps the function under another name, the user must select it by that name.
        let is_wanted = |Candidate { function, .. }| {
            self.globals_of(function) == Some(globals)
                && self.is_named(function, name)
                && self.is_replaced_by(function, &[object], binding)
                && !values.contains(&function)
        };
        let function = self.search_references(&[object, globals], SearchLimits::DEEP, is_wanted)?;
        let layers = if self.is_callable(object) { vec![object, function] } else { vec![function] };
        self.unwrap_further(layers, binding, SearchLimits::SHALLOW)
    }

    /// Returns the functions that `wrapper` refers to and that belong to the module with these `globals`.
    /// This is for a decorator that was applied by a call, as in `view = api_view()(_view)`. If some have a
    /// [`Link::Direct`], only those are returned.
    pub fn functions_held_by(&self, wrapper: Object, globals: Object) -> Vec<Unwrapped> {
        // An object refers indirectly to the methods of its class, and it does not wrap those.
        let weakest_allowed = if self.is_a(wrapper, "function") { Link::Indirect } else { Link::Direct };
        let mut held = Vec::new();
        self.search_references(&[wrapper], SearchLimits::NORMAL, |Candidate { function, link }| {
            if link <= weakest_allowed
                && self.globals_of(function) == Some(globals)
                && let Some(code) = self.code_of(function)
                && !code.is_nested
            {
                held.push((link, function, code));
            }
            false
        });
        let strongest = held.iter().map(|(link, ..)| *link).min();
        held.retain(|(link, ..)| Some(*link) == strongest);
        let unwrap = |(_, function, code): (Link, Object, Code)| {
            self.unwrap_further(
                vec![wrapper, function],
                Binding { name: &code.name, class: None },
                SearchLimits::SHALLOW,
            )
        };
        held.into_iter().filter_map(unwrap).collect()
    }

    /// Returns the class that a decorator, such as one that makes singletons, has replaced with `wrapper`.
    pub fn class_behind(&self, wrapper: Object, name: &str) -> Option<Object> {
        if self.is_class(wrapper) || !self.is_callable(wrapper) {
            return None;
        }
        let mut held = if self.is_a(wrapper, "function") { self.closure(wrapper) } else { Vec::new() };
        held.extend(self.own_entries(wrapper).into_iter().map(|(_, value)| value));
        held.into_iter()
            .find(|&one| self.is_class(one) && self.class(one).is_some_and(|class| class.name == name))
    }

    /// Goes on unwrapping from `layers`, each of which wraps the next.
    fn unwrap_further(
        &self,
        mut layers: Vec<Object>,
        binding: Binding,
        limits: SearchLimits,
    ) -> Option<Unwrapped> {
        while layers.len() < MAX_LAYERS
            && let Some(inner) = self.next_layer(&layers, binding, limits)
            && !layers.contains(&inner)
        {
            layers.push(inner);
        }
        // The last layers may be native or other objects, so the innermost Python function is traced.
        let depth = layers.iter().rposition(|&layer| self.is_a(layer, "function"))?;
        let function = layers[depth];
        let code = self.code_of(function)?;
        let wrappers = layers[..depth].iter().filter(|&&outer| !self.is_builtin_wrapper(outer));
        Some(Unwrapped {
            function,
            is_held_by_an_object: binding.class.is_none() && !self.is_a(layers[0], "function"),
            wrappers: wrappers.map(|&outer| self.describe_wrapper(outer)).collect(),
            is_guess: code.is_generated() || code.is_nested && !is_bound_as(&code, binding.name),
            code,
        })
    }

    /// Returns what the last of the `layers` wraps, if anything.
    fn next_layer(&self, layers: &[Object], binding: Binding, limits: SearchLimits) -> Option<Object> {
        let object = *layers.last()?;
        if self.is_builtin_wrapper(object) {
            return self.field(object, self.layout.object.first_field);
        }
        if self.is_class(object) || self.is_module(object) {
            return None;
        }
        let is_replaced = |Candidate { function, .. }| self.is_replaced_by(function, layers, binding);
        let code = self.code_of(object);
        let declared = self.declared_wrapped(object);
        if let Some(code) = &code {
            if let Some(body) = self.moved_body(code) {
                return Some(body);
            }
            if is_bound_as(code, binding.name) || self.is_replaced_by(object, layers, binding) {
                return self.unwrap_same_named(layers, code, declared, binding, limits);
            }
        }
        if declared.is_some() {
            return declared;
        }
        // A non-nested function whose `def` has another name is usually just an alias. It is a wrapper only
        // if it refers to a function whose name it has taken over.
        if layers.len() == 1 && code.is_some_and(|code| !code.is_nested && !code.is_generated()) {
            return self.search_references(layers, SearchLimits::SHALLOW, is_replaced);
        }
        // A wrapper can be imported under another name, so any function that the wrapper has replaced is
        // acceptable, whatever its name. But a decorator can also return one object for all the functions
        // that it wraps, so a function called `binding.name` is preferred.
        let mut renamed = None;
        let is_wanted = |candidate: Candidate| {
            let is_replaced = is_replaced(candidate);
            if is_replaced {
                renamed.get_or_insert(candidate.function);
            }
            (is_replaced || candidate.link == Link::Direct) && self.is_named(candidate.function, binding.name)
        };
        self.search_references(layers, limits, is_wanted).or(renamed)
    }

    /// Handles a last layer that is a function with this `code`, and that appears to be the original
    /// function. If that layer is a wrapper after all, returns the function that it wraps. `declared` is the
    /// layer's `__wrapped__`.
    fn unwrap_same_named(
        &self,
        layers: &[Object],
        code: &Code,
        declared: Option<Object>,
        binding: Binding,
        limits: SearchLimits,
    ) -> Option<Object> {
        let function = *layers.last()?;
        // `__wrapped__` alone proves nothing, since `functools.wraps` is also used to copy a docstring from a
        // function that is never called.
        if let Some(inner) = declared
            && (code.is_generated() && !self.has_code_in(inner, &code.file)
                || self.closure(function).contains(&inner))
        {
            return Some(inner);
        }
        let is_replaced = |candidate: Candidate| self.is_replaced_by(candidate.function, layers, binding);
        // The wrapper that a decorator defines can happen to have the same name as the function it wraps.
        if code.is_nested && !self.is_replaced_by(function, layers, binding) {
            return self.search_references(&[function], limits, is_replaced);
        }
        // A decorator can compile a wrapper that has the function's own name.
        let has_no_module =
            || self.globals_of(function).is_none_or(|globals| self.dict_item(globals, "__file__").is_none());
        if declared.is_some() || code.is_generated() || has_no_module() {
            return self.search_references(&[function], SearchLimits::SHALLOW, is_replaced);
        }
        None
    }

    /// Returns the callable that `object` says it wraps, which is usually in its `__wrapped__`.
    fn declared_wrapped(&self, object: Object) -> Option<Object> {
        let inner = if self.is_a(object, "function") {
            self.own_attribute(object, "__wrapped__")?
        } else if self.class_of(object)?.name == "partialmethod" {
            self.own_attribute(object, "func")?
        } else {
            self.attribute(object, "__wrapped__")?.value
        };
        // In a proxy or a class with slots, the look-up finds a descriptor, and not the wrapped object.
        let is_slot = self.is_a(inner, "member_descriptor") || self.is_a(inner, "getset_descriptor");
        (self.is_callable(inner) && !is_slot).then_some(inner)
    }

    /// Returns the function to which a tracer such as ddtrace has moved a function's original code. The
    /// tracer replaces that code with a `stub` that has the new function among its constants, where the
    /// compiler would never put a function.
    fn moved_body(&self, stub: &Code) -> Option<Object> {
        let constants = self.tuple_in(Object(stub.address), self.layout.code.constants);
        let is_body = |code: Code| code.name == stub.name && code.file == stub.file;
        constants.into_iter().find(|&constant| self.code_of(constant).is_some_and(is_body))
    }

    fn has_code_in(&self, function: Object, file: &str) -> bool {
        self.code_of(function).is_some_and(|code| code.file == file)
    }

    /// Returns whether the name in `function`'s `def` is now bound to another of the `layers`.
    fn is_replaced_by(&self, function: Object, layers: &[Object], binding: Binding) -> bool {
        let qualified = self.field(function, self.layout.function.qualified_name);
        let Some(qualified) = qualified.and_then(|name| self.string(name)) else { return false };
        if let Some((scope, _)) = qualified.rsplit_once('.') {
            let class = binding.class.and_then(|class| self.class(class));
            return class.is_some_and(|class| class.name == last_part(scope))
                && self.is_named(function, binding.name);
        }
        let globals =
            self.globals_of(function).and_then(|globals| self.dict_entries(globals)).unwrap_or_default();
        let mut taken = globals.into_iter().filter(|(_, value)| *value != function && layers.contains(value));
        taken.any(|(name, _)| self.string(name).is_some_and(|name| self.is_named(function, &name)))
    }

    fn is_builtin_wrapper(&self, object: Object) -> bool {
        self.derives_from(object, &BUILTIN_WRAPPERS)
    }

    fn is_named(&self, function: Object, name: &str) -> bool {
        self.code_of(function).is_some_and(|code| is_bound_as(&code, name))
    }

    fn describe_wrapper(&self, wrapper: Object) -> Wrapper {
        if let Some(code) = self.code_of(wrapper) {
            return Wrapper { module: self.module_of(wrapper), name: code.name };
        }
        let Some(class) = self.class_of(wrapper) else {
            return Wrapper { module: String::new(), name: "an object".to_owned() };
        };
        match class.name.rsplit_once('.') {
            Some((module, name)) => Wrapper { module: module.to_owned(), name: name.to_owned() },
            None => Wrapper {
                module: self.own_string(class.object, "__module__").unwrap_or_default(),
                name: class.name.clone(),
            },
        }
    }
}
