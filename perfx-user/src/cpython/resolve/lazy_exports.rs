//! Finds what a module's `__getattr__` would return, without running it.
//!
//! A *lazy* module has a `__getattr__` that imports a source module on demand, and returns the requested name
//! from there. perfx finds the source module in a dictionary (a *table*) that `__getattr__` consults, or else
//! among the strings in its code.

use std::collections::HashSet;

use crate::cpython::modules::last_part;
use crate::cpython::objects::{Heap, Object};
use crate::cpython::runtime::Interpreter;

/// A lazy package can export from a subpackage that is lazy too. This bounds how deep that is followed.
const MAX_DEPTH: usize = 4;
const MAX_TABLES: usize = 16;
const MAX_ITEMS: usize = 16_384;
const MAX_SOURCES: usize = 8;

/// What is known of a name that a lazy module does not hold yet.
pub enum LazyExport {
    /// The module would return this object.
    Loaded(Object),
    /// A table lists the name, and the module that it comes from is not imported.
    NotLoaded,
    /// No imported module has the name, and nothing says that the package exports it.
    Unknown,
    /// Each of these modules defines the name, and nothing says which is meant.
    Ambiguous(Vec<String>),
}

impl Heap<'_> {
    /// Works out what `module` would return for a `name` that it does not hold, or `None` if it is not lazy.
    pub fn lazy_export(&self, interpreter: &Interpreter, module: Object, name: &str) -> Option<LazyExport> {
        let getter = self.lazy_getter(module)?;
        let imported = self.with_string_keys(self.dict_entries(interpreter.modules)?).collect();
        Lookup { heap: self, imported, name }.in_module(module, getter, 0)
    }
}

/// The search for one name. In its methods, `getter` is a module's `__getattr__`.
struct Lookup<'a> {
    heap: &'a Heap<'a>,
    imported: Vec<(String, Object)>,
    name: &'a str,
}

impl Lookup<'_> {
    fn in_module(&self, module: Object, getter: Object, depth: usize) -> Option<LazyExport> {
        let heap = self.heap;
        let package = heap.own_string(module, "__name__")?;
        let tables = self.tables(module, getter);
        let entries: Vec<Object> =
            tables.iter().filter_map(|&table| heap.dict_item(table, self.name)).collect();
        if let Some(&callable) = entries.iter().find(|&&entry| heap.is_callable(entry)) {
            return Some(LazyExport::Loaded(callable));
        }
        let mut sources: Vec<String> = entries.iter().flat_map(|&entry| self.strings(entry)).collect();
        if sources.is_empty() {
            sources = self.keys_that_list_the_name(&tables);
        }
        if !sources.is_empty() {
            let mut found = sources.iter().take(MAX_SOURCES);
            let found = found.find_map(|source| self.in_source(module, &package, source, depth));
            return Some(found.map_or(LazyExport::NotLoaded, LazyExport::Loaded));
        }
        Some(self.in_imported_modules(&package, getter))
    }

    /// Returns the dictionaries that the getter can consult.
    fn tables(&self, module: Object, getter: Object) -> Vec<Object> {
        let heap = self.heap;
        let mut held = Vec::new();
        if heap.is_a(getter, "function") {
            held.extend(heap.closure(getter));
            held.extend(heap.globals_used_by(getter).unwrap_or_default());
        }
        // A subclass of the module type keeps its tables in attributes.
        if !heap.is_a(module, "module") {
            let attributes = heap.with_string_keys(heap.own_entries(module));
            held.extend(attributes.filter(|(name, _)| name != "__builtins__").map(|(_, value)| value));
        }
        held.into_iter().filter(|&object| heap.is_dict(object)).take(MAX_TABLES).collect()
    }

    /// Returns the object if it is a string, or else the strings in it if it is a tuple or a list.
    fn strings(&self, object: Object) -> Vec<String> {
        let items = self.heap.sequence(object).unwrap_or_else(|| vec![object]);
        items.into_iter().take(MAX_ITEMS).filter_map(|item| self.heap.string(item)).collect()
    }

    /// Returns the source module of the name, from tables that map each module to the names that it provides.
    fn keys_that_list_the_name(&self, tables: &[Object]) -> Vec<String> {
        let heap = self.heap;
        let entries = tables.iter().filter_map(|&table| heap.dict_entries(table)).flatten();
        let items = entries.flat_map(|(key, names)| {
            heap.sequence(names).unwrap_or_default().into_iter().map(move |item| (item, key))
        });
        let key = heap.find_key(&items.take(MAX_ITEMS).collect(), self.name);
        key.and_then(|key| heap.string(key)).into_iter().collect()
    }

    /// Looks up `self.name` in `source`, which is the string that a table has for that name. `source` is a
    /// module's name, absolute or relative to `package`, and may end with the name of an attribute.
    fn in_source(&self, lazy_module: Object, package: &str, source: &str, depth: usize) -> Option<Object> {
        let source = source.replace(':', ".");
        let paths = [format!("{package}.{}", source.trim_start_matches('.')), source];
        let whole = paths.iter().map(|path| (path.as_str(), self.name));
        let split = paths.iter().filter_map(|path| path.rsplit_once('.'));
        whole.chain(split).find_map(|(module, name)| {
            let &(_, module) =
                self.imported.iter().find(|(own, found)| own == module && *found != lazy_module)?;
            let value = self.heap.own_attribute(module, name).filter(|&value| !self.heap.is_module(value));
            if value.is_some() || name != self.name || depth == MAX_DEPTH {
                return value;
            }
            match self.in_module(module, self.heap.lazy_getter(module)?, depth + 1)? {
                LazyExport::Loaded(value) => Some(value),
                _ => None,
            }
        })
    }

    /// Searches the imported modules, when no table lists the name. If the getter's code mentions the name,
    /// only the modules that the code mentions too are searched. Otherwise every module of the package is
    /// searched.
    fn in_imported_modules(&self, package: &str, getter: Object) -> LazyExport {
        let heap = self.heap;
        let words = self.words_in(getter);
        let is_spelt_out = words.contains(self.name);
        let prefix = format!("{package}.");
        let may_provide = |module: &str| {
            let is_named = words.iter().any(|word| last_part(word) == last_part(module));
            if module.starts_with(&prefix) {
                is_named || !is_spelt_out
            } else {
                is_spelt_out && words.contains(module)
            }
        };
        let mut seen = HashSet::new();
        let found: Vec<(&String, Object)> = (self.imported.iter())
            .filter(|(module, _)| may_provide(module))
            .filter_map(|(module, object)| Some((module, heap.own_attribute(*object, self.name)?)))
            .filter(|&(_, value)| !heap.is_module(value) && seen.insert(value))
            .collect();
        match found[..] {
            [] if is_spelt_out => LazyExport::NotLoaded,
            [] => LazyExport::Unknown,
            [(_, value)] => LazyExport::Loaded(value),
            _ => LazyExport::Ambiguous(found.into_iter().map(|(module, _)| module.clone()).collect()),
        }
    }

    /// Returns the names and the constant strings in a function's code.
    fn words_in(&self, function: Object) -> HashSet<String> {
        let heap = self.heap;
        let Some(code) = heap.code_of(function) else { return HashSet::new() };
        let fields = [heap.layout.code.names, heap.layout.code.constants];
        let items = fields.into_iter().flat_map(|offset| heap.tuple_in(Object(code.address), offset));
        items.flat_map(|item| self.strings(item)).take(MAX_ITEMS / 16).collect()
    }
}
