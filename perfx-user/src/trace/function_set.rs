//! The set of traced functions. It grows as the selectors match code in one process after another.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};

use perfx_results::error::Error;
use perfx_results::model::Warning;
use perfx_results::text;

use super::diagnostics::Diagnostics;
use super::ids::FunctionId;
use super::registry::{Added, Definition, FunctionEntry, Registry};
use crate::cpython::frameworks::EntryPoint;
use crate::cpython::selection::{Matches, Selection, SelectorId};
use crate::cpython::{FoundBy, LoadedCode, Object, READS_PER_LOOKUP, ResolvedFunction, Runtime};

/// A code object in one process, and the function or block that its calls count as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeTarget {
    pub function: FunctionId,
    pub copy: LoadedCode,
}

/// Identifies a [`ProbeTarget`] within its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TargetId {
    /// The address of the code object.
    pub code: u64,
    pub function: FunctionId,
}

impl ProbeTarget {
    pub fn id(&self) -> TargetId {
        TargetId { code: self.copy.code.address, function: self.function }
    }
}

pub struct FunctionSet<'a> {
    pub selection: &'a Selection,
    pub registry: Registry,
    diagnostics: &'a Diagnostics,
    /// How many matches the user was last told of, for each glob.
    announced_counts: RefCell<HashMap<SelectorId, usize>>,
    has_several_helpers: Cell<bool>,
    has_unrecognizable_copy: Cell<bool>,
    /// Why the trace must end, once the functions have shown that an expression applies to none of them.
    refusal: OnceCell<Error>,
}

impl<'a> FunctionSet<'a> {
    /// Creates the set with a placeholder for each block and then for each native function, so their ids are
    /// fixed before any of them is found.
    pub fn new(selection: &'a Selection, diagnostics: &'a Diagnostics) -> Self {
        let set = Self {
            selection,
            registry: Registry::default(),
            diagnostics,
            announced_counts: RefCell::default(),
            has_several_helpers: Cell::new(false),
            has_unrecognizable_copy: Cell::new(false),
            refusal: OnceCell::new(),
        };
        for selector_id in
            selection.ids().filter(|selector_id| !matches!(selector_id, SelectorId::Function(_)))
        {
            set.registry.lock().functions.add(set.placeholder(selector_id), None);
        }
        set
    }

    /// Returns the entry of a block or a native function that has not been found yet.
    pub fn placeholder(&self, selector_id: SelectorId) -> FunctionEntry {
        FunctionEntry {
            selector_id,
            name: self.selection.name(selector_id),
            file: String::new(),
            line: 0,
            kind: None,
            digest: None,
            notes: Vec::new(),
            entry_point: None,
            arguments: Vec::new(),
            values: Vec::new(),
            is_found: false,
        }
    }

    pub fn count(&self) -> usize {
        self.registry.lock().functions.entries.len()
    }

    pub fn name(&self, id: FunctionId) -> String {
        self.registry.lock().functions.get(id).name.clone()
    }

    pub fn is_block(&self, id: FunctionId) -> bool {
        id.index() < self.selection.blocks.len()
    }

    pub fn id_of_native(&self, index: usize) -> FunctionId {
        FunctionId::from_index(self.selection.blocks.len() + index)
    }

    /// Returns whether a worker may be sent a pickled copy of some traced function, and the `hook` engine's
    /// helper would not recognize the copy as that function.
    pub fn has_unrecognizable_copy(&self) -> bool {
        self.has_unrecognizable_copy.get()
    }

    /// Records that more than one process has the helper. After this, perfx warns if one name means different
    /// code in different processes.
    pub fn expect_several_helpers(&self) {
        self.has_several_helpers.set(true);
    }

    pub fn record_miss(&self, selector_id: SelectorId, miss: Error) {
        self.registry.lock().functions.record_miss(selector_id, miss);
    }

    /// Records an error that keeps every selector from matching in some process.
    pub fn record_miss_of_all(&self, miss: &Error) {
        self.selection.ids().for_each(|selector_id| self.record_miss(selector_id, miss.clone()));
    }

    /// Adds a function. The first time, the user is told where it is. Returns `None` if the set is full.
    pub fn add(&self, entry: &FunctionEntry, definition: Option<&Definition>) -> Option<Added> {
        let added = self.registry.lock().functions.add(entry.clone(), definition)?;
        if added.is_new {
            tracing::debug!("{} is function {:?}, at {}:{}", entry.name, added.id, entry.file, entry.line);
            self.announce_location(entry);
        }
        Some(added)
    }

    /// Adds what the selectors have matched in one process, and returns the code to probe there.
    pub fn add_matches(&self, runtime: &Runtime, matches: Matches) -> Vec<ProbeTarget> {
        let mut targets = Vec::new();
        let mut grown_globs = Vec::new();
        for (selector_id, function) in matches.functions {
            let Some(added) = self.add_match(runtime, selector_id, &function) else { continue };
            if added.is_new && self.selection.is_glob(selector_id) && !grown_globs.contains(&selector_id) {
                grown_globs.push(selector_id);
            }
            targets.extend(function.copies.into_iter().map(|copy| ProbeTarget { function: added.id, copy }));
        }
        self.registry.lock().functions.matched.extend(matches.matched);
        for glob in grown_globs {
            self.announce_count(glob);
        }
        for (selector_id, miss) in matches.misses {
            self.record_miss(selector_id, miss);
        }
        self.check_values();
        if self.refusal.get().is_some() { Vec::new() } else { targets }
    }

