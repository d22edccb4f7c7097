//! From a selector to the code behind it.

use std::path::Path;
use std::rc::Rc;

use super::attributes::Attribute;
use super::heap::{Class, Heap, Object};
use super::lazy::Export;
pub use super::modules::{SCRIPT, is_script};
use super::references::Effort;
use super::runtime::{Interpreter, READS_PER_LOOKUP};
use super::wrappers::{Binding, Unwrapped};
use super::{Code, Kind, Module, Runtime, Selector, modules};
use crate::error::{Error, Result};
use crate::text::{self, near, suggestion};

/// Their wrappers compile a function, and then run the result in its place.
const COMPILERS: [&str; 6] = ["torch._dynamo", "numba", "jax", "jaxlib", "tensorflow", "cython"];

/// Modules whose base classes share one `__call__`, and the method in which a subclass does its own work.
const ENTRY_METHODS: [(&str, &str); 2] = [("celery.app.task", "run"), ("torch.nn.modules.module", "forward")];

/// How a function's code was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// A module that is about to run has a `def` of that name, which it may yet skip or replace.
    Definition,
    /// The name leads to it.
    Object,
    /// The name leads to code that was not written under it, and which other names may share.
    Guess,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    /// There are several where the module is loaded in several interpreters,
    /// or runs as the script too, or where one function defines the name twice.
    pub copies: Vec<LoadedCode>,
    /// What the user should know about what is, and is not, being timed.
    pub notes: Vec<String>,
    pub basis: Basis,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadedCode {
    pub code: Code,
    /// The `__name__` in its globals.
    pub module: String,
    /// Where its interpreter keeps the thread state that holds the GIL.
    pub gil_holder: u64,
    /// The function object. A nested function gets a new one each time that it is defined.
    pub function: Option<u64>,
    /// Its name holds an object that wraps it, so it cannot be pickled by that name.
    pub is_held_by_an_object: bool,
}

pub fn function(runtime: &Runtime, selector: &Selector) -> Result<Function> {
    // A read can catch a dictionary in the middle of growing.
    attempt(runtime, selector).or_else(|_| attempt(runtime, selector))
}

impl LoadedCode {
    /// Code that was found by its definition, and not through a function object.
    pub fn defined(code: Code, module: String) -> Self {
        Self { code, module, gil_holder: 0, function: None, is_held_by_an_object: false }
    }

    /// Whether another process may be unable to import it by its name.
    pub fn may_be_unimportable(&self) -> bool {
        self.code.is_nested || self.code.is_lambda() || is_script(&self.module)
    }

    /// Whether the code object, and its function, are still what they were.
    pub fn is_loaded(&self, heap: &Heap) -> bool {
        let code = self
            .function
            .map_or_else(|| heap.code(Object(self.code.address)), |own| heap.code_of(Object(own)));
        code.as_ref() == Some(&self.code)
    }
}

/// The class that the dotted `name` leads to.
pub(super) fn class(heap: &Heap, interpreter: &Interpreter, name: &str) -> Option<Object> {
    let selector: Selector = name.parse().ok()?;
    selector.readings().find_map(|(module, path)| {
        let follow =
            |module| path.iter().try_fold(module, |holder, part| Some(heap.attribute(holder, part)?.value));
        modules::named(heap, interpreter, &module)
            .into_iter()
            .filter_map(follow)
            .find(|&found| heap.is_class(found))
    })
}

pub fn is_imported(runtime: &Runtime, module: &str) -> bool {
    is_any_imported(runtime, &[module])
}

pub fn is_any_imported(runtime: &Runtime, modules: &[&str]) -> bool {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let interpreters = runtime.interpreters(&heap);
    let mut tables = interpreters.iter().filter_map(|interpreter| heap.entries(interpreter.modules));
    tables.any(|imported| heap.find_any(&imported, modules).is_some())
}

/// Whether the imported module of this name has a `__getattr__`, which can export further names.
pub fn is_lazy(runtime: &Runtime, module: &str) -> bool {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let module = runtime.main_interpreter().and_then(|main| heap.item(main.modules, module));
    module.is_some_and(|module| heap.lazy_getter(module).is_some())
}

/// Whether a module's dictionary called `name` holds anything. `None` if there is none.
pub fn has_entries(runtime: &Runtime, module: &str, name: &str) -> Option<bool> {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let module = heap.item(runtime.main_interpreter()?.modules, module)?;
    Some(!heap.entries(heap.own_attribute(module, name)?)?.is_empty())
}

