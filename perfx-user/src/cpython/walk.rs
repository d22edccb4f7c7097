//! Follows one reading of a selector from its module to the code, and says why it fails if it does.

use std::rc::Rc;

use perfx_results::error::{Error, Result};
use perfx_results::text::{self, near, suggestion};

use super::attributes::Attribute;
use super::heap::{Class, Heap, Object};
use super::lazy::Export;
use super::references::Effort;
use super::resolve::not_imported;
use super::runtime::Interpreter;
use super::wrappers::{Binding, Unwrapped};
use super::{Basis, Code, Kind, Runtime};

/// Their wrappers compile a function, and then run the result in its place.
const COMPILERS: [&str; 6] = ["torch._dynamo", "numba", "jax", "jaxlib", "tensorflow", "cython"];

/// Modules whose base classes share one `__call__`, and the method in which a subclass does its own work.
const ENTRY_METHODS: [(&str, &str); 2] = [("celery.app.task", "run"), ("torch.nn.modules.module", "forward")];

/// Follows a path of attributes, then of nested functions.
pub struct Walk<'a> {
    heap: &'a Heap<'a>,
    runtime: &'a Runtime,
    interpreter: &'a Interpreter,
    /// Those of the last module on the path.
    globals: Option<Object>,
    /// The dotted name of the object reached so far.
    reached: String,
    pub notes: Vec<String>,
    pub function: Option<u64>,
    pub is_held_by_an_object: bool,
    pub module: String,
    pub basis: Basis,
}

impl<'a> Walk<'a> {
    /// Starts at the module called `reached`.
    pub fn new(
        heap: &'a Heap<'a>,
        runtime: &'a Runtime,
        interpreter: &'a Interpreter,
        reached: String,
    ) -> Self {
        Self {
            heap,
            runtime,
            interpreter,
            globals: None,
            reached,
            notes: Vec::new(),
            function: None,
            is_held_by_an_object: false,
            module: String::new(),
            basis: Basis::Object,
        }
    }

    pub fn follow(&mut self, mut holder: Object, mut path: &[String]) -> Result<Vec<Code>> {
        let heap = self.heap;
        while let [name, rest @ ..] = path {
            let attribute = match heap.attribute(holder, name) {
                Some(attribute) => attribute,
                None => Attribute { value: self.lazy_export(holder, name, rest)?, defined_in: None },
            };
            if heap.is_module(holder) {
                self.globals = heap.instance_dict(holder);
            }
            let mut value = attribute.value;
            if let Some(next) = rest.first()
                && let Some(class) = heap.class_behind(value, name)
                && heap.own_attribute(class, next).is_some()
            {
                value = class;
            }
            self.reached = format!("{}.{name}", self.reached);
            path = rest;
            if let [accessor, rest @ ..] = path
                && let Some(function) = heap.accessor(value, accessor)
            {
                (value, path) = (function, rest);
            } else if path.is_empty() && heap.accessor(value, "setter").is_some() {
                self.notes
                    .push(format!("this is the property's getter; its setter is {}.setter", self.reached));
            }
            let binding = Binding { name, class: attribute.defined_in };
            if let Some(mut unwrapped) = self.function_behind(holder, value, binding, path.first()) {
                if unwrapped.is_guess && path.is_empty() {
                    unwrapped = self.function_held_by(value, unwrapped)?;
                }
                self.basis = if unwrapped.is_guess { Basis::Guess } else { Basis::Object };
                if path.is_empty() {
                    self.function = Some(unwrapped.function.0);
                    self.is_held_by_an_object = unwrapped.is_held_by_an_object;
                    self.note_inheritance(holder, attribute.defined_in, name);
                    self.note_wrappers(&unwrapped, name);
                }
                self.module = heap.module_of(unwrapped.function);
                return self.follow_nested(unwrapped.code, path);
            }
            holder = value;
        }
        self.follow_call(holder)
    }

