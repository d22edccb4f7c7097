//! Finds where in the interpreter's file the usdt and uprobe engines put their uprobes.

use perfx_common::cookie::ENTRY;
use perfx_results::error::{Error, Result};

use crate::cpython::Runtime;
use crate::elf::exits::Exits;
use crate::elf::library::Library;
use crate::process::{Mapping, Process};
use crate::trace::backend::Point;
use crate::trace::probes::native;

/// The cookie of a uprobe that fires when a frame is left.
const RETURN: u64 = 0;

pub struct InterpreterPoints {
    pub library: Library,
    pub points: Vec<Point>,
}

/// Finds CPython's own static probes, for the usdt engine.
pub fn on_markers(process: &Process, runtime: &Runtime) -> Result<InterpreterPoints> {
    let refuse = |why: &str| {
        let cause = format!("the usdt engine cannot trace this Python {}: {why}", runtime.version);
        Error::refusal(cause, "run a 3.9 or 3.10 built --with-dtrace")
    };
    let (library, _) = read_interpreter(process, runtime, refuse)?;
    let mut points = Vec::new();
    for marker in library.markers("python") {
        let cookie = match &*marker.name {
            "function__entry" => ENTRY,
            "function__return" => RETURN,
            _ => continue,
        };
        points.push(Point { offset: marker.offset, semaphore: marker.semaphore, cookie });
    }
    let has_point = |cookie| points.iter().any(|point| point.cookie == cookie);
    if !has_point(ENTRY) || !has_point(RETURN) {
        return Err(refuse("it has no function__entry and function__return probes"));
    }
    if runtime.version.minor > 10 {
        return Err(refuse(
            "it lists the probes, but from 3.11 they are dead for calls between Python functions",
        ));
    }
    Ok(InterpreterPoints { library, points })
}

/// Finds the entry and the exits of the evaluation loop, for the uprobe engine.
pub fn on_evaluation_loop(process: &Process, runtime: &Runtime) -> Result<InterpreterPoints> {
    let refuse = |why: &str| {
        let cause = format!("the uprobe engine cannot trace this Python {}: {why}", runtime.version);
        Error::refusal(cause, "run Python 3.9 or 3.10")
    };
    if runtime.version.minor > 10 {
        return Err(refuse("from 3.11 most calls do not enter the evaluation loop"));
    }
    let (library, mapping) = read_interpreter(process, runtime, refuse)?;
    let offset = runtime.evaluation_loop - mapping.range.start + mapping.file_offset;
    let points = entry_and_exits(&library, offset)
        .ok_or_else(|| refuse("the exits of its evaluation loop cannot be found"))?;
    Ok(InterpreterPoints { library, points })
}

fn entry_and_exits(library: &Library, file_offset: u64) -> Option<Vec<Point>> {
    let entry = library.address_of(file_offset)?;
    let bounds = library.bounds(entry).filter(|bounds| bounds.start == entry)?;
    let exits = Exits::of(library, bounds)?;
    // The loop's indirect jumps only dispatch opcodes, so they are not counted as exits.
    if exits.jumps_away || exits.returns.is_empty() {
        return None;
    }
    native::entry_and_return_points(library, entry, &exits)
}

/// Reads the executable or the library that holds the evaluation loop.
fn read_interpreter(
    process: &Process,
    runtime: &Runtime,
    refuse: impl Fn(&str) -> Error,
) -> Result<(Library, Mapping)> {
    let mappings = process.mappings()?;
    let mapping = mappings.into_iter().find(|mapping| mapping.range.contains(&runtime.evaluation_loop));
    let read =
        mapping.and_then(|mapping| Some((Library::read(process.open_mapped(&mapping).ok()?)?, mapping)));
    read.ok_or_else(|| refuse("its file cannot be read without CAP_SYS_ADMIN"))
}
