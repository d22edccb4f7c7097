//! Lists the functions that the imported modules define, for globs and for `perfx list`.

use std::collections::{BTreeMap, HashMap, HashSet};

use perfx_results::error::{Error, Result};
use wildmatch::WildMatch;

use super::found::LoadedCode;
use crate::cpython::decorators::{Binding, SearchLimits, Unwrapped};
use crate::cpython::modules::{self, PythonModule};
use crate::cpython::objects::{CodeKind, Heap, Object};
use crate::cpython::runtime::{Interpreter, Runtime};
use crate::cpython::selector::Selector;

const MAX_READS: u64 = 20_000_000;
const MAX_FUNCTIONS: usize = 200_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_NESTING: usize = 8;
/// This many of a class's methods are read to find out which module it was written in.
const METHODS_SAMPLED: usize = 16;

/// The code objects of each function, by its dotted name.
pub type Functions = BTreeMap<String, Vec<LoadedCode>>;

/// Returns the functions whose dotted names match `glob`, in all modules or `only` in one.
pub fn functions(runtime: &Runtime, glob: &str, only: Option<&PythonModule>) -> Result<Functions> {
    let fixed_start = glob.split(['*', '?']).next().unwrap_or_default();
    let heap = runtime.cached_heap(MAX_READS);
    let mut catalog = Catalog {
        heap: &heap,
        pattern: WildMatch::new(glob),
        found: BTreeMap::new(),
        bytes: 0,
        gil_holder: 0,
        seen_classes: HashSet::new(),
        defining_globals: HashMap::new(),
        module_names: HashMap::new(),
        unwrapped_globals: HashMap::new(),
    };
    let mut interpreters = runtime.interpreters(&heap);
    if only.is_some() {
        interpreters.truncate(1);
    }
    for interpreter in interpreters {
        catalog.gil_holder = interpreter.gil_holder;
        let modules: Vec<(String, Object)> = match only {
            Some(module) => module.names.iter().map(|name| (name.clone(), module.globals)).collect(),
            None => modules_for(&heap, &interpreter, fixed_start),
        };
        for (name, globals) in modules.iter().filter(|(name, _)| may_hold_a_match(name, fixed_start)) {
            catalog.add_module(name, *globals);
        }
        // If the glob names a class without a wildcard, as `pkg.Class.*` does, the class is listed even
        // though `pkg` may only have imported it.
        if let Some((name, _)) = fixed_start.rsplit_once('.')
            && modules.iter().any(|(module, _)| is_inside(name, module))
            && let Some(class) = find_class(&heap, &interpreter, name)
        {
            catalog.seen_classes.clear();
            catalog.add_class(name, class, &heap.own_string(class, "__module__").unwrap_or_default(), 0);
        }
    }
    if heap.memory.is_exhausted() || catalog.is_full() {
        return Err(Error::refusal(
            format!(
                "process {} has too much to list: the limit is {MAX_FUNCTIONS} functions, {MAX_READS} reads or 64 MiB of names",
                runtime.pid
            ),
            "give a pattern that starts with a package, such as 'shop.*'",
        ));
    }
    Ok(catalog.found)
}

/// Returns whether a glob that begins with `fixed_start` can match a function of this `module`.
fn may_hold_a_match(module: &str, fixed_start: &str) -> bool {
    module.starts_with(fixed_start) || is_inside(fixed_start, module)
}

fn is_inside(dotted_name: &str, module: &str) -> bool {
    dotted_name.strip_prefix(module).is_some_and(|rest| rest.starts_with('.'))
}

/// Returns the class that the dotted `name` leads to.
fn find_class(heap: &Heap, interpreter: &Interpreter, name: &str) -> Option<Object> {
    let selector: Selector = name.parse().ok()?;
    selector.splits().find_map(|(module, path)| {
        let follow =
            |module| path.iter().try_fold(module, |holder, part| Some(heap.attribute(holder, part)?.value));
        modules::with_name(heap, interpreter, &module)
            .into_iter()
            .filter_map(follow)
            .find(|&found| heap.is_class(found))
    })
}

/// Returns the name and the globals of each module in which a glob that begins with `fixed_start` can match.
fn modules_for(heap: &Heap, interpreter: &Interpreter, fixed_start: &str) -> Vec<(String, Object)> {
    // The script is listed as `__main__`, unless the pattern calls it by its own name.
    let alias = modules::script(heap, interpreter).and_then(|(_, script)| {
        Some((script.names.into_iter().skip(1).find(|name| is_inside(fixed_start, name))?, script.globals))
    });
    let imported = heap.with_string_keys(heap.dict_entries(interpreter.modules).unwrap_or_default());
    let fitting = imported.filter(|(name, _)| may_hold_a_match(name, fixed_start));
    let fitting = fitting.filter_map(|(name, module)| Some((name, heap.instance_dict(module)?)));
    let found: Vec<(String, Object)> = alias.into_iter().chain(fitting).collect();
    match fixed_start.split_once('.') {
        // If no module is called `name`, a loader may have imported `name.py` under another name.
        Some((name, _)) if found.is_empty() => {
            let renamed = modules::renamed_from(heap, interpreter, name).into_iter();
            renamed.map(|(_, module)| (name.to_owned(), module.globals)).collect()
        }
        _ => found,
    }
}