    /// The function that `value` stands for, unless the path's `next` part is an attribute of `value`.
    fn function_behind(
        &self,
        holder: Object,
        value: Object,
        binding: Binding,
        next: Option<&String>,
    ) -> Option<Unwrapped> {
        let heap = self.heap;
        if let Some(next) = next.filter(|next| heap.is_module(value) || heap.attribute(value, next).is_some())
        {
            // A function can have attributes as well as nested functions.
            let defines_next =
                |found: &Unwrapped| heap.nested(&found.code).iter().any(|inner| inner.name == *next);
            return heap.unwrap(value, binding, Effort::SLIGHT).filter(defines_next);
        }
        let found = heap.unwrap(value, binding, Effort::USUAL);
        let Some(globals) = heap.instance_dict(holder).filter(|_| heap.is_module(holder)) else {
            return found;
        };
        let is_sure = |found: &Unwrapped| {
            !found.is_guess
                || found.code.name == binding.name && heap.globals_of(found.function) == Some(globals)
        };
        if found.as_ref().is_some_and(is_sure) {
            return found;
        }
        heap.find_registered(globals, binding.name, value).or(found)
    }

    /// What `value` stands for if its code, that of `wrapper`, only passes calls on. Other names share that code.
    fn function_held_by(&self, value: Object, wrapper: Unwrapped) -> Result<Unwrapped> {
        let Some(globals) = self.globals.filter(|_| wrapper.code.is_variadic) else { return Ok(wrapper) };
        let mut held = self.heap.functions_held_by(value, globals);
        if held.len() > 1 && self.heap.is_a(value, "function") {
            let places = held.iter().map(|one| format!("`{}` at line {}", one.code.name, one.code.line));
            return Err(Error::refusal(
                format!(
                    "{} is a wrapper whose code other names share, and it holds {}",
                    self.reached,
                    text::some_of(&places.collect::<Vec<_>>(), 3)
                ),
                "name one of those functions",
            ));
        }
        Ok(if held.len() == 1 { held.remove(0) } else { wrapper })
    }

    /// A callable object means its class's `__call__`, unless that only passes the call on.
    fn follow_call(&mut self, object: Object) -> Result<Vec<Code>> {
        let heap = self.heap;
        let class = heap.field(object, heap.layout.object.class).filter(|_| !heap.is_class(object));
        let method = |name| {
            let Attribute { value, defined_in } = heap.attribute(class?, name)?;
            let binding = Binding { name, class: defined_in };
            Some((binding, heap.unwrap(value, binding, Effort::METHOD)?))
        };
        let call = method("__call__").ok_or_else(|| self.not_a_function(object))?;
        let module = heap.module_of(call.1.function);
        let entry = ENTRY_METHODS.iter().find(|(base, _)| *base == module).and_then(|(_, name)| method(name));
        let (binding, shared) = entry.unwrap_or(call);
        let own = self.function_held_by(object, shared.clone())?;
        if own.function == shared.function {
            self.note_inheritance(object, binding.class, binding.name);
        }
        self.function = Some(own.function.0);
        self.module = heap.module_of(own.function);
        self.basis = Basis::Guess;
        self.note_wrappers(&own, binding.name);
        Ok(vec![own.code])
    }

    /// What a module that lacks `name` would import for it.
    fn lazy_export(&self, module: Object, name: &str, rest: &[String]) -> Result<Object> {
        let not_loaded = |cause: String| {
            Error::refusal(
                format!("{cause}, and process {} has not loaded its code", self.runtime.pid),
                "make the program use it once and try again, or let perfx launch the program",
            )
        };
        if self.heap.is_deferred(module) {
            return Err(not_loaded(format!("module {} is imported lazily", self.reached)));
        }
        match self.heap.lazy_export(self.interpreter, module, name) {
            Some(Export::Loaded(value)) => Ok(value),
            Some(Export::NotLoaded) => Err(not_loaded(format!("{} exports `{name}` lazily", self.reached))),
            Some(Export::Ambiguous(modules)) => Err(Error::refusal(
                format!(
                    "{} exports names lazily, and `{name}` could be that of {}",
                    self.reached,
                    text::some_of(&modules, 3)
                ),
                "name the function by the module that defines it",
            )),
            Some(Export::Unknown) => {
                let mut miss = self.missing(module, name, rest);
                miss.cause =
                    format!("{}; if {} exports it lazily, its code is not loaded", miss.cause, self.reached);
                Err(miss)
            }
            None => Err(self.missing(module, name, rest)),
        }
    }

