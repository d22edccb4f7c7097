//! Finds a native function in a process's libraries, and the instructions at which its calls begin and end.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use perfx_common::cookie::{ENTRY, LOOPS_TO_ENTRY, STEPPED, UNTRACED_JUMP};
use perfx_results::error::{Error, Result};
use perfx_results::text;

use super::tail_calls::{FunctionExits, LibraryExits};
use crate::cpython::NativeSelector;
use crate::elf::exits::Exits;
use crate::elf::library::{Library, Symbol};
use crate::process::{Mapping, Process};
use crate::trace::backend::Point;

/// When a library lacks the selected symbol, at most this many of its names are searched for a similar one.
const MAX_SUGGESTIONS_READ: usize = 50_000;
const MAX_SAME_NAME_SYMBOLS: usize = 64;

/// A native function that is ready for its uprobes.
pub struct Located {
    pub path: String,
    /// Whether the process had loaded the library by the time that the function was found.
    pub was_loaded: bool,
    /// Each file in which the function can end, with the places for uprobes in that file. The function's
    /// entry comes last of all, so that the exits are probed before any call's start is seen. The cookies
    /// still lack the function's id.
    pub files: Vec<(File, Vec<Point>)>,
    pub notes: Vec<String>,
}

/// Returns `None` while the library is neither loaded nor given by a path that exists, and while a library
/// that the function jumps into is still to be loaded.
pub fn locate(selector: &NativeSelector, process: &Process, mappings: &[Mapping]) -> Result<Option<Located>> {
    let Some(FoundLibrary { library, path, mapping }) = find_library(selector, process, mappings)? else {
        return Ok(None);
    };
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
    let own = LibraryExits::new(library, path.clone(), mapping);
    let Some(ends) = FunctionExits::follow(process, mappings, own, entry, &mut exits) else {
        return Ok(None);
    };
    let always_departs = ends.parts[0].unfollowed_jumps.contains(&entry)
        || ends.parts.iter().all(|part| part.returns.is_empty()) && ends.has_departures();
    if always_departs {
        return Err(refuse(
            "it ends by jumping through a pointer, and only a return probe, which can crash the process, would see that end",
            "trace a function that calls it, or the one that it jumps to",
        ));
    }
    let notes = notes(&ends);
    let files = points_by_file(ends, entry, &exits)
        .ok_or_else(|| refuse("its code is not in the file", "name another"))?;
    Ok(Some(Located { path, was_loaded: mapping.is_some(), files, notes }))
}

struct FoundLibrary<'a> {
    library: Library,
    path: String,
    /// Where the process has the library's code, if it has loaded it.
    mapping: Option<&'a Mapping>,
}

fn find_library<'a>(
    selector: &NativeSelector,
    process: &Process,
    mappings: &'a [Mapping],
) -> Result<Option<FoundLibrary<'a>>> {
    let is_path = selector.library.contains('/');
    let named_file = if is_path { open_by_path(process, &selector.library) } else { None };
    let inode = named_file.as_ref().and_then(|file| Some(file.metadata().ok()?.ino()));
    let with_code = || mappings.iter().filter(|mapping| mapping.executable);
    // A library that was replaced on disk has another inode, but is still the one that runs.
    let mut fitting: Vec<&Mapping> = with_code()
        .filter(|mapping| Some(mapping.inode) == inode || mapping.path == selector.library)
        .collect();
    if fitting.is_empty() && !is_path {
        fitting = with_code().filter(|mapping| selector.names_file(mapping.file_name())).collect();
    }
    fitting.dedup_by_key(|mapping| mapping.inode);
    let (file, path) = match fitting[..] {
        [] if named_file.is_none() => return Ok(None),
        [] => (named_file, selector.library.clone()),
        [mapping] => (process.open_mapped(mapping).ok(), mapping.path.clone()),
        [first, second, ..] => {
            return Err(Error::refusal(
                format!("{} could be {} or {}", selector.library, first.path, second.path),
                "give its whole path",
            ));
        }
    };
    let library = file.and_then(Library::read).ok_or_else(|| {
        Error::refusal(
            format!("cannot read {path} as an {} library", crate::arch::NAME),
            "name an ELF file, and use sudo",
        )
    })?;
    Ok(Some(FoundLibrary { library, path, mapping: fitting.first().copied() }))
}

/// Opens `path` as the process would resolve it or, if no file is there, as perfx itself would.
fn open_by_path(process: &Process, path: &str) -> Option<File> {
    let path = [process.pid.resolve_path(path), path.into()].into_iter().find(|path| path.is_file())?;
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()
}

fn find_symbol(library: &Library, selector: &NativeSelector, path: &str) -> Result<Symbol> {
    let mut found: Vec<Symbol> = Vec::new();
    let mut others: Vec<String> = Vec::new();
    let wanted = selector.symbol.as_str();
    library.each_symbol(|name, function| {
        let Some(function) = function else { return };
        let demangled = if wanted.contains("::") { rustc_demangle::try_demangle(name).ok() } else { None };
        let rust_path = demangled.map(|path| format!("{path:#}"));
        let name = rust_path.as_deref().unwrap_or(name);
        if name == wanted && found.len() < MAX_SAME_NAME_SYMBOLS {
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
                text::suggestion(&text::similar_names(wanted, others))
            ),
        )),
    }
}

fn notes(ends: &FunctionExits) -> Vec<String> {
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

fn points_by_file(ends: FunctionExits, entry: u64, exits: &Exits) -> Option<Vec<(File, Vec<Point>)>> {
    let mut files = Vec::new();
    // The first part is the function's own file, which must come last because it has the entry.
    for (index, part) in ends.parts.into_iter().enumerate().rev() {
        let returns = part.returns.iter().map(|&address| point(&part.library, address, STEPPED));
        let unfollowed_jumps = part
            .unfollowed_jumps
            .iter()
            .map(|&address| point(&part.library, address, STEPPED | UNTRACED_JUMP));
        let mut points: Vec<Point> = returns.chain(unfollowed_jumps).collect::<Option<_>>()?;
        if index == 0 {
            points.push(entry_point(&part.library, entry, exits)?);
        }
        files.push((part.library.file, points));
    }
    Some(files)
}

/// Returns the points of a function that has no tail calls. The entry comes last, so that the returns are
/// probed before any call's start is seen.
pub fn entry_and_return_points(library: &Library, entry: u64, exits: &Exits) -> Option<Vec<Point>> {
    let returns = exits.returns.iter().map(|&exit| point(library, exit, STEPPED));
    returns.chain([entry_point(library, entry, exits)]).collect()
}

fn entry_point(library: &Library, entry: u64, exits: &Exits) -> Option<Point> {
    let mut cookie = ENTRY;
    if exits.loops_to_entry {
        cookie |= LOOPS_TO_ENTRY;
    }
    if !exits.has_cheap_entry {
        cookie |= STEPPED;
    }
    point(library, entry, cookie)
}

fn point(library: &Library, address: u64, cookie: u64) -> Option<Point> {
    Some(Point { offset: library.offset_of(address)?, semaphore: 0, cookie })
}