fn attempt(runtime: &Runtime, selector: &Selector) -> Result<Function> {
    let heap = runtime.cached_heap(READS_PER_LOOKUP / 2);
    let interpreters = runtime.interpreters(&heap);
    let mut function =
        Function { name: selector.name.clone(), copies: Vec::new(), notes: Vec::new(), basis: Basis::Object };
    let mut first_miss = None;
    for interpreter in &interpreters {
        let copies_before = function.copies.len();
        for start in starts(&heap, runtime, interpreter, selector)? {
            for module in start.modules {
                let mut walk = Walk {
                    heap: &heap,
                    runtime,
                    interpreter,
                    globals: None,
                    reached: start.name.clone(),
                    notes: Vec::new(),
                    function: None,
                    is_held_by_an_object: false,
                    module: String::new(),
                    basis: Basis::Object,
                };
                match walk.follow(module, start.path) {
                    Ok(codes) => function.add(codes, interpreter, walk),
                    Err(miss) => first_miss = first_miss.or(Some(miss)),
                }
            }
            if function.copies.len() > copies_before {
                break;
            }
        }
    }
    if heap.memory.is_exhausted() {
        return Err(Error::refusal(
            format!(
                "looking up {} takes more than {} reads of the target's memory, or 64 MiB of names",
                selector.name,
                READS_PER_LOOKUP / 2
            ),
            "name the function by the module that defines it, as pkg.mod:fn",
        ));
    }
    if function.copies.is_empty() {
        return Err(first_miss.unwrap_or_else(|| {
            if let Some(file) = &selector.file {
                return not_imported_from(runtime, file);
            }
            let module = selector.readings().last().map(|(module, _)| module).unwrap_or_default();
            let imported =
                interpreters.iter().flat_map(|interpreter| modules::all_names(&heap, interpreter)).collect();
            not_imported(runtime, &module, &near(&module, imported))
        }));
    }
    if function.copies.len() > 1 {
        function.notes.push(format!(
            "{} copies of this code are loaded; their calls count together",
            function.copies.len()
        ));
    }
    Ok(function)
}

impl Function {
    fn add(&mut self, codes: Vec<Code>, interpreter: &Interpreter, walk: Walk) {
        if self.copies.is_empty() {
            self.notes = walk.notes;
            self.basis = walk.basis;
        }
        for code in codes {
            if self.copies.iter().all(|copy| copy.code.address != code.address) {
                self.copies.push(LoadedCode {
                    code,
                    module: walk.module.clone(),
                    gil_holder: interpreter.gil_holder,
                    function: walk.function,
                    is_held_by_an_object: walk.is_held_by_an_object,
                });
            }
        }
    }
}

/// One way to read a selector: the modules that its first parts name, and the path in them.
struct Start<'a> {
    name: String,
    modules: Vec<Object>,
    path: &'a [String],
}

/// The readings of a selector for which there is a module, the longest module first.
fn starts<'a>(
    heap: &Heap,
    runtime: &Runtime,
    interpreter: &Interpreter,
    selector: &'a Selector,
) -> Result<Vec<Start<'a>>> {
    let by_name = |(name, path): (String, &'a [String])| {
        let modules = if selector.file.is_some() {
            modules_of_file(heap, runtime, interpreter, selector)?
                .into_iter()
                .map(|(module, _)| module)
                .collect()
        } else {
            modules::named(heap, interpreter, &name)
        };
        Ok(Start { name, modules, path })
    };
    let mut starts: Vec<Start> = selector.readings().map(by_name).collect::<Result<_>>()?;
    if starts.iter().all(|start| start.modules.is_empty())
        && selector.file.is_none()
        && let Some(start) = starts.last_mut().filter(|start| !start.name.contains('.'))
    {
        let renamed = of_one_file(selector, modules::renamed_from(heap, interpreter, &start.name))?;
        start.modules.extend(renamed.into_iter().map(|(module, _)| module));
    }
    Ok(starts)
}

/// The modules that were loaded from the file that a selector names.
pub(super) fn modules_of_file(
    heap: &Heap,
    runtime: &Runtime,
    interpreter: &Interpreter,
    selector: &Selector,
) -> Result<Vec<(Object, Module)>> {
    let (Some(file), Some((name, _))) = (&selector.file, selector.readings().next()) else {
        return Ok(Vec::new());
    };
    let mut found = modules::with_file_name(heap, interpreter, modules::last_part(&name));
    found.retain(|(_, module)| modules::is_file(file, runtime.pid, &module.file));
    // `views.py` means the module `views` before any package's.
    if found.iter().any(|(_, module)| module.is_called(&name)) {
        found.retain(|(_, module)| module.is_called(&name));
    }
    of_one_file(selector, found)
}

fn of_one_file(selector: &Selector, found: Vec<(Object, Module)>) -> Result<Vec<(Object, Module)>> {
    let mut files: Vec<String> = found.iter().map(|(_, module)| module.file.clone()).collect();
    files.dedup_by(|next, first| Path::new(next) == Path::new(first));
    if files.len() > 1 {
        return Err(Error::refusal(
            format!("{} could be in {}", selector.name, text::some_of(&files, 3)),
            "give more of the file's path, as folder/file.py:fn",
        ));
    }
    Ok(found)
}

/// Follows a path of attributes, then of nested functions.
struct Walk<'a> {
    heap: &'a Heap<'a>,
    runtime: &'a Runtime,
    interpreter: &'a Interpreter,
    /// Those of the last module on the path.
    globals: Option<Object>,
    /// The dotted name of the object reached so far.
    reached: String,
    notes: Vec<String>,
    function: Option<u64>,
    is_held_by_an_object: bool,
    module: String,
    basis: Basis,
}

impl Walk<'_> {
    fn follow(&mut self, mut holder: Object, mut path: &[String]) -> Result<Vec<Code>> {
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

pub(super) fn not_imported_from(runtime: &Runtime, file: &Path) -> Error {
    Error::refusal(
        format!("no module from {} is imported in process {}", file.display(), runtime.pid),
        "give the path as the process knows it, or enough of its end to tell it from a library's",
    )
    .vague()
}

fn not_imported(runtime: &Runtime, module: &str, similar: &[String]) -> Error {
    Error::refusal(
        format!("module {module} is not imported in process {}", runtime.pid),
        format!("{}if it is imported later, make the program use it once and try again", suggestion(similar)),
    )
    .vague()
}