    fn follow_nested(&mut self, outer: Code, path: &[String]) -> Result<Vec<Code>> {
        let mut codes = vec![outer];
        for name in path {
            let inner: Vec<Code> = codes.iter().flat_map(|code| self.heap.nested(code)).collect();
            codes = inner.iter().filter(|code| code.name == *name).cloned().collect();
            if codes.is_empty() {
                return Err(self.no_such_function(name, inner.into_iter().map(|code| code.name).collect()));
            }
            self.reached = format!("{}.{name}", self.reached);
        }
        if codes.iter().any(|code| code.kind == Kind::ClassBody) {
            return Err(self.is_a_class());
        }
        Ok(codes)
    }

    fn note_inheritance(&mut self, holder: Object, defined_in: Option<Object>, name: &str) {
        let Some(class) = defined_in else { return };
        let class_name = |class| self.heap.class(class).map_or_else(String::new, |class| class.name.clone());
        if !self.heap.is_class(holder) {
            self.notes
                .push(format!("this is {}.{name}: calls on all of its instances count", class_name(class)));
        } else if holder != class {
            self.notes.push(format!("inherited from {}: calls on that class count too", class_name(class)));
        }
        let heirs = self.heap.heirs(class, name).into_iter().filter(|&heir| heir != holder);
        let heirs: Vec<String> = heirs.map(class_name).collect();
        if !heirs.is_empty() {
            self.notes.push(format!(
                "the same code is inherited by {}: their calls count too",
                text::some_of(&heirs, 5)
            ));
        }
    }

    fn note_wrappers(&mut self, unwrapped: &Unwrapped, name: &str) {
        for wrapper in &unwrapped.wrappers {
            let module = &wrapper.module;
            let compiles =
                COMPILERS.iter().any(|compiler| format!("{module}.").starts_with(&format!("{compiler}.")));
            let effect = if compiles {
                "it may run compiled code in this function's place, and such calls cannot be seen"
            } else {
                "its own time, and any call that it answers itself, do not count"
            };
            self.notes.push(format!("the wrapper {module}.{} is left out: {effect}", wrapper.name));
        }
        let code_name = &unwrapped.code.name;
        if !name.ends_with(code_name) {
            self.notes.push(format!(
                "this is the code of `{code_name}`: its calls count under whatever name they are made"
            ));
        }
    }

    fn missing(&self, holder: Object, name: &str, rest: &[String]) -> Error {
        let names = self.heap.attribute_names(holder);
        if !rest.is_empty() && names.iter().any(|name| name == "__path__") {
            let similar: Vec<String> =
                near(name, names).iter().map(|near| format!("{}.{near}", self.reached)).collect();
            return not_imported(self.runtime, &format!("{}.{name}", self.reached), &similar);
        }
        let is_dynamic = |class: &Rc<Class>| {
            ["__getattr__", "__get__"].iter().any(|hook| self.heap.attribute(class.object, hook).is_some())
        };
        match self.heap.class_of(holder).filter(is_dynamic) {
            Some(class) if !self.heap.is_module(holder) && !self.heap.is_class(holder) => Error::refusal(
                format!(
                    "{} is a {}, which would have to run code to look up `{name}`",
                    self.reached, class.name
                ),
                "name the method by the class that defines it",
            ),
            _ => self.no_such_function(name, names),
        }
    }

    fn no_such_function(&self, name: &str, candidates: Vec<String>) -> Error {
        let similar: Vec<String> =
            near(name, candidates).iter().map(|near| format!("{}.{near}", self.reached)).collect();
        Error::refusal(
            format!("no such function: {} has no `{name}`", self.reached),
            format!(
                "{}`perfx list --pid {} '{}.*'` shows what is there",
                suggestion(&similar),
                self.runtime.pid,
                self.reached
            ),
        )
    }

    fn is_a_class(&self) -> Error {
        Error::refusal(
            format!("{} is a class, not a function", self.reached),
            format!(
                "name one of its methods; `perfx list --pid {} '{}.*'` shows them",
                self.runtime.pid, self.reached
            ),
        )
    }

    fn not_a_function(&self, object: Object) -> Error {
        if self.heap.is_class(object) {
            return self.is_a_class();
        }
        let class =
            self.heap.class_of(object).map_or_else(|| "unreadable".to_owned(), |class| class.name.clone());
        Error::refusal(
            format!("{} is not a function written in Python: its type is {class}", self.reached),
            format!(
                "trace the Python function that calls it; `perfx list --pid {}` shows them all",
                self.runtime.pid
            ),
        )
    }
}
