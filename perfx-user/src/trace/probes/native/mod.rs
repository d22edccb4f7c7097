//! `--native`: uprobes on the entry and the exits of a C or Rust function, under any engine.

mod tail_calls;

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use perfx_common::native::{DEPARTURE, ENTRY, LOOPS_TO_ENTRY, STEPPED};
use perfx_results::error::{Error, Result};
use perfx_results::text;

use self::tail_calls::{Ends, Part};
use crate::arch::x86_64::exits::Exits;
use crate::cpython::NativeSelector;
use crate::cpython::selection::Choice;
use crate::elf::library::{Library, Symbol};
use crate::process::{Mapping, Pid, Process};
use crate::trace::backend::bpf::uprobes::{Point, Uprobes};
use crate::trace::registry::Entry;
use crate::trace::rig::Rig;

const MAX_SUGGESTIONS_READ: usize = 50_000;

fn entry_bits(exits: &Exits) -> u64 {
    ENTRY
        | if exits.loops_to_entry { LOOPS_TO_ENTRY } else { 0 }
        | if exits.has_cheap_entry { 0 } else { STEPPED }
}

fn point(library: &Library, address: u64, bits: u64, function: u16) -> Option<Point> {
    Some(Point { offset: library.offset_of(address)?, semaphore: 0, cookie: bits | u64::from(function) })
}

pub fn points(library: &Library, entry: u64, exits: &Exits, function: u16) -> Option<Vec<Point>> {
    // The exits first, so that no call begins whose end would be missed.
    let returns = exits.returns.iter().map(|&exit| point(library, exit, STEPPED, function));
    returns.chain([point(library, entry, entry_bits(exits), function)]).collect()
}

/// The first instruction of each of these functions in a mapped library, with its place in `names` for a cookie.
pub fn entries(process: &Process, mapping: &Mapping, names: &[&str]) -> Option<(File, Vec<Point>)> {
    let file = process.open_mapped(mapping).ok()?;
    let (library, mut offsets) = (Library::read(file.try_clone().ok()?)?, vec![None; names.len()]);
    library.each_symbol(|name, function| {
        if let Some((place, function)) = names.iter().position(|wanted| *wanted == name).zip(function) {
            offsets[place] = library.offset_of(function().range.start);
        }
    });
    let points = offsets
        .into_iter()
        .zip(0..)
        .map(|(offset, cookie)| Some(Point { offset: offset?, semaphore: 0, cookie }));
    Some((file, points.collect::<Option<_>>()?))
}

/// A function, ready for its uprobes.
pub struct Located {
    function: u16,
    path: String,
    was_loaded: bool,
    /// Each file that the function can end in, with the points there. Its entry is the very last.
    files: Vec<(File, Vec<Point>)>,
    notes: Vec<String>,
}

