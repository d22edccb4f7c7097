//! Every function that the imported modules define.

use std::collections::{BTreeMap, HashSet};

use wildmatch::WildMatch;

use super::heap::{Heap, Object};
use super::{Code, Kind, Runtime, resolve};
use crate::error::{Error, Result};

const MAX_READS: u64 = 20_000_000;
const MAX_FUNCTIONS: usize = 200_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_NESTING: usize = 8;

/// The functions whose names match `pattern`: a glob, or else any part of a name.
pub fn functions(runtime: &Runtime, pattern: &str) -> Result<BTreeMap<String, Code>> {
    let pattern = pattern.replacen(':', ".", 1);
    let glob = if pattern.contains(['*', '?']) { pattern } else { format!("*{pattern}*") };
    let fixed_start = glob.split(['*', '?']).next().unwrap_or_default();
    let heap = runtime.heap(MAX_READS);
    let mut catalog = Catalog {
        heap: &heap,
        pattern: WildMatch::new(&glob),
        found: BTreeMap::new(),
        bytes: 0,
        classes: HashSet::new(),
    };
    for interpreter in runtime.interpreters(&heap) {
        // The script is listed as `__main__`, unless the pattern calls it by its own name.
        let alias = resolve::script(&heap, &interpreter).and_then(|(main, names)| {
            Some((names.into_iter().find(|name| fixed_start.starts_with(&format!("{name}.")))?, main))
        });
        for (name, module) in
            alias.into_iter().chain(heap.named(heap.entries(interpreter.modules).unwrap_or_default()))
        {
            if name.starts_with(fixed_start) || fixed_start.starts_with(&format!("{name}.")) {
                catalog.add_module(&name, module);
            }
        }
    }
    if heap.memory.is_exhausted() || catalog.is_full() {
        return Err(Error::refusal(
            format!(
                "process {} has too much to list: the limit is {MAX_FUNCTIONS} functions or {MAX_READS} reads",
                runtime.pid
            ),
            "give a pattern that starts with a package, such as 'shop.*'",
        ));
    }
    Ok(catalog.found)
}

struct Catalog<'a> {
    heap: &'a Heap<'a>,
    pattern: WildMatch,
    found: BTreeMap<String, Code>,
    bytes: usize,
    /// Those seen in the current module, since a class can hold itself.
    classes: HashSet<Object>,
}

impl Catalog<'_> {
    fn is_full(&self) -> bool {
        self.found.len() >= MAX_FUNCTIONS || self.bytes >= MAX_TEXT_BYTES
    }

    fn add_module(&mut self, prefix: &str, module: Object) {
        let heap = self.heap;
        let (Some(globals), Some(own_name)) = (heap.instance_dict(module), heap.own_text(module, "__name__"))
        else {
            return;
        };
        self.classes.clear();
        for (name, value) in heap.named(heap.own_entries(module)) {
            if heap.is_class(value) {
                self.add_class(&format!("{prefix}.{name}"), value, &own_name, 0);
            } else if heap.is_callable(value)
                && let Some(inner) = heap.unwrap(value, &name)
                && heap.field(inner.function, heap.layout.function.globals) == Some(globals)
            {
                self.add_code(format!("{prefix}.{name}"), inner.code, 0);
            }
        }
    }

    fn add_class(&mut self, prefix: &str, class: Object, module: &str, depth: usize) {
        let heap = self.heap;
        if depth > MAX_NESTING
            || heap.own_text(class, "__module__").as_deref() != Some(module)
            || !self.classes.insert(class)
        {
            return;
        }
        for (name, value) in heap.named(heap.own_entries(class)) {
            if heap.is_class(value) {
                self.add_class(&format!("{prefix}.{name}"), value, module, depth + 1);
            } else if heap.is_callable(value) {
                let accessors =
                    ["setter", "deleter"].map(|role| (format!(".{role}"), heap.accessor(value, role)));
                for (suffix, value) in [(String::new(), Some(value))].into_iter().chain(accessors) {
                    if let Some(inner) = value.and_then(|value| heap.unwrap(value, &name)) {
                        self.add_code(format!("{prefix}.{name}{suffix}"), inner.code, 0);
                    }
                }
            }
        }
    }

    fn add_code(&mut self, name: String, code: Code, depth: usize) {
        // The compiler makes these for annotations from 3.14.
        if depth > MAX_NESTING || self.is_full() || code.name == "__annotate__" {
            return;
        }
        for inner in self.heap.nested(&code) {
            if inner.name == "<lambda>" || !inner.name.starts_with('<') {
                self.add_code(format!("{name}.{}", inner.name), inner, depth + 1);
            }
        }
        if code.kind != Kind::ClassBody && self.pattern.matches(&name) {
            self.bytes += name.len() + code.name.len() + code.file.len();
            self.found.entry(name).or_insert(code);
        }
    }
}
