//! `--native`: uprobes on the entry and the exits of a C or Rust function, under any engine.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use perfx_common::native::{AFTER_RETURN, ENTRY, LOOPS_TO_ENTRY, STEPPED};

use super::registry::Entry;
use super::rig::Rig;
use super::uprobes::{Point, Uprobes};
use crate::error::{Error, Result};
use crate::target::exits::Exits;
use crate::target::library::{Library, Symbol};
use crate::target::selection::Choice;
use crate::target::{Mapping, NativeSelector, Pid, Process};
use crate::text;

/// Libraries with these let exceptions pass through functions that have C names too.
const UNWINDERS: [&str; 2] = ["__gxx_personality_v0", "__cxa_throw"];
/// These learn from their return address who has called them, or come back to it twice.
const READ_THEIR_CALLER: [&str; 9] = [
    "dlopen",
    "dlmopen",
    "dlsym",
    "dlvsym",
    "dl_iterate_phdr",
    "setjmp",
    "getcontext",
    "swapcontext",
    "backtrace",
];
const MAX_SUGGESTIONS_READ: usize = 50_000;

pub fn points(library: &Library, entry: u64, exits: &Exits, function: u16) -> Option<Vec<Point>> {
    let point = |address, bits| {
        Some(Point { offset: library.offset_of(address)?, semaphore: 0, cookie: bits | u64::from(function) })
    };
    let bits = ENTRY
        | if exits.loops_to_entry { LOOPS_TO_ENTRY } else { 0 }
        | if exits.has_cheap_entry { 0 } else { STEPPED };
    // The exits first, so that no call begins whose end would be missed.
    exits.returns.iter().map(|&exit| point(exit, STEPPED)).chain([point(entry, bits)]).collect()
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

/// A function in a file, ready for its uprobes.
pub struct Located {
    library: Library,
    path: String,
    points: Vec<Point>,
    notes: Vec<String>,
}

impl Located {
    /// The function, if it has a return probe.
    fn at_risk(&self) -> Option<u16> {
        self.points.first().filter(|point| point.cookie & AFTER_RETURN != 0).map(|point| point.cookie as u16)
    }
}

/// `None` while the library is neither loaded nor given by a path that exists.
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
    let (symbol, unwinds) = find_symbol(&library, selector, &path)?;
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

    let mut notes = Vec::new();
    let needs_return_probe = exits.jumps_away || exits.jumps_indirectly;
    if needs_return_probe {
        let own = [
            (unwinds, "an exception may unwind through it"),
            (READ_THEIR_CALLER.iter().any(|name| symbol.name.ends_with(name)), "it reads its return address"),
            (exits.loops_to_entry, "it loops back to its entry"),
        ];
        let own = own.into_iter().find_map(|(applies, danger)| applies.then_some(danger));
        if let Some(danger) = own.or_else(|| danger_in(process, mappings)) {
            return Err(refuse(
                &format!(
                    "it can end by jumping into other code, and a return probe is not safe here: {danger}"
                ),
                "trace a function that calls it, or the one that it jumps to",
            ));
        }
        exits.returns.clear();
        notes.push("it can end by jumping into other code, so a return probe sees its ends".to_owned());
    }
    let mut points = points(&library, entry, &exits, function)
        .ok_or_else(|| refuse("its code is not in the file", "name another"))?;
    if needs_return_probe {
        points.insert(0, Point { cookie: AFTER_RETURN | u64::from(function), ..points[0] });
    }
    Ok(Some(Located { library, path, points, notes }))
}

/// Why a return probe could kill this process.
fn danger_in(process: &Process, mappings: &[Mapping]) -> Option<&'static str> {
    let has_greenlets = mappings.iter().any(|mapping| mapping.file_name().starts_with("_greenlet."));
    has_greenlets
        .then_some("greenlet switches stacks")
        .or_else(|| process.has_seccomp().then_some("the process has a seccomp filter"))
}

/// The symbol, and whether an exception may pass through its function.
fn find_symbol(library: &Library, selector: &NativeSelector, path: &str) -> Result<(Symbol, bool)> {
    let (mut found, mut others, mut unwinds): (Vec<Symbol>, Vec<String>, bool) =
        (Vec::new(), Vec::new(), false);
    let wanted = selector.symbol.as_str();
    library.each_symbol(|name, function| {
        unwinds |= UNWINDERS.iter().any(|unwinder| name.starts_with(unwinder));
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
        (Some(symbol), 0) => {
            let is_not_c =
                symbol.name.starts_with("_Z") || symbol.name.starts_with("_R") || symbol.name.contains('.');
            Ok((symbol, unwinds || is_not_c))
        }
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
    pub fn new(rig: &'a Rig<'a>, pid: Pid, is_armed: bool) -> Self {
        let waiting = (0..rig.selection.natives.len()).collect();
        Self { rig, pid, waiting, found: Vec::new(), uprobes: Uprobes::default(), is_armed }
    }

    pub fn is_complete(&self) -> bool {
        self.waiting.is_empty() && self.found.iter().all(|located| located.at_risk().is_none())
    }

    /// Takes out the return probes if they have become unsafe. Returns their functions, and why.
    pub fn withdraw_if_unsafe(&mut self, process: &Process) -> Option<(Vec<u16>, Error)> {
        let functions = Some(self.found.iter().filter_map(Located::at_risk).collect::<Vec<_>>())
            .filter(|all| !all.is_empty())?;
        let danger = danger_in(process, &process.mappings().ok()?)?;
        self.found.retain(|located| located.at_risk().is_none());
        let reopened = self.switch(self.is_armed);
        let refusal = Error::refusal(
            format!("a native function's return probe was taken out, since it is no longer safe: {danger}"),
            "trace a function that calls it, or the one that it jumps to",
        );
        Some((functions, reopened.err().unwrap_or(refusal)))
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
    uprobes.add(&located.library.file, &located.points, Some(pid), &*rig.kernel.uprobe_program("native")?)
}
