//! The traced functions of all processes, by the numbers that the kernel programs use.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use indexmap::IndexMap;
use perfx_common::process;
use perfx_results::error::{Error, ErrorKind};

use crate::cpython::resolve::is_script;
use crate::cpython::selection::{Choice, MAX_FUNCTIONS};
use crate::cpython::{Basis, Code, Kind, LoadedCode};
use crate::process::Pid;
use crate::sys::locking::lock;

const MAX_NOTES: usize = 8;
const FOREIGN_PIDS_KEPT: usize = 8_192;

#[derive(Clone, Debug)]
pub struct Entry {
    pub choice: Choice,
    pub name: String,
    pub file: String,
    pub line: u32,
    /// That of the code which holds a block. `None` for native code.
    pub kind: Option<Kind>,
    /// It tells two versions of the code apart. `None` for native code, and where it could not be read.
    pub digest: Option<u32>,
    pub notes: Vec<String>,
    /// A block or a native function has its number before it is found.
    pub is_found: bool,
}

/// Where a function was written, if that tells it from all others.
#[derive(Hash, PartialEq, Eq)]
pub struct Place {
    pub module: String,
    pub name: String,
    pub file: String,
    pub line: u32,
}

#[derive(Default)]
pub struct Contents {
    pub entries: Vec<Entry>,
    numbers: HashMap<String, u16>,
    /// By file and line, so that one function has one result under however many names.
    by_place: HashMap<(String, u32, String), u16>,
    /// Only ever added to. A function has several if it is defined twice, or runs as the script too.
    pub places: IndexMap<Place, u16>,
    /// The functions that were found by a `def` of their own name, in a module that was about to run.
    defined: HashSet<u16>,
    /// Those of them whose names have not yet been seen to lead anywhere.
    unconfirmed: HashSet<u16>,
    /// The selectors that have matched anything, even if only what another had already.
    pub matched: HashSet<Choice>,
    /// Why each selector last failed to match.
    pub misses: HashMap<Choice, Error>,
    /// Says what a process runs that perfx does not support.
    pub unsupported: Option<Error>,
    /// Whether a function was turned away for want of room.
    pub has_overflowed: bool,
    /// The processes that have any of the functions now.
    pub working: BTreeSet<Pid>,
    pub drivers: super::probes::drivers::Windows,
    /// `None` unless some process has imported `torch.compile`.
    pub torch_has_compiled: Option<bool>,
    /// Processes in other pid namespaces, whose keys do not tell perfx's pids for them.
    foreign_pids: BTreeMap<u64, Pid>,
}

/// The session adds to it, and the agent reads it.
#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<Contents>>);

impl Registry {
    pub fn lock(&self) -> MutexGuard<'_, Contents> {
        lock(&self.0)
    }
}

impl Place {
    pub fn of(LoadedCode { code, module, .. }: &LoadedCode) -> Option<Self> {
        (!code.is_lambda() && !code.file.starts_with('<')).then(|| Self {
            module: module.clone(),
            name: code.name.clone(),
            file: code.file.clone(),
            line: code.line,
        })
    }

    /// Whether both have one name in one source, whose path two processes may spell differently.
    fn is_beside(&self, other: &Self) -> bool {
        let is_same_module =
            self.module == other.module || is_script(&self.module) && is_script(&other.module);
        self.name == other.name && (self.file == other.file || is_same_module)
    }
}

impl Contents {
    /// The entry's number, and whether it has been found for the first time.
    pub fn enter(&mut self, entry: Entry, place: Option<&Place>) -> Option<(u16, bool)> {
        self.matched.extend(entry.is_found.then_some(entry.choice));
        let key = place.map(|place| (place.file.clone(), place.line, place.name.clone()));
        if !self.numbers.contains_key(&entry.name)
            && let Some(&number) = key.as_ref().and_then(|key| self.by_place.get(key))
        {
            let (notes, note) =
                (&mut self.entries[usize::from(number)].notes, format!("{} is the same code", entry.name));
            if notes.len() < MAX_NOTES && !notes.contains(&note) {
                notes.push(note);
            }
            return Some((number, false));
        }
        if let Some(&number) = self.numbers.get(&entry.name) {
            let known = &mut self.entries[usize::from(number)];
            let is_news = entry.is_found && !known.is_found;
            if is_news {
                *known = entry;
            } else if known.notes.is_empty() {
                known.notes = entry.notes;
            }
            return Some((number, is_news));
        }
        if self.entries.len() >= MAX_FUNCTIONS {
            self.has_overflowed = true;
            return None;
        }
        let added = (self.entries.len() as u16, entry.is_found);
        self.numbers.insert(entry.name.clone(), added.0);
        self.by_place.extend(key.map(|key| (key, added.0)));
        self.entries.push(entry);
        Some(added)
    }

