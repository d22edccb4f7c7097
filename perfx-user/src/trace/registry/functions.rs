//! Numbers the traced functions of all processes, and remembers why a selector has matched none.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use perfx_results::error::{Error, ErrorKind};

use crate::cpython::frameworks::{EntryPoint, Protocol};
use crate::cpython::modules::is_script;
use crate::cpython::selection::{MAX_FUNCTIONS, SelectorId};
use crate::cpython::{Code, CodeKind, FoundBy, LoadedCode, RequestedValue, RequestedValues};
use crate::trace::ids::FunctionId;

const MAX_NOTES: usize = 8;

/// Describes one traced function, block or native function.
#[derive(Clone, Debug)]
pub struct FunctionEntry {
    /// The selector that matched it.
    pub selector_id: SelectorId,
    pub name: String,
    pub file: String,
    pub line: u32,
    /// For a block this is the kind of the code that holds it. Native code has none.
    pub kind: Option<CodeKind>,
    /// A hash that tells two versions of the code apart. Native code and unreadable code have none.
    pub digest: Option<u32>,
    pub notes: Vec<String>,
    /// The framework's row, if the function is an entry point that a selector names exactly.
    pub entry_point: Option<&'static EntryPoint>,
    /// The names of a Python function's arguments. They are read only if the user has asked for any value.
    pub arguments: Vec<String>,
    /// The values that the user has asked for, and that the function has.
    pub values: Vec<Arc<RequestedValue>>,
    /// A block or a native function has an entry before it is found.
    pub is_found: bool,
}

impl FunctionEntry {
    #[cfg(test)]
    pub fn example() -> Self {
        Self {
            selector_id: SelectorId::Function(0),
            name: "shop.checkout".to_owned(),
            file: "shop.py".to_owned(),
            line: 1,
            kind: None,
            digest: None,
            notes: Vec::new(),
            entry_point: None,
            arguments: Vec::new(),
            values: Vec::new(),
            is_found: true,
        }
    }

    /// Makes the entry of the function `name` in `file`, which may be an entry point.
    #[cfg(test)]
    pub fn example_at(file: &str, name: &str) -> Self {
        Self { name: name.to_owned(), entry_point: EntryPoint::of_code(file, name), ..Self::example() }
    }

    /// Returns whether the function is the entry point of a task queue.
    pub fn runs_tasks(&self) -> bool {
        self.entry_point.is_some_and(|row| row.protocol == Protocol::TaskQueue)
    }

    /// Returns the value by which the function's calls are grouped.
    pub fn group_key(&self) -> Option<&RequestedValue> {
        self.values.iter().map(Arc::as_ref).find(|value| value.is_group_key)
    }

    /// Returns the value against which the function's CPU time is fitted.
    pub fn size(&self) -> Option<&RequestedValue> {
        self.values.iter().map(Arc::as_ref).find(|value| value.is_size)
    }

    fn add_note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// Where a function was written. The `hook` engine's helper uses this to recognize copies of the function's
/// code, such as those that are pickled and sent to workers.
#[derive(Hash, PartialEq, Eq)]
pub struct Definition {
    pub module: String,
    pub name: String,
    pub file: String,
    pub line: u32,
}

impl Definition {
    /// Returns `None` for a lambda or generated code, whose file and line do not tell it from other code.
    pub fn of(LoadedCode { code, module, .. }: &LoadedCode) -> Option<Self> {
        if code.is_lambda() || code.file.starts_with('<') {
            return None;
        }
        Some(Self {
            module: module.clone(),
            name: code.name.clone(),
            file: code.file.clone(),
            line: code.line,
        })
    }

    /// Returns whether both definitions have the same name and are in the same source file, whose path two
    /// processes may spell differently.
    fn has_same_name_and_source(&self, other: &Self) -> bool {
        let is_same_module =
            self.module == other.module || is_script(&self.module) && is_script(&other.module);
        self.name == other.name && (self.file == other.file || is_same_module)
    }
}

/// The outcome of adding an entry to the table.
#[derive(Clone, Copy)]
pub struct Added {
    pub id: FunctionId,
    /// Whether the function has been found for the first time.
    pub is_new: bool,
}

#[derive(Default)]
pub struct FunctionTable {
    /// A function's id is its index here.
    pub entries: Vec<FunctionEntry>,
    by_name: HashMap<String, FunctionId>,
    /// The ids by file, line and code name, so that a function which is selected under several names has only
    /// one result.
    by_source: HashMap<(String, u32, String), FunctionId>,
    /// This list only grows. A function is in it twice if it is defined twice, or also runs as the script.
    pub definitions: IndexMap<Definition, FunctionId>,
    /// The functions that were found by a `def` of their own name, in a module that was about to run.
    found_by_def: HashSet<FunctionId>,
    /// The functions among `found_by_def` whose names have not yet been resolved to an object, so the `def`
    /// may still turn out to be the wrong one.
    unconfirmed: HashSet<FunctionId>,
    /// The selectors that have matched anything, even if another selector had matched the same code first.
    pub matched: HashSet<SelectorId>,
    /// Why each selector last failed to match.
    pub misses: HashMap<SelectorId, Error>,
    /// The error about a process that runs a Python which perfx does not support.
    pub unsupported: Option<Error>,
    /// Whether a function was left out because the table was full.
    pub has_overflowed: bool,
}

impl FunctionTable {
    pub fn get(&self, id: FunctionId) -> &FunctionEntry {
        &self.entries[id.index()]
    }