/// `None` while the library is neither loaded nor given by a path that exists, or while a library
/// that the function jumps into is still to be loaded.
pub fn locate(
    selector: &NativeSelector,
    process: &Process,
    mappings: &[Mapping],
    function: u16,
) -> Result<Option<Located>> {
    let by_path = selector.library.contains('/').then(|| {
        [process.pid.file_named(&selector.library), selector.library.clone().into()]
            .into_iter()
            .find(|path| path.is_file())
            .and_then(|path| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok())
    });
    let inode = by_path.as_ref().and_then(|file| Some(file.as_ref()?.metadata().ok()?.ino()));
    let with_code = || mappings.iter().filter(|mapping| mapping.executable);
    // A library that was replaced on disk is still the one that runs.
    let mut fitting: Vec<&Mapping> = with_code()
        .filter(|mapping| Some(mapping.inode) == inode || mapping.path == selector.library)
        .collect();
    if fitting.is_empty() && by_path.is_none() {
        fitting = with_code().filter(|mapping| selector.names_file(mapping.file_name())).collect();
    }
    fitting.dedup_by_key(|mapping| mapping.inode);
    let (file, path) = match fitting[..] {
        [] => match by_path.flatten() {
            Some(file) => (Ok(file), selector.library.clone()),
            None => return Ok(None),
        },
        [mapping] => (process.open_mapped(mapping), mapping.path.clone()),
        [first, second, ..] => {
            return Err(Error::refusal(
                format!("{} could be {} or {}", selector.library, first.path, second.path),
                "give its whole path",
            ));
        }
    };
    let library = file.ok().and_then(Library::read);
    let library = library.ok_or_else(|| {
        Error::refusal(format!("cannot read {path} as an x86-64 library"), "name an ELF file, and use sudo")
    })?;
    let symbol = find_symbol(&library, selector, &path)?;
    let refuse =
        |why: &str, fix: &str| Error::refusal(format!("cannot trace {}: {why}", selector.name()), fix);
    if symbol.is_resolver {
        return Err(refuse(
            "the symbol only picks one of several versions for the CPU",
            "trace a function that calls it",
        ));
    }
    let entry = symbol.range.start;
    let bounds = if symbol.range.is_empty() { library.bounds(entry) } else { Some(symbol.range) };
    let exits =
        bounds.and_then(|bounds| Exits::of(&library, bounds)).filter(|exits| !exits.returns.contains(&entry));
    let mut exits = exits.ok_or_else(|| {
        refuse("its exits cannot be found, or it does nothing", "trace a function that calls it")
    })?;
    let own = Part::new(library, path.clone(), fitting.first().copied());
    let Some(ends) = Ends::follow(process, mappings, own, entry, &mut exits) else { return Ok(None) };
    let always_departs = ends.parts[0].departures.contains(&entry)
        || ends.parts.iter().all(|part| part.returns.is_empty()) && ends.has_departures();
    if always_departs {
        return Err(refuse(
            "it ends by jumping through a pointer, and only a return probe, which can crash the process, would see that end",
            "trace a function that calls it, or the one that it jumps to",
        ));
    }
    let notes = notes(&ends);
    let files = points_by_file(ends, (entry, entry_bits(&exits)), function)
        .ok_or_else(|| refuse("its code is not in the file", "name another"))?;
    Ok(Some(Located { function, path, was_loaded: !fitting.is_empty(), files, notes }))
}

fn notes(ends: &Ends) -> Vec<String> {
    let others = ends.parts[1..].iter().map(|part| {
        format!("it can end by jumping into {}, where other callers pay for its probes too", part.path)
    });
    let mut notes: Vec<String> = others.collect();
    if ends.has_departures() {
        notes.push(
            "it can end by jumping through a pointer, and such a call counts as end_not_seen".to_owned(),
        );
    }
    notes
}

/// The function's own file comes last, so that no call begins whose end would be missed.
fn points_by_file(ends: Ends, (entry, bits): (u64, u64), function: u16) -> Option<Vec<(File, Vec<Point>)>> {
    let mut files = Vec::new();
    for (index, part) in ends.parts.into_iter().enumerate().rev() {
        let returns = part.returns.iter().map(|&address| (address, STEPPED));
        let departures = part.departures.iter().map(|&address| (address, STEPPED | DEPARTURE));
        let mut places: Vec<(u64, u64)> = returns.chain(departures).collect();
        if index == 0 {
            places.push((entry, bits));
        }
        let points = places.into_iter().map(|(address, bits)| point(&part.library, address, bits, function));
        let points = points.collect::<Option<_>>()?;
        files.push((part.library.file, points));
    }
    Some(files)
}