/// Returns a selector for each function of the modules in `files`, by the file, line and name of its code.
pub fn selectors_in(runtime: &Runtime, files: &HashSet<&str>) -> HashMap<(String, u32, String), String> {
    let heap = runtime.heap(MAX_READS);
    let imported =
        runtime.main_interpreter().and_then(|main| heap.dict_entries(main.modules)).unwrap_or_default();
    let modules = heap.with_string_keys(imported).filter_map(|(_, module)| heap.instance_dict(module));
    let file_of = |globals| heap.string(heap.dict_item(globals, "__file__")?);
    let wanted =
        modules.filter(|&globals| file_of(globals).is_some_and(|file| files.contains(file.as_str())));
    let all = wanted.take(files.len()).flat_map(|globals| {
        functions(runtime, "*", Some(&PythonModule::read(&heap, globals))).unwrap_or_default()
    });
    let mut selectors = HashMap::new();
    for (selector, copies) in all {
        for LoadedCode { code, .. } in copies {
            // The name that the function was written under is preferred to an alias. A script's file may have
            // any name, and `__main__` is preferred to one that is awkward to type.
            let is_plain = selector.chars().all(|letter| letter.is_alphanumeric() || "._".contains(letter));
            let is_own_name = selector.rsplit('.').next() == Some(&code.name);
            let known: &mut String = selectors.entry((code.file, code.line, code.name)).or_default();
            if is_own_name && is_plain || known.is_empty() {
                known.clone_from(&selector);
            }
        }
    }
    selectors
}

/// Collects the functions that match a pattern.
struct Catalog<'a> {
    heap: &'a Heap<'a>,
    pattern: WildMatch,
    found: Functions,
    /// The size of the names in `found`.
    bytes: usize,
    /// The `gil_holder` of the interpreter that is being searched.
    gil_holder: u64,
    /// The classes that have been seen in the current module. They are not visited again, since a class's
    /// attributes can lead back to the class.
    seen_classes: HashSet<Object>,
    /// The cache of [`Self::defining_globals`].
    defining_globals: HashMap<Object, Option<Object>>,
    /// The cache of the module name in each function's globals.
    module_names: HashMap<Option<Object>, String>,
    /// The cache of [`Self::function_behind`]. Many modules import the same objects under the same names.
    unwrapped_globals: HashMap<(Object, String), Option<Unwrapped>>,
}