    /// Whether the function of this name was found by its `def`.
    pub fn is_defined(&self, name: &str) -> bool {
        self.numbers.get(name).is_some_and(|number| self.defined.contains(number))
    }

    /// Records where the name of a function that has been entered leads now. True if that corrects the
    /// function's file and line, because the `def` by which it was found is not what the name came to mean.
    pub fn note_meaning(&mut self, function: u16, found: &Entry, basis: Basis, is_first: bool) -> bool {
        let known = &mut self.entries[usize::from(function)];
        if known.name != found.name {
            return false;
        }
        if basis == Basis::Definition {
            if is_first {
                self.defined.insert(function);
                self.unconfirmed.insert(function);
            }
            return false;
        }
        let was_unconfirmed = self.unconfirmed.remove(&function);
        if (Path::new(&known.file), known.line) == (Path::new(&found.file), found.line) {
            return false;
        }
        if was_unconfirmed {
            known.clone_from(found);
            return true;
        }
        let note = format!(
            "the name has also led to the code at {}:{}, whose calls count too",
            found.file, found.line
        );
        if known.notes.len() < MAX_NOTES && !known.notes.contains(&note) {
            known.notes.push(note);
        }
        false
    }

    /// Whether the place has a function now. What a name means in one process must not count in all of
    /// them, so a function's later places must be its first again, or `is_defined` under its very name.
    pub fn add_place(&mut self, place: Place, function: u16, is_first: bool, is_defined: bool) -> bool {
        if self.places.contains_key(&place) {
            return true;
        }
        let is_like = |(known, &owner): (&Place, &u16)| {
            owner == function && known.is_beside(&place) && (is_defined || known.line == place.line)
        };
        let is_taken = self.places.len() < MAX_FUNCTIONS && (is_first || self.places.iter().any(is_like));
        self.places.extend(is_taken.then_some((place, function)));
        is_taken
    }

    /// Whether helpers know the function by a place, and that is not where `code` was written.
    pub fn is_placed_elsewhere(&self, function: u16, code: &Code) -> bool {
        let Entry { file, line, .. } = &self.entries[usize::from(function)];
        (file, *line) != (&code.file, code.line) && self.places.values().any(|&placed| placed == function)
    }

    /// That a module is not imported says less than anything else: some process always lacks it.
    pub fn note_miss(&mut self, choice: Choice, miss: Error) {
        if !(miss.kind == ErrorKind::NotLoaded && self.misses.contains_key(&choice)) {
            self.misses.insert(choice, miss);
        }
    }

    pub fn matches_of(&self, choice: Choice) -> usize {
        self.entries.iter().filter(|entry| entry.choice == choice && entry.is_found).count()
    }

    pub fn remember_pid(&mut self, key: u64, pid: Pid) {
        if key != process::key(0, pid.raw().cast_unsigned()) {
            // The lowest key is often a container's first process, which outlives all its children.
            if self.foreign_pids.len() >= FOREIGN_PIDS_KEPT
                && let Some((&idle, _)) =
                    self.foreign_pids.iter().find(|(_, pid)| !self.working.contains(pid))
            {
                self.foreign_pids.remove(&idle);
            }
            self.foreign_pids.insert(key, pid);
        }
    }

    pub fn pid_of(&self, key: u64) -> Pid {
        self.foreign_pids.get(&key).copied().unwrap_or(Pid::from_raw(key as u32))
    }
}