    pub fn get_mut(&mut self, id: FunctionId) -> &mut FunctionEntry {
        &mut self.entries[id.index()]
    }

    /// Adds an entry, unless the table has its name or its code already. Returns `None` if the table is full.
    pub fn add(&mut self, entry: FunctionEntry, definition: Option<&Definition>) -> Option<Added> {
        if entry.is_found {
            self.matched.insert(entry.selector_id);
        }
        if let Some(&id) = self.by_name.get(&entry.name) {
            let known = self.get_mut(id);
            let is_new = entry.is_found && !known.is_found;
            if is_new {
                *known = entry;
            } else if known.notes.is_empty() {
                known.notes = entry.notes;
            }
            return Some(Added { id, is_new });
        }
        let source = definition.map(|found| (found.file.clone(), found.line, found.name.clone()));
        if let Some(&id) = source.as_ref().and_then(|source| self.by_source.get(source)) {
            self.get_mut(id).add_note(format!("{} is the same code", entry.name));
            return Some(Added { id, is_new: false });
        }
        if self.entries.len() >= MAX_FUNCTIONS {
            self.has_overflowed = true;
            return None;
        }
        let added = Added { id: FunctionId::from_index(self.entries.len()), is_new: entry.is_found };
        self.by_name.insert(entry.name.clone(), added.id);
        if let Some(source) = source {
            self.by_source.insert(source, added.id);
        }
        self.entries.push(entry);
        Some(added)
    }

    pub fn was_found_by_def(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|id| self.found_by_def.contains(id))
    }

    /// Records the code that a function's name leads to now. Returns true if that corrects the function's
    /// file and line, which happens when the function was found by a `def` and the module then bound the name
    /// to other code.
    pub fn record_resolution(
        &mut self,
        Added { id, is_new }: Added,
        found: &FunctionEntry,
        found_by: FoundBy,
    ) -> bool {
        if self.get(id).name != found.name {
            return false;
        }
        if found_by == FoundBy::Definition {
            if is_new {
                self.found_by_def.insert(id);
                self.unconfirmed.insert(id);
            }
            return false;
        }
        let was_unconfirmed = self.unconfirmed.remove(&id);
        let known = self.get_mut(id);
        if Path::new(&known.file) == Path::new(&found.file) && known.line == found.line {
            return false;
        }
        if was_unconfirmed {
            known.clone_from(found);
            return true;
        }
        known.add_note(format!(
            "the name has also led to the code at {}:{}, whose calls count too",
            found.file, found.line
        ));
        false
    }

    /// Adds a definition of a function, and returns whether the table has that definition now.
    ///
    /// The helpers of all processes use these definitions, so code that a name leads to in only one process
    /// must not be added. After a function's first definition, the table therefore accepts only one with the
    /// same name and source file. Its line must match too, unless `is_def` says that the code was found by
    /// its `def` and not through a function object.
    pub fn add_definition(&mut self, new: Definition, Added { id, is_new }: Added, is_def: bool) -> bool {
        if self.definitions.contains_key(&new) {
            return true;
        }
        let is_alike = |(known, &owner): (&Definition, &FunctionId)| {
            owner == id && known.has_same_name_and_source(&new) && (is_def || known.line == new.line)
        };
        let is_taken =
            self.definitions.len() < MAX_FUNCTIONS && (is_new || self.definitions.iter().any(is_alike));
        if is_taken {
            self.definitions.insert(new, id);
        }
        is_taken
    }

    /// Returns whether the function has a [`Definition`], and its file or line differs from that of `code`.
    pub fn is_defined_elsewhere(&self, id: FunctionId, code: &Code) -> bool {
        let entry = self.get(id);
        (entry.file != code.file || entry.line != code.line)
            && self.definitions.values().any(|&owner| owner == id)
    }

    /// Records why a selector has failed to match. A `NotLoaded` error never replaces a reason that is
    /// already recorded.
    pub fn record_miss(&mut self, selector_id: SelectorId, miss: Error) {
        if miss.kind != ErrorKind::NotLoaded || !self.misses.contains_key(&selector_id) {
            self.misses.insert(selector_id, miss);
        }
    }

    /// Refuses an expression that applies to none of the functions.
    pub fn check_values(&self, values: &RequestedValues) -> Result<(), Error> {
        let functions =
            self.entries.iter().filter(|entry| matches!(entry.selector_id, SelectorId::Function(_)));
        values.check(functions.map(|entry| (&*entry.name, &*entry.arguments)))
    }

    pub fn count_matches(&self, selector_id: SelectorId) -> usize {
        self.entries.iter().filter(|entry| entry.selector_id == selector_id && entry.is_found).count()
    }
}
