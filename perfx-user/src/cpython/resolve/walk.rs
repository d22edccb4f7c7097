//! Follows a selector's path from its module to the code: first through attributes, then through nested
//! functions.

use perfx_results::error::{Error, Result};
use perfx_results::text;

use super::errors::WalkErrors;
use super::found::{FoundBy, LoadedCode};
use super::lazy_exports::LazyExport;
use super::notes;
use crate::cpython::decorators::{Binding, SearchLimits, Unwrapped};
use crate::cpython::objects::{Attribute, Code, CodeKind, Heap, Object};
use crate::cpython::runtime::Interpreter;
use crate::process::Pid;

/// Each row has a module that defines a base class's `__call__`, and the method in which a subclass does its
/// own work. That method is traced instead, because all the subclasses share the code of `__call__`.
const ENTRY_METHODS: [(&str, &str); 2] = [("celery.app.task", "run"), ("torch.nn.modules.module", "forward")];

/// What a walk has found at the end of its path.
pub struct WalkResult {
    pub copies: Vec<LoadedCode>,
    pub notes: Vec<String>,
    pub found_by: FoundBy,
}

pub struct Walk<'a> {
    heap: &'a Heap<'a>,
    pid: Pid,
    interpreter: &'a Interpreter,
    /// The globals of the last module on the path so far.
    globals: Option<Object>,
    /// The dotted name of the object that has been reached so far.
    reached: String,
    notes: Vec<String>,
}

impl<'a> Walk<'a> {
    pub fn new(heap: &'a Heap<'a>, pid: Pid, interpreter: &'a Interpreter, module_name: String) -> Self {
        Self { heap, pid, interpreter, globals: None, reached: module_name, notes: Vec::new() }
    }

    /// Follows `path` from `module`. The error says where and why the path ends early.
    pub fn follow(mut self, module: Object, mut path: &[String]) -> Result<WalkResult> {
        let heap = self.heap;
        let mut holder = module;
        while let [name, rest @ ..] = path {
            let attribute = match heap.attribute(holder, name) {
                Some(attribute) => attribute,
                None => {
                    Attribute { value: self.lazy_export(holder, name, rest.is_empty())?, defined_in: None }
                }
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
                value = function;
                path = rest;
            } else if path.is_empty() && heap.accessor(value, "setter").is_some() {
                self.notes
                    .push(format!("this is the property's getter; its setter is {}.setter", self.reached));
            }
            let binding = Binding { name, class: attribute.defined_in };
            if let Some(unwrapped) = self.function_behind(holder, value, binding, path.first()) {
                if path.is_empty() {
                    return self.end_at_function(holder, value, binding, unwrapped);
                }
                return self.follow_nested(unwrapped, path);
            }
            holder = value;
        }
        self.end_at_object(holder)
    }

    /// Finishes a walk whose path ends at the attribute `value` of `holder`. `unwrapped` is the function that
    /// `value` is or wraps.
    fn end_at_function(
        mut self,
        holder: Object,
        value: Object,
        binding: Binding,
        mut unwrapped: Unwrapped,
    ) -> Result<WalkResult> {
        if unwrapped.is_guess {
            unwrapped = self.function_held_by(value, unwrapped)?;
        }
        self.notes.extend(notes::on_inheritance(self.heap, holder, binding));
        self.notes.extend(notes::on_wrappers(&unwrapped, binding.name));
        if unwrapped.code.kind == CodeKind::ClassBody {
            return Err(self.errors().is_a_class());
        }
        let copy = LoadedCode {
            function: Some(unwrapped.function.0),
            is_held_by_an_object: unwrapped.is_held_by_an_object,
            ..self.loaded(unwrapped.code.clone(), self.heap.module_of(unwrapped.function))
        };
        Ok(WalkResult { copies: vec![copy], notes: self.notes, found_by: found_by(&unwrapped) })
    }

    /// Finishes a walk whose path ends at an object that wraps no function. If the object is callable, the
    /// result is its class's `__call__`, or the function to which `__call__` forwards the call.
    fn end_at_object(mut self, object: Object) -> Result<WalkResult> {
        let heap = self.heap;
        let class = if heap.is_class(object) { None } else { heap.field(object, heap.layout.object.class) };
        let find_method = |name| {
            let Attribute { value, defined_in } = heap.attribute(class?, name)?;
            let binding = Binding { name, class: defined_in };
            Some((binding, heap.unwrap_function(value, binding, SearchLimits::METHOD)?))
        };
        let Some((mut binding, mut method)) = find_method("__call__") else {
            return Err(self.errors().not_a_function(object));
        };
        let module = heap.module_of(method.function);
        if let Some((_, name)) = ENTRY_METHODS.iter().find(|(base_module, _)| *base_module == module)
            && let Some(entry_method) = find_method(name)
        {
            (binding, method) = entry_method;
        }
        let called = self.function_held_by(object, method.clone())?;
        if called.function == method.function {
            self.notes.extend(notes::on_inheritance(heap, object, binding));
        }
        self.notes.extend(notes::on_wrappers(&called, binding.name));
        let copy = LoadedCode {
            function: Some(called.function.0),
            ..self.loaded(called.code, heap.module_of(called.function))
        };
        Ok(WalkResult { copies: vec![copy], notes: self.notes, found_by: FoundBy::Guess })
    }

