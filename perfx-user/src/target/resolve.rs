//! From a selector to the code behind it.

use std::path::Path;

use super::heap::{Heap, Object};
use super::runtime::{Interpreter, READS_PER_LOOKUP};
use super::wrappers::Unwrapped;
use super::{Code, Kind, Runtime, Selector};
use crate::error::{Error, Result};
use crate::text::{self, near, suggestion};

/// Their wrappers compile a function, and then run the result in its place.
const COMPILERS: [&str; 6] = ["torch._dynamo", "numba", "jax", "jaxlib", "tensorflow", "cython"];

pub const SCRIPT: &str = "__main__";

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    /// There are several where the module is loaded in several interpreters,
    /// or runs as the script too, or where one function defines the name twice.
    pub copies: Vec<LoadedCode>,
    /// What the user should know about what is, and is not, being timed.
    pub notes: Vec<String>,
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
}

pub fn function(runtime: &Runtime, selector: &Selector) -> Result<Function> {
    // A read can catch a dictionary in the middle of growing.
    attempt(runtime, selector).or_else(|_| attempt(runtime, selector))
}

impl LoadedCode {
    /// Code that was found by its definition, and not through a function object.
    pub fn defined(code: Code, module: String) -> Self {
        Self { code, module, gil_holder: 0, function: None }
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
        modules_named(heap, interpreter, &module)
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

/// Whether a module's dictionary called `name` holds anything. `None` if there is none.
pub fn has_entries(runtime: &Runtime, module: &str, name: &str) -> Option<bool> {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let module = heap.item(runtime.main_interpreter()?.modules, module)?;
    Some(!heap.entries(heap.own_attribute(module, name)?)?.is_empty())
}

fn attempt(runtime: &Runtime, selector: &Selector) -> Result<Function> {
    let heap = runtime.heap(READS_PER_LOOKUP / 2);
    let interpreters = runtime.interpreters(&heap);
    let mut function = Function { name: selector.name.clone(), copies: Vec::new(), notes: Vec::new() };
    let mut first_miss = None;
    for interpreter in &interpreters {
        for (module_name, path) in selector.readings() {
            let copies_before = function.copies.len();
            for module in modules_named(&heap, interpreter, &module_name) {
                let mut walk = Walk {
                    heap: &heap,
                    runtime,
                    reached: module_name.clone(),
                    notes: Vec::new(),
                    function: None,
                    module: String::new(),
                };
                match walk.follow(module, path) {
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
            let module = selector.readings().last().map(|(module, _)| module).unwrap_or_default();
            let imported =
                interpreters.iter().flat_map(|interpreter| module_names(&heap, interpreter)).collect();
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
        }
        for code in codes {
            if self.copies.iter().all(|copy| copy.code.address != code.address) {
                self.copies.push(LoadedCode {
                    code,
                    module: walk.module.clone(),
                    gil_holder: interpreter.gil_holder,
                    function: walk.function,
                });
            }
        }
    }
}

/// The module called `name`, and the script if that is its name too.
fn modules_named(heap: &Heap, interpreter: &Interpreter, name: &str) -> Vec<Object> {
    let script = script(heap, interpreter).filter(|(_, names)| names.iter().any(|alias| alias == name));
    heap.item(interpreter.modules, name).into_iter().chain(script.map(|(main, _)| main)).collect()
}

/// `__main__`, with the names of its file and, under `-m`, of its module.
pub(super) fn script(heap: &Heap, interpreter: &Interpreter) -> Option<(Object, Vec<String>)> {
    let main = heap.item(interpreter.modules, SCRIPT)?;
    Some((main, script_names(heap, heap.instance_dict(main)?)))
}

/// A worker that multiprocessing spawns runs the script under the second name.
pub fn is_script(module: &str) -> bool {
    module == SCRIPT || module == "__mp_main__"
}

fn script_names(heap: &Heap, globals: Object) -> Vec<String> {
    let file = heap.item(globals, "__file__").and_then(|file| heap.text(file));
    let stem = file.and_then(|file| Some(Path::new(&file).file_stem()?.to_str()?.to_owned()));
    let module = heap.item(globals, "__spec__").and_then(|spec| heap.own_text(spec, "name"));
    module.into_iter().chain(stem).filter(|name| name != SCRIPT).collect()
}

/// Every name that the module with these `globals` answers to. The script's first is `__main__`.
pub fn names_of_module(heap: &Heap, globals: Object) -> Vec<String> {
    match heap.item(globals, "__name__").and_then(|name| heap.text(name)) {
        Some(name) if is_script(&name) => {
            std::iter::once(SCRIPT.to_owned()).chain(script_names(heap, globals)).collect()
        }
        name => name.into_iter().collect(),
    }
}

fn module_names(heap: &Heap, interpreter: &Interpreter) -> Vec<String> {
    let imported = heap.named(heap.entries(interpreter.modules).unwrap_or_default()).map(|(name, _)| name);
    imported.chain(script(heap, interpreter).into_iter().flat_map(|(_, names)| names)).collect()
}

/// Follows a path of attributes, then of nested functions.
struct Walk<'a> {
    heap: &'a Heap<'a>,
    runtime: &'a Runtime,
    /// The dotted name of the object reached so far.
    reached: String,
    notes: Vec<String>,
    function: Option<u64>,
    module: String,
}

impl Walk<'_> {
    fn follow(&mut self, mut holder: Object, mut path: &[String]) -> Result<Vec<Code>> {
        let heap = self.heap;
        while let [name, rest @ ..] = path {
            let attribute = heap.attribute(holder, name).ok_or_else(|| self.missing(holder, name, rest))?;
            let mut value = attribute.value;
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
            if let Some(unwrapped) = heap.unwrap(value, name)
                && path.first().is_none_or(|next| self.is_nested(value, &unwrapped.code, next))
            {
                if path.is_empty() {
                    self.function = Some(unwrapped.function.0);
                    self.note_inheritance(holder, attribute.defined_in, name);
                    self.note_wrappers(&unwrapped, name);
                }
                self.module = heap.module_of(unwrapped.function);
                return self.follow_nested(unwrapped.code, path);
            }
            holder = value;
        }
        Err(self.not_a_function(holder))
    }

    /// A function can have attributes as well as nested functions.
    fn is_nested(&self, value: Object, code: &Code, next: &str) -> bool {
        self.heap.nested(code).iter().any(|inner| inner.name == next)
            || self.heap.attribute(value, next).is_none()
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
        self.no_such_function(name, names)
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

fn not_imported(runtime: &Runtime, module: &str, similar: &[String]) -> Error {
    Error::refusal(
        format!("module {module} is not imported in process {}", runtime.pid),
        format!("{}if it is imported later, make the program use it once and try again", suggestion(similar)),
    )
    .vague()
}
