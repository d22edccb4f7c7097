//! Every function that the imported modules define.

use std::collections::{BTreeMap, HashMap, HashSet};

use perfx_results::error::{Error, Result};
use wildmatch::WildMatch;

use super::heap::{Heap, Object};
use super::references::Effort;
use super::runtime::Interpreter;
use super::wrappers::{Binding, Unwrapped};
use super::{Kind, LoadedCode, Module, Runtime, modules, resolve};

const MAX_READS: u64 = 20_000_000;
const MAX_FUNCTIONS: usize = 200_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_NESTING: usize = 8;
const METHODS_ASKED: usize = 16;

pub type Functions = BTreeMap<String, Vec<LoadedCode>>;

/// The functions whose dotted names match `glob`: in all modules, or `only` in one.
pub fn functions(runtime: &Runtime, glob: &str, only: Option<&Module>) -> Result<Functions> {
    let fixed_start = glob.split(['*', '?']).next().unwrap_or_default();
    let leads_to_it = |module: &str| fixed_start.starts_with(&format!("{module}."));
    let heap = runtime.cached_heap(MAX_READS);
    let mut catalog = Catalog {
        heap: &heap,
        pattern: WildMatch::new(glob),
        found: BTreeMap::new(),
        bytes: 0,
        gil_holder: 0,
        classes: HashSet::new(),
        homes: HashMap::new(),
        modules: HashMap::new(),
        searched: HashMap::new(),
    };
    for interpreter in
        runtime.interpreters(&heap).into_iter().take(if only.is_some() { 1 } else { usize::MAX })
    {
        catalog.gil_holder = interpreter.gil_holder;
        let modules: Vec<(String, Object)> = match only {
            Some(module) => module.names.iter().map(|name| (name.clone(), module.globals)).collect(),
            None => modules_for(&heap, &interpreter, fixed_start),
        };
        for (name, globals) in
            modules.iter().filter(|(name, _)| name.starts_with(fixed_start) || leads_to_it(name))
        {
            catalog.add_module(name, *globals);
        }
        // A class that the pattern names outright may be defined in any module.
        if let Some((name, _)) = fixed_start.rsplit_once('.')
            && modules.iter().any(|(module, _)| name.starts_with(&format!("{module}.")))
            && let Some(class) = resolve::class(&heap, &interpreter, name)
        {
            catalog.classes.clear();
            catalog.add_class(name, class, &heap.own_text(class, "__module__").unwrap_or_default(), 0);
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

/// The modules into which a glob that begins with `fixed_start` may reach, each with its globals.
fn modules_for(heap: &Heap, interpreter: &Interpreter, fixed_start: &str) -> Vec<(String, Object)> {
    let leads_to_it = |module: &str| fixed_start.starts_with(&format!("{module}."));
    // The script is listed as `__main__`, unless the pattern calls it by its own name.
    let alias = modules::script(heap, interpreter).and_then(|(_, script)| {
        Some((script.names.into_iter().skip(1).find(|name| leads_to_it(name))?, script.globals))
    });
    let imported = heap.named(heap.entries(interpreter.modules).unwrap_or_default());
    let fitting = imported.filter(|(name, _)| name.starts_with(fixed_start) || leads_to_it(name));
    let fitting = fitting.filter_map(|(name, module)| Some((name, heap.instance_dict(module)?)));
    let found: Vec<(String, Object)> = alias.into_iter().chain(fitting).collect();
    match fixed_start.split_once('.') {
        Some((name, _)) if found.is_empty() => {
            let renamed = modules::renamed_from(heap, interpreter, name).into_iter();
            renamed.map(|(_, module)| (name.to_owned(), module.globals)).collect()
        }
        _ => found,
    }
}

/// A selector for each function of the modules in `files`: by its file, its line and its own name.
pub fn selectors_in(runtime: &Runtime, files: &HashSet<&str>) -> HashMap<(String, u32, String), String> {
    let heap = runtime.heap(MAX_READS);
    let imported = runtime.main_interpreter().and_then(|main| heap.entries(main.modules)).unwrap_or_default();
    let modules = heap.named(imported).filter_map(|(_, module)| heap.instance_dict(module));
    let file_of = |globals| heap.text(heap.item(globals, "__file__")?);
    let wanted =
        modules.filter(|&globals| file_of(globals).is_some_and(|file| files.contains(file.as_str())));
    let all = wanted
        .take(files.len())
        .flat_map(|globals| functions(runtime, "*", Some(&Module::read(&heap, globals))).unwrap_or_default());
    let mut selectors = HashMap::new();
    for (selector, copies) in all {
        for LoadedCode { code, .. } in copies {
            // Any other name for it is an alias.
            let is_own_name = selector.rsplit('.').next() == Some(&code.name);
            let known: &mut String = selectors.entry((code.file, code.line, code.name)).or_default();
            if is_own_name || known.is_empty() {
                known.clone_from(&selector);
            }
        }
    }
    selectors
}

struct Catalog<'a> {
    heap: &'a Heap<'a>,
    pattern: WildMatch,
    found: Functions,
    bytes: usize,
    gil_holder: u64,
    /// Those seen in the current module, since a class can hold itself.
    classes: HashSet<Object>,
    /// For a class, the globals of most of its methods.
    homes: HashMap<Object, Option<Object>>,
    /// The name in each globals.
    modules: HashMap<Option<Object>, String>,
    /// What each wrapper stands for under a name. Many modules import the same ones.
    searched: HashMap<(Object, String), Option<Unwrapped>>,
}

impl Catalog<'_> {
    fn is_full(&self) -> bool {
        self.found.len() >= MAX_FUNCTIONS || self.bytes >= MAX_TEXT_BYTES
    }

    fn add_module(&mut self, prefix: &str, globals: Object) {
        let heap = self.heap;
        let name_in = |globals| heap.text(heap.item(globals, "__name__")?);
        let Some(own_name) = name_in(globals) else { return };
        // A spawned worker's script has a copy of the globals that its functions use.
        let is_home = |other| {
            other == globals || own_name == "__mp_main__" && name_in(other).as_ref() == Some(&own_name)
        };
        self.classes.clear();
        for (name, value) in heap.named(heap.entries(globals).unwrap_or_default()) {
            let value = heap
                .class_behind(value, &name)
                .filter(|&class| self.home(class) == Some(globals))
                .unwrap_or(value);
            if heap.is_class(value) {
                // A package such as pandas gives its classes the name of the module that exports them.
                let claimed = heap.own_text(value, "__module__").unwrap_or_default();
                let is_in_package = claimed.split('.').next() == own_name.split('.').next();
                if claimed == own_name || is_in_package && self.home(value) == Some(globals) {
                    self.add_class(&format!("{prefix}.{name}"), value, &claimed, 0);
                }
            } else if let Some(inner) = self.function_behind(value, &name)
                && heap.globals_of(inner.function).is_some_and(is_home)
            {
                self.add_function(format!("{prefix}.{name}"), inner);
                self.add_handlers(prefix, value);
            }
        }
    }

    /// The function that a module's global stands for.
    fn function_behind(&mut self, value: Object, name: &str) -> Option<Unwrapped> {
        let heap = self.heap;
        let effort = if heap.is_callable(value) {
            Effort::USUAL
        } else if heap.class_of(value)?.is_heap_type() {
            Effort::SLIGHT
        } else {
            return None;
        };
        let unwrap = || heap.unwrap(value, Binding { name, class: None }, effort);
        if self.searched.len() >= MAX_FUNCTIONS {
            return unwrap();
        }
        self.searched.entry((value, name.to_owned())).or_insert_with(unwrap).clone()
    }

    fn home(&mut self, class: Object) -> Option<Object> {
        let heap = self.heap;
        *self.homes.entry(class).or_insert_with(|| {
            let methods =
                heap.own_entries(class).into_iter().filter(|&(_, value)| heap.is_a(value, "function"));
            let all: Vec<Object> =
                methods.take(METHODS_ASKED).filter_map(|(_, method)| heap.globals_of(method)).collect();
            all.iter().copied().max_by_key(|one| all.iter().filter(|&other| other == one).count())
        })
    }

    fn add_class(&mut self, prefix: &str, class: Object, module: &str, depth: usize) {
        let heap = self.heap;
        if depth > MAX_NESTING
            || heap.own_text(class, "__module__").as_deref() != Some(module)
            || !self.classes.insert(class)
        {
            return;
        }
        let private = format!(
            "_{}__",
            heap.class(class).map_or_else(String::new, |class| class.name.clone()).trim_start_matches('_')
        );
        for (name, value) in heap.named(heap.own_entries(class)) {
            let written =
                name.strip_prefix(&private).map_or_else(|| name.clone(), |rest| format!("__{rest}"));
            if heap.is_class(value) {
                self.add_class(&format!("{prefix}.{written}"), value, module, depth + 1);
            } else if heap.is_callable(value) {
                self.add_handlers(prefix, value);
                let accessors =
                    ["setter", "deleter"].map(|role| (format!(".{role}"), heap.accessor(value, role)));
                let binding = Binding { name: &name, class: Some(class) };
                for (suffix, value) in [(String::new(), Some(value))].into_iter().chain(accessors) {
                    if let Some(inner) = value.and_then(|value| heap.unwrap(value, binding, Effort::METHOD)) {
                        self.add_function(format!("{prefix}.{written}{suffix}"), inner);
                    }
                }
            }
        }
    }

    /// Those of `functools.singledispatch` are usually all called `_`, and only the last keeps that name.
    fn add_handlers(&mut self, prefix: &str, function: Object) {
        let heap = self.heap;
        let registry =
            heap.own_attribute(heap.own_attribute(function, "dispatcher").unwrap_or(function), "registry");
        let handlers = registry.filter(|&proxy| heap.is_a(proxy, "mappingproxy"));
        let handlers =
            handlers.and_then(|proxy| heap.entries(heap.field(proxy, heap.layout.object.first_field)?));
        let unwrap = |(_, handler)| heap.unwrap(handler, Binding { name: "_", class: None }, Effort::METHOD);
        for inner in handlers.into_iter().flatten().filter_map(unwrap) {
            if inner.code.name == "_" {
                self.add_function(format!("{prefix}._"), inner);
            }
        }
    }

    fn add_function(
        &mut self,
        name: String,
        Unwrapped { function, code, is_held_by_an_object, .. }: Unwrapped,
    ) {
        let (heap, globals) = (self.heap, self.heap.globals_of(function));
        let module = self.modules.entry(globals).or_insert_with(|| heap.module_of(function)).clone();
        let gil_holder = self.gil_holder;
        self.add_code(
            name,
            LoadedCode { code, module, gil_holder, function: Some(function.0), is_held_by_an_object },
            0,
        );
    }

    fn add_code(&mut self, name: String, loaded: LoadedCode, depth: usize) {
        let LoadedCode { code, module, gil_holder, .. } = &loaded;
        if depth > MAX_NESTING || self.is_full() || code.is_implicit() {
            return;
        }
        for inner in self.heap.nested(code) {
            let name = format!("{name}.{}", inner.name);
            let inner = LoadedCode { gil_holder: *gil_holder, ..LoadedCode::defined(inner, module.clone()) };
            self.add_code(name, inner, depth + 1);
        }
        if code.kind != Kind::ClassBody && self.pattern.matches(&name) {
            self.bytes += name.len() + module.len() + code.name.len() + code.file.len();
            let copies = self.found.entry(name).or_default();
            if copies.iter().all(|copy| copy.code.address != code.address) {
                copies.push(loaded);
            }
        }
    }
}
