//! From a selector to the code behind it.

use std::path::Path;

use perfx_results::error::{Error, ErrorKind, Result};
use perfx_results::text::{self, near, suggestion};

use super::heap::{Heap, Object};
pub use super::modules::{SCRIPT, is_script};
use super::runtime::{Interpreter, READS_PER_LOOKUP};
use super::walk::Walk;
use super::{Code, Module, Runtime, Selector, modules};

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
    tables.any(|imported| heap.find_all(&imported, modules).next().is_some())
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

/// Whether anything has been added to the set called `name` in any of these modules.
pub fn has_used_set(runtime: &Runtime, modules: &[&str], name: &str) -> bool {
    let heap = runtime.heap(READS_PER_LOOKUP);
    let imported = runtime.main_interpreter().and_then(|main| heap.entries(main.modules)).unwrap_or_default();
    let mut sets = heap.find_all(&imported, modules).filter_map(|module| heap.own_attribute(module, name));
    sets.any(|set| heap.is_used_set(set))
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
                let mut walk = Walk::new(&heap, runtime, interpreter, start.name.clone());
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

pub(super) fn not_imported_from(runtime: &Runtime, file: &Path) -> Error {
    Error::refusal(
        format!("no module from {} is imported in process {}", file.display(), runtime.pid),
        "give the path as the process knows it, or enough of its end to tell it from a library's",
    )
    .with_kind(ErrorKind::NotLoaded)
}

pub(super) fn not_imported(runtime: &Runtime, module: &str, similar: &[String]) -> Error {
    Error::refusal(
        format!("module {module} is not imported in process {}", runtime.pid),
        format!("{}if it is imported later, make the program use it once and try again", suggestion(similar)),
    )
    .with_kind(ErrorKind::NotLoaded)
}
