//! Matches the selectors against a module that is about to run, by the definitions in its code.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use super::{DefinitionMatches, SCRIPT_NAME, Selection, SelectorId};
use crate::cpython::imports;
use crate::cpython::modules::{self, PythonModule};
use crate::cpython::objects::{Code, CodeKind, Heap};
use crate::cpython::resolve::{FoundBy, LoadedCode, ResolvedFunction};
use crate::cpython::runtime::{READS_PER_LOOKUP, Runtime};

impl Selection {
    fn lacks_required_module(&self, runtime: &Runtime, index: usize) -> bool {
        self.required_module(index).is_some_and(|module| !imports::is_imported(runtime, module))
    }

    /// Returns the first selector that matches the function at `path` in `module`, and the function's name in
    /// the result.
    fn first_match(
        &self,
        runtime: &Runtime,
        module: &PythonModule,
        path: &str,
    ) -> Option<(SelectorId, String)> {
        let names: Vec<String> = module.names.iter().map(|module| format!("{module}.{path}")).collect();
        self.exact_first().find_map(|(index, selector)| {
            let name = names.iter().find(|name| self.patterns[index].matches(name))?;
            let is_excluded = selector.is_glob() && names.iter().any(|name| self.is_excluded(name));
            if is_excluded
                || !selector.allows_file(runtime.pid, &module.file)
                || self.lacks_required_module(runtime, index)
            {
                return None;
            }
            Some((
                SelectorId::Function(index),
                if selector.is_glob() { name } else { &selector.name }.clone(),
            ))
        })
    }

    /// Matches the selectors against a module that is about to run. None of its objects exists yet, so its
    /// functions are known only by the `definitions` in its `code`.
    pub fn find_defined(
        &self,
        runtime: &Runtime,
        module: &PythonModule,
        code: &Code,
        definitions: &[(String, Code)],
    ) -> DefinitionMatches {
        let mut by_path: BTreeMap<&str, Vec<&Code>> = BTreeMap::new();
        for (path, code) in definitions.iter().filter(|(_, code)| code.kind != CodeKind::ClassBody) {
            by_path.entry(path).or_default().push(code);
        }
        let imported = LazyCell::new(|| runtime.heap(READS_PER_LOOKUP).imported_names(code));
        let mut found = DefinitionMatches::default();
        for (path, codes) in &by_path {
            let Some((id, name)) = self.first_match(runtime, module, path) else { continue };
            // An outer function may define one name several times, and then all of those count. At the top of
            // a module or a class, only running the code shows which definition keeps the name.
            let is_local = path.rsplit_once('.').is_some_and(|(outer, _)| by_path.contains_key(outer));
            let is_unique = is_local || codes.len() == 1 && !codes[0].is_lambda();
            // The `def` may be a fallback that runs only if an import of the same name fails.
            let may_be_imported = || {
                let top = path.split('.').next().unwrap_or_default();
                !self.is_glob(id) && (imported.contains(top) || imported.contains("*"))
            };
            if !is_unique || may_be_imported() {
                found.unsure.push(codes[0].name.clone());
            }
            if is_unique {
                let copy = |&code: &&Code| LoadedCode::defined(code.clone(), module.names[0].clone());
                let copies = codes.iter().map(copy).collect();
                let function =
                    ResolvedFunction { name, copies, notes: Vec::new(), found_by: FoundBy::Definition };
                found.matches.functions.push((id, function));
            }
        }
        // A selector that matches no `def` here may still name something that is imported, inherited, or a
        // property's setter, which shows only once the module has run.
        for (index, selector) in self.selectors.iter().enumerate() {
            let is_matched = found.matches.functions.iter().any(|(id, _)| *id == SelectorId::Function(index));
            if !selector.is_glob() && !is_matched && self.awaits(runtime, module, index) {
                found.unsure.push(selector.code_name().to_owned());
            }
        }
        found
    }

    /// Returns whether running `module` may bind the name of the exact selector with this `index`. An entry
    /// point is named by the module that defines it, so the packages above that module do not count.
    fn awaits(&self, runtime: &Runtime, module: &PythonModule, index: usize) -> bool {
        match self.entry_points.get(index) {
            Some(row) => module.is_called(row.module) && !self.lacks_required_module(runtime, index),
            None => self.selectors[index].leads_through(runtime.pid, module),
        }
    }

    /// Describes the `code` of a module that is about to run as a function, if it is a script that is to be
    /// covered. A spawned worker runs the script under another name, only to import its functions.
    pub fn script(
        &self,
        heap: &Heap,
        module: &PythonModule,
        code: &Code,
    ) -> Option<(SelectorId, ResolvedFunction)> {
        if !self.covers_script || heap.string(heap.dict_item(module.globals, "__name__")?)? != modules::SCRIPT
        {
            return None;
        }
        let function = ResolvedFunction {
            name: SCRIPT_NAME.to_owned(),
            copies: vec![LoadedCode::defined(code.clone(), modules::SCRIPT.to_owned())],
            notes: Vec::new(),
            found_by: FoundBy::Object,
        };
        Some((SelectorId::Script, function))
    }
}
