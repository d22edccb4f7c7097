//! Learns which test pytest is running, with no plugin. pytest puts the test's id in its environment, so
//! uprobes on the C library's `setenv` and `unsetenv` see each test begin and end.

use std::fs::File;

use perfx_results::error::{Error, Result};

use crate::elf::library::Library;
use crate::process::{Mapping, Process};
use crate::trace::backend::{Point, UprobeHandler, UprobeSet};

/// A function's index here is the cookie of its uprobe.
const FUNCTIONS: [&str; 2] = ["unsetenv", "setenv"];

pub fn add_uprobes(uprobes: &mut dyn UprobeSet, process: &Process) -> Result<()> {
    let mappings = process.mappings()?;
    let is_libc = |name: &str| ["libc.so", "libc-", "ld-musl"].iter().any(|start| name.starts_with(start));
    let libc = mappings.iter().find(|mapping| mapping.executable && is_libc(mapping.file_name()));
    let (file, points) = libc.and_then(|libc| entry_points(process, libc)).ok_or_else(|| {
        Error::refusal(
            "its calls cannot be split by test, since its C library was not found",
            "use a Python that is linked dynamically",
        )
    })?;
    uprobes.add(UprobeHandler::CurrentTest, &file, &points)
}

fn entry_points(process: &Process, libc: &Mapping) -> Option<(File, Vec<Point>)> {
    let library = Library::read(process.open_mapped(libc).ok()?)?;
    let mut offsets = [None; FUNCTIONS.len()];
    library.each_symbol(|name, function| {
        if let Some(index) = FUNCTIONS.iter().position(|wanted| *wanted == name)
            && let Some(function) = function
        {
            offsets[index] = library.offset_of(function().range.start);
        }
    });
    let mut points = Vec::new();
    for (cookie, offset) in (0..).zip(offsets) {
        points.push(Point { offset: offset?, semaphore: 0, cookie });
    }
    Some((library.file, points))
}