    /// Checks the expressions as soon as no further function can be found. The functions of a launched command are
    /// known only as it imports them.
    fn check_values(&self) {
        let selection = self.selection;
        if selection.values.is_empty() || selection.is_optional || self.refusal.get().is_some() {
            return;
        }
        let functions = &self.registry.lock().functions;
        let is_final = |index| {
            let selector_id = SelectorId::Function(index);
            !selection.is_glob(selector_id) && functions.matched.contains(&selector_id)
        };
        if (0..selection.selectors.len()).all(is_final)
            && let Err(refusal) = functions.check_values(&selection.values)
        {
            self.diagnostics.say(format!("perfx: {}", refusal.cause));
            self.refusal.get_or_init(|| refusal);
        }
    }

    /// Fails if the functions that have been found cannot meet the request.
    pub fn check(&self) -> Result<(), Error> {
        self.refusal.get().cloned().map_or(Ok(()), Err)
    }

    fn add_match(
        &self,
        runtime: &Runtime,
        selector_id: SelectorId,
        function: &ResolvedFunction,
    ) -> Option<Added> {
        // The name is now bound to a wrapper that could not be unwrapped. The real function was already found
        // by its `def`, so the wrapper's code is not added.
        if function.found_by == FoundBy::Guess
            && self.registry.lock().functions.was_found_by_def(&function.name)
        {
            return None;
        }
        let code = &function.copies[0].code;
        let is_exact = matches!(selector_id, SelectorId::Function(_)) && !self.selection.is_glob(selector_id);
        let entry_point = if is_exact { EntryPoint::of_code(&code.file, &code.name) } else { None };
        let mut arguments = Vec::new();
        let mut values = Vec::new();
        if matches!(selector_id, SelectorId::Function(_)) && !self.selection.values.is_empty() {
            arguments = runtime.heap(READS_PER_LOOKUP).arguments(Object(code.address));
            values = self.selection.values.of_function(&arguments);
        }
        let entry = FunctionEntry {
            selector_id,
            name: function.name.clone(),
            file: code.file.clone(),
            line: match selector_id {
                SelectorId::Block(index) => self.selection.blocks[index].first,
                SelectorId::Function(_) | SelectorId::Native(_) | SelectorId::Script => code.line,
            },
            kind: Some(code.kind),
            digest: None,
            // The notes are for a user who has named the function.
            notes: if self.selection.is_optional && entry_point.is_some() {
                Vec::new()
            } else {
                function.notes.clone()
            },
            entry_point,
            arguments,
            values,
            is_found: true,
        };
        let added = self.add(&entry, definition_of(selector_id, &function.copies[0]).as_ref())?;
        let is_corrected = self.registry.lock().functions.record_resolution(added, &entry, function.found_by);
        if is_corrected {
            self.announce_location(&entry);
        }
        if added.is_new || is_corrected {
            let digest = runtime.heap(READS_PER_LOOKUP).digest(code);
            self.registry.lock().functions.get_mut(added.id).digest = digest;
        }
        for (index, copy) in function.copies.iter().enumerate() {
            self.add_definition(&entry, Added { is_new: added.is_new && index == 0, ..added }, copy);
        }
        Some(added)
    }

    /// Adds the code's [`Definition`] to the registry, so that the helpers recognize copies of the code. If
    /// it cannot be added, records that copies may be missed.
    fn add_definition(&self, entry: &FunctionEntry, added: Added, copy: &LoadedCode) {
        let functions = &mut self.registry.lock().functions;
        if let Some(definition) = definition_of(entry.selector_id, copy)
            && functions.add_definition(definition, added, copy.function.is_none())
        {
            return;
        }
        if copy.may_be_unimportable() {
            self.has_unrecognizable_copy.set(true);
        }
        if self.has_several_helpers.get() && functions.is_defined_elsewhere(added.id, &copy.code) {
            self.diagnostics.warn(Warning::AmbiguousName(entry.name.clone()));
        }
    }

    fn announce_location(&self, entry: &FunctionEntry) {
        if entry.selector_id == SelectorId::Script {
            return self.diagnostics.say(format!(
                "perfx: timing {} from its start, with the functions that it calls",
                entry.file
            ));
        }
        if let Some(row) = entry.entry_point.filter(|_| self.selection.is_optional) {
            // Many programs import a server that they never run.
            if self.selection.has_every_entry_point() && !row.is_server {
                self.diagnostics.say(format!(
                    "perfx: found the entry point of {}: --func {}",
                    row.name,
                    row.selector()
                ));
            }
            return;
        }
        if self.selection.is_glob(entry.selector_id) {
            return;
        }
        let line = if entry.line == 0 { String::new() } else { format!(":{}", entry.line) };
        self.diagnostics.say(format!("perfx: {} is at {}{line}", entry.name, entry.file));
        for note in &entry.notes {
            self.diagnostics.say(format!("perfx:   {note}"));
        }
    }

    /// Tells the user how many functions `glob` matches. The count grows with each module that is imported,
    /// so it is announced again only when it has doubled.
    fn announce_count(&self, glob: SelectorId) {
        let count = self.registry.lock().functions.count_matches(glob);
        let mut announced = self.announced_counts.borrow_mut();
        if count >= 2 * announced.get(&glob).unwrap_or(&0) {
            announced.insert(glob, count);
            let matches = text::count(count as u64, "function");
            self.diagnostics.say(format!("perfx: {} matches {matches}", self.selection.name(glob)));
        }
    }
}

/// Returns `None` for a block, which is only a part of a code object and so has no [`Definition`].
fn definition_of(selector_id: SelectorId, copy: &LoadedCode) -> Option<Definition> {
    if matches!(selector_id, SelectorId::Function(_)) { Definition::of(copy) } else { None }
}

/// Returns the functions that these probe targets count as.
pub fn functions_of<'a>(targets: impl IntoIterator<Item = &'a ProbeTarget>) -> HashSet<FunctionId> {
    targets.into_iter().map(|target| target.function).collect()
}
