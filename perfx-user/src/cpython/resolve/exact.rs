//! Resolves a selector that is not a glob, in every interpreter of a process.

use std::path::Path;

use perfx_results::error::{Error, Result};
use perfx_results::text::{self, similar_names};

use super::errors::{not_imported, not_imported_from};
use super::found::{FoundBy, ResolvedFunction};
use super::walk::{Walk, WalkResult};
use crate::cpython::modules::{self, PythonModule};
use crate::cpython::objects::{Heap, Object};
use crate::cpython::runtime::{Interpreter, READS_PER_LOOKUP, Runtime};
use crate::cpython::selector::Selector;

/// A look-up that fails is attempted once more, so each attempt gets half of the look-up's reads.
const READS_PER_ATTEMPT: u64 = READS_PER_LOOKUP / 2;

/// Finds the code of the function that `selector` names.
pub fn function(runtime: &Runtime, selector: &Selector) -> Result<ResolvedFunction> {
    // The first attempt can fail because it has read a dictionary while the target was resizing it.
    let outcome = attempt(runtime, selector).or_else(|_| attempt(runtime, selector));
    match &outcome {
        Ok(found) => {
            tracing::trace!(pid = %runtime.pid, selector = selector.name, found_by = ?found.found_by, "resolved");
        }
        Err(error) => tracing::trace!(pid = %runtime.pid, selector = selector.name, %error, "not resolved"),
    }
    outcome
}

fn attempt(runtime: &Runtime, selector: &Selector) -> Result<ResolvedFunction> {
    let heap = runtime.cached_heap(READS_PER_ATTEMPT);
    let interpreters = runtime.interpreters(&heap);
    let mut function = ResolvedFunction {
        name: selector.name.clone(),
        copies: Vec::new(),
        notes: Vec::new(),
        found_by: FoundBy::Object,
    };
    let mut first_error = None;
    for interpreter in &interpreters {
        let copies_before = function.copies.len();
        for start in starting_points(&heap, runtime, interpreter, selector)? {
            for module in start.modules {
                let walk = Walk::new(&heap, runtime.pid, interpreter, start.module_name.clone());
                match walk.follow(module, start.path) {
                    Ok(found) => add_copies(&mut function, found),
                    Err(error) => first_error = first_error.or(Some(error)),
                }
            }
            if function.copies.len() > copies_before {
                break;
            }
        }
    }
    if heap.memory.is_exhausted() {
        return Err(Error::refusal(
            format!(
                "looking up {} takes more than {} reads of the target's memory, or 64 MiB of names",
                selector.name, READS_PER_ATTEMPT
            ),
            "name the function by the module that defines it, as pkg.mod:fn",
        ));
    }
    if function.copies.is_empty() {
        return Err(first_error.unwrap_or_else(|| no_module_error(&heap, runtime, &interpreters, selector)));
    }
    if function.copies.len() > 1 {
        function.notes.push(format!(
            "{} copies of this code are loaded; their calls count together",
            function.copies.len()
        ));
    }
    Ok(function)
}

/// Adds the code that a walk has found. The first walk that succeeds provides the notes.
fn add_copies(function: &mut ResolvedFunction, found: WalkResult) {
    if function.copies.is_empty() {
        function.notes = found.notes;
        function.found_by = found.found_by;
    }
    for copy in found.copies {
        if function.copies.iter().all(|known| known.code.address != copy.code.address) {
            function.copies.push(copy);
        }
    }
}

fn no_module_error(
    heap: &Heap,
    runtime: &Runtime,
    interpreters: &[Interpreter],
    selector: &Selector,
) -> Error {
    if let Some(file) = &selector.file {
        return not_imported_from(runtime.pid, file);
    }
    let module = selector.splits().last().map(|(module, _)| module).unwrap_or_default();
    let imported =
        interpreters.iter().flat_map(|interpreter| modules::all_names(heap, interpreter)).collect();
    not_imported(runtime.pid, &module, &similar_names(&module, imported))
}

/// One way to split a selector: the modules that its first parts name, if any, and the path in them.
struct StartingPoint<'a> {
    module_name: String,
    modules: Vec<Object>,
    path: &'a [String],
}

/// Returns a starting point for each way to split the selector, the longest module first.
fn starting_points<'a>(
    heap: &Heap,
    runtime: &Runtime,
    interpreter: &Interpreter,
    selector: &'a Selector,
) -> Result<Vec<StartingPoint<'a>>> {
    let mut starts = Vec::new();
    for (module_name, path) in selector.splits() {
        let modules = if selector.file.is_some() {
            let of_file = modules_of_file(heap, runtime, interpreter, selector)?;
            of_file.into_iter().map(|(module, _)| module).collect()
        } else {
            modules::with_name(heap, interpreter, &module_name)
        };
        starts.push(StartingPoint { module_name, modules, path });
    }
    // If no module has the selector's name, a loader may have imported a file of that name as a module with
    // another name.
    if starts.iter().all(|start| start.modules.is_empty())
        && selector.file.is_none()
        && let Some(start) = starts.last_mut()
        && !start.module_name.contains('.')
    {
        let renamed =
            require_one_file(selector, modules::renamed_from(heap, interpreter, &start.module_name))?;
        start.modules.extend(renamed.into_iter().map(|(module, _)| module));
    }
    Ok(starts)
}

/// Returns the modules that were loaded from the file that a selector names.
pub fn modules_of_file(
    heap: &Heap,
    runtime: &Runtime,
    interpreter: &Interpreter,
    selector: &Selector,
) -> Result<Vec<(Object, PythonModule)>> {
    let (Some(file), Some((name, _))) = (&selector.file, selector.splits().next()) else {
        return Ok(Vec::new());
    };
    let mut found = modules::with_file_name(heap, interpreter, modules::last_part(&name));
    found.retain(|(_, module)| modules::is_given_file(file, runtime.pid, &module.file));
    // `views.py` means the top-level module `views` if there is one, and only otherwise one in a package.
    if found.iter().any(|(_, module)| module.is_called(&name)) {
        found.retain(|(_, module)| module.is_called(&name));
    }
    require_one_file(selector, found)
}

/// Refuses modules that come from different files, since the selector could then mean any of them.
fn require_one_file(
    selector: &Selector,
    found: Vec<(Object, PythonModule)>,
) -> Result<Vec<(Object, PythonModule)>> {
    let mut files: Vec<String> = found.iter().map(|(_, module)| module.file.clone()).collect();
    files.dedup_by(|next, first| Path::new(next) == Path::new(first));
    if files.len() > 1 {
        return Err(Error::refusal(
            format!("{} could be in {}", selector.name, text::some_of(&files, 3)),
            "give more of the file's path, as folder/file.py:fn",
        ));
    }
    Ok(found)
}