    /// Follows the rest of the path through the functions and classes that are defined inside `outer`.
    fn follow_nested(mut self, outer: Unwrapped, path: &[String]) -> Result<WalkResult> {
        let found_by = found_by(&outer);
        let module = self.heap.module_of(outer.function);
        let mut codes = vec![outer.code];
        for name in path {
            let inner: Vec<Code> = codes.iter().flat_map(|code| self.heap.nested_code(code)).collect();
            codes = inner.iter().filter(|code| code.name == *name).cloned().collect();
            if codes.is_empty() {
                let names = inner.into_iter().map(|code| code.name).collect();
                return Err(self.errors().no_such_function(name, names));
            }
            self.reached = format!("{}.{name}", self.reached);
        }
        if codes.iter().any(|code| code.kind == CodeKind::ClassBody) {
            return Err(self.errors().is_a_class());
        }
        let copies = codes.into_iter().map(|code| self.loaded(code, module.clone())).collect();
        Ok(WalkResult { copies, notes: self.notes, found_by })
    }

    /// Returns the function that `value` is or wraps, unless the path's `next` part is an attribute of
    /// `value`.
    fn function_behind(
        &self,
        holder: Object,
        value: Object,
        binding: Binding,
        next: Option<&String>,
    ) -> Option<Unwrapped> {
        let heap = self.heap;
        if let Some(next) = next
            && (heap.is_module(value) || heap.attribute(value, next).is_some())
        {
            // If a function has both an attribute and a nested function of that name, the nested one is
            // meant.
            let defines_next =
                |found: &Unwrapped| heap.nested_code(&found.code).iter().any(|inner| inner.name == *next);
            return heap.unwrap_function(value, binding, SearchLimits::SHALLOW).filter(defines_next);
        }
        let found = heap.unwrap_function(value, binding, SearchLimits::NORMAL);
        if !heap.is_module(holder) {
            return found;
        }
        let Some(globals) = heap.instance_dict(holder) else { return found };
        let is_sure = |found: &Unwrapped| {
            !found.is_guess
                || found.code.name == binding.name && heap.globals_of(found.function) == Some(globals)
        };
        if found.as_ref().is_some_and(is_sure) {
            return found;
        }
        heap.find_registered(globals, binding.name, value).or(found)
    }

    /// Chooses the function to trace for the callable `value`. `wrapper` is the code that a call of `value`
    /// runs. If `wrapper` takes `*args`, it probably only forwards calls and is shared with other functions,
    /// so the one function that `value` refers to is chosen, if there is one. Otherwise `wrapper` is chosen.
    fn function_held_by(&self, value: Object, wrapper: Unwrapped) -> Result<Unwrapped> {
        if !wrapper.code.is_variadic {
            return Ok(wrapper);
        }
        let Some(globals) = self.globals else { return Ok(wrapper) };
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

    /// Returns what the `__getattr__` of a lazy `module` would return for the missing attribute `name`. Fails
    /// if that is not loaded or not known, or if `module` is not a lazy module.
    fn lazy_export(&self, module: Object, name: &str, is_last: bool) -> Result<Object> {
        let not_loaded = |cause: String| {
            Error::refusal(
                format!("{cause}, and process {} has not loaded its code", self.pid),
                "make the program use it once and try again, or let perfx launch the program",
            )
        };
        if self.heap.is_deferred(module) {
            return Err(not_loaded(format!("module {} is imported lazily", self.reached)));
        }
        match self.heap.lazy_export(self.interpreter, module, name) {
            Some(LazyExport::Loaded(value)) => Ok(value),
            Some(LazyExport::NotLoaded) => {
                Err(not_loaded(format!("{} exports `{name}` lazily", self.reached)))
            }
            Some(LazyExport::Ambiguous(modules)) => Err(Error::refusal(
                format!(
                    "{} exports names lazily, and `{name}` could be that of {}",
                    self.reached,
                    text::some_of(&modules, 3)
                ),
                "name the function by the module that defines it",
            )),
            Some(LazyExport::Unknown) => {
                let mut error = self.errors().missing_attribute(module, name, is_last);
                error.cause =
                    format!("{}; if {} exports it lazily, its code is not loaded", error.cause, self.reached);
                Err(error)
            }
            None => Err(self.errors().missing_attribute(module, name, is_last)),
        }
    }

    fn loaded(&self, code: Code, module: String) -> LoadedCode {
        LoadedCode { gil_holder: self.interpreter.gil_holder, ..LoadedCode::defined(code, module) }
    }

    fn errors(&self) -> WalkErrors<'_> {
        WalkErrors { heap: self.heap, pid: self.pid, reached: &self.reached }
    }
}

fn found_by(unwrapped: &Unwrapped) -> FoundBy {
    if unwrapped.is_guess { FoundBy::Guess } else { FoundBy::Object }
}