impl Catalog<'_> {
    fn is_full(&self) -> bool {
        self.found.len() >= MAX_FUNCTIONS || self.bytes >= MAX_TEXT_BYTES
    }

    /// Adds what a module defines, and leaves out what it has only imported.
    fn add_module(&mut self, prefix: &str, globals: Object) {
        let heap = self.heap;
        let name_in = |globals| heap.string(heap.dict_item(globals, "__name__")?);
        let Some(own_name) = name_in(globals) else { return };
        // In a worker that multiprocessing has spawned, the script's module has only a copy of the globals
        // that its functions use, so the two are matched by `__name__`.
        let is_of_this_module = |other| {
            other == globals || own_name == "__mp_main__" && name_in(other).as_ref() == Some(&own_name)
        };
        self.seen_classes.clear();
        for (name, value) in heap.with_string_keys(heap.dict_entries(globals).unwrap_or_default()) {
            let value = heap
                .class_behind(value, &name)
                .filter(|&class| self.defining_globals(class) == Some(globals))
                .unwrap_or(value);
            if heap.is_class(value) {
                // A package such as pandas sets a class's `__module__` to the module that exports the class,
                // so the globals of its methods are checked too.
                let declared_module = heap.own_string(value, "__module__").unwrap_or_default();
                let is_in_package = declared_module.split('.').next() == own_name.split('.').next();
                if declared_module == own_name
                    || is_in_package && self.defining_globals(value) == Some(globals)
                {
                    self.add_class(&format!("{prefix}.{name}"), value, &declared_module, 0);
                }
            } else if let Some(inner) = self.function_behind(value, &name)
                && heap.globals_of(inner.function).is_some_and(is_of_this_module)
            {
                self.add_function(format!("{prefix}.{name}"), inner);
                self.add_dispatch_handlers(prefix, value);
            }
        }
    }

    /// Returns the function that a module's global is or wraps.
    fn function_behind(&mut self, value: Object, name: &str) -> Option<Unwrapped> {
        let heap = self.heap;
        let limits = if heap.is_callable(value) {
            SearchLimits::NORMAL
        } else if heap.class_of(value)?.is_heap_type() {
            SearchLimits::SHALLOW
        } else {
            return None;
        };
        let unwrap = || heap.unwrap_function(value, Binding { name, class: None }, limits);
        if self.unwrapped_globals.len() >= MAX_FUNCTIONS {
            return unwrap();
        }
        self.unwrapped_globals.entry((value, name.to_owned())).or_insert_with(unwrap).clone()
    }

    /// Returns the globals that most of a class's methods use, which are those of the module it was written
    /// in.
    fn defining_globals(&mut self, class: Object) -> Option<Object> {
        let heap = self.heap;
        *self.defining_globals.entry(class).or_insert_with(|| {
            let methods =
                heap.own_entries(class).into_iter().filter(|&(_, value)| heap.is_a(value, "function"));
            let all: Vec<Object> =
                methods.take(METHODS_SAMPLED).filter_map(|(_, method)| heap.globals_of(method)).collect();
            all.iter().copied().max_by_key(|one| all.iter().filter(|&other| other == one).count())
        })
    }

    fn add_class(&mut self, prefix: &str, class: Object, module: &str, depth: usize) {
        let heap = self.heap;
        if depth > MAX_NESTING
            || heap.own_string(class, "__module__").as_deref() != Some(module)
            || !self.seen_classes.insert(class)
        {
            return;
        }
        let class_name = heap.class(class).map_or_else(String::new, |class| class.name.clone());
        // Python stores a private method `__name` as `_Class__name`.
        let mangled_prefix = format!("_{}__", class_name.trim_start_matches('_'));
        for (name, value) in heap.with_string_keys(heap.own_entries(class)) {
            let written =
                name.strip_prefix(&mangled_prefix).map_or_else(|| name.clone(), |rest| format!("__{rest}"));
            if heap.is_class(value) {
                self.add_class(&format!("{prefix}.{written}"), value, module, depth + 1);
            } else if heap.is_callable(value) {
                self.add_dispatch_handlers(prefix, value);
                let accessors =
                    ["setter", "deleter"].map(|role| (format!(".{role}"), heap.accessor(value, role)));
                let binding = Binding { name: &name, class: Some(class) };
                for (suffix, value) in [(String::new(), Some(value))].into_iter().chain(accessors) {
                    if let Some(inner) =
                        value.and_then(|value| heap.unwrap_function(value, binding, SearchLimits::METHOD))
                    {
                        self.add_function(format!("{prefix}.{written}{suffix}"), inner);
                    }
                }
            }
        }
    }

    /// Adds the handlers of a `functools.singledispatch` function. They are usually all called `_`, so only
    /// the last one can be found by its name.
    fn add_dispatch_handlers(&mut self, prefix: &str, function: Object) {
        let heap = self.heap;
        let registry =
            heap.own_attribute(heap.own_attribute(function, "dispatcher").unwrap_or(function), "registry");
        let handlers = registry.filter(|&proxy| heap.is_a(proxy, "mappingproxy"));
        let handlers =
            handlers.and_then(|proxy| heap.dict_entries(heap.field(proxy, heap.layout.object.first_field)?));
        let unwrap = |(_, handler)| {
            heap.unwrap_function(handler, Binding { name: "_", class: None }, SearchLimits::METHOD)
        };
        for inner in handlers.into_iter().flatten().filter_map(unwrap) {
            if inner.code.name == "_" {
                self.add_function(format!("{prefix}._"), inner);
            }
        }
    }

    fn add_function(&mut self, name: String, unwrapped: Unwrapped) {
        let Unwrapped { function, code, is_held_by_an_object, .. } = unwrapped;
        let heap = self.heap;
        let globals = heap.globals_of(function);
        let module = self.module_names.entry(globals).or_insert_with(|| heap.module_of(function)).clone();
        let gil_holder = self.gil_holder;
        self.add_code(
            name,
            LoadedCode { code, module, gil_holder, function: Some(function.0), is_held_by_an_object },
            0,
        );
    }

    /// Adds a function and those that are nested in it, as far as their names match the pattern.
    fn add_code(&mut self, name: String, loaded: LoadedCode, depth: usize) {
        let LoadedCode { code, module, gil_holder, .. } = &loaded;
        if depth > MAX_NESTING || self.is_full() || code.is_implicit() {
            return;
        }
        for inner in self.heap.nested_code(code) {
            let name = format!("{name}.{}", inner.name);
            let inner = LoadedCode { gil_holder: *gil_holder, ..LoadedCode::defined(inner, module.clone()) };
            self.add_code(name, inner, depth + 1);
        }
        if code.kind != CodeKind::ClassBody && self.pattern.matches(&name) {
            self.bytes += name.len() + module.len() + code.name.len() + code.file.len();
            let copies = self.found.entry(name).or_default();
            if copies.iter().all(|copy| copy.code.address != code.address) {
                copies.push(loaded);
            }
        }
    }
}