fn find_symbol(library: &Library, selector: &NativeSelector, path: &str) -> Result<Symbol> {
    let mut found: Vec<Symbol> = Vec::new();
    let mut others: Vec<String> = Vec::new();
    let wanted = selector.symbol.as_str();
    library.each_symbol(|name, function| {
        let Some(function) = function else { return };
        let in_rust = wanted
            .contains("::")
            .then(|| rustc_demangle::try_demangle(name).ok())
            .flatten()
            .map(|path| format!("{path:#}"));
        let name = in_rust.as_deref().unwrap_or(name);
        if name == wanted && found.len() < 64 {
            found.push(function());
        } else if others.len() < MAX_SUGGESTIONS_READ {
            others.push(name.to_owned());
        }
    });
    found.sort_by_key(|symbol| symbol.range.start);
    found.dedup_by_key(|symbol| symbol.range.start);
    match (found.pop(), found.len()) {
        (Some(symbol), 0) => Ok(symbol),
        (Some(_), more) => Err(Error::refusal(
            format!("{} functions in {path} are called {wanted}", more + 1),
            "give the mangled name of one, as `nm` shows it, or trace a caller",
        )),
        (None, _) => Err(Error::refusal(
            format!("no such function: {path} has no `{wanted}`"),
            format!(
                "{}`nm -D` lists what it exports; C++ names are given mangled",
                text::suggestion(&text::near(wanted, others))
            ),
        )),
    }
}

/// The native functions of one process.
pub struct Natives<'a> {
    rig: &'a Rig<'a>,
    pid: Pid,
    /// The selectors whose libraries are still to come.
    waiting: Vec<usize>,
    found: Vec<Located>,
    uprobes: Uprobes,
    is_armed: bool,
}

impl<'a> Natives<'a> {
    pub fn new(rig: &'a Rig<'a>, pid: Pid, key: u64, is_armed: bool) -> Self {
        let waiting = (0..rig.selection.natives.len()).collect();
        let uprobes = Uprobes::guarded(rig.kernel.probes.of(key));
        Self { rig, pid, waiting, found: Vec::new(), uprobes, is_armed }
    }

    pub fn is_complete(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether the function was found in a library that the process had yet to load.
    pub fn was_found_early(&self, function: u16) -> bool {
        self.found.iter().any(|located| located.function == function && !located.was_loaded)
    }

    /// Returns the functions that are new, and whether they have their uprobes.
    pub fn find(&mut self, process: &Process) -> (Vec<u16>, Result<()>) {
        let (rig, mappings) = (self.rig, process.mappings().unwrap_or_default());
        let (mut new, mut outcome) = (Vec::new(), Ok(()));
        for index in std::mem::take(&mut self.waiting) {
            let (choice, function) = (Choice::Native(index), rig.native_number(index));
            match locate(&rig.selection.natives[index], process, &mappings, function) {
                _ if mappings.is_empty() || process.has_exited() => self.waiting.push(index),
                Ok(None) => self.waiting.push(index),
                Ok(Some(located)) => {
                    rig.register(
                        &Entry {
                            file: located.path.clone(),
                            notes: located.notes.clone(),
                            is_found: true,
                            ..rig.unfound(choice)
                        },
                        None,
                    );
                    new.push(function);
                    if self.is_armed {
                        outcome = outcome.and(open(&mut self.uprobes, rig, self.pid, &located));
                    }
                    self.found.push(located);
                }
                Err(error) => {
                    rig.registry.lock().note_miss(choice, error.clone());
                    new.push(function);
                    outcome = Err(error);
                }
            }
        }
        (new, outcome)
    }

    pub fn switch(&mut self, on: bool) -> Result<()> {
        self.is_armed = on;
        self.uprobes.clear();
        let mut located = self.found.iter().filter(|_| on);
        located.try_for_each(|located| open(&mut self.uprobes, self.rig, self.pid, located))
    }
}

fn open(uprobes: &mut Uprobes, rig: &Rig, pid: Pid, located: &Located) -> Result<()> {
    let program = rig.kernel.uprobe_program("native")?;
    located.files.iter().try_for_each(|(file, points)| uprobes.add(file, points, Some(pid), &program))
}
