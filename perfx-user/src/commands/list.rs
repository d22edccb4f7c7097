//! `perfx list` lists the functions that a running process has loaded, with the engines that can trace each.

use perfx_results::error::{Error, Result};
use perfx_results::model::listing::{Listed, Listing};

use crate::cli::ListOptions;
use crate::cpython::{LoadedCode, Runtime, Selector, catalog};
use crate::output::stderr;
use crate::process::Process;
use crate::trace::engines::EngineKind;

const MAX_PROCESSES_SEARCHED: usize = 16;

pub fn run(options: &ListOptions) -> Result<()> {
    let destination = options.output.destination()?;
    let root = Process::open(options.pid)?;
    let typed = options.pattern.as_deref().unwrap_or("*");
    let pattern =
        typed.parse::<Selector>().map_or_else(|_| typed.replacen(':', ".", 1), |selector| selector.path());
    let glob = if pattern.contains(['*', '?']) { pattern.clone() } else { format!("*{pattern}*") };

    let listing = list_in_process_tree(&root, &glob)?;
    if listing.functions.is_empty() {
        stderr::say(&format!("perfx: no function in the imported modules matches {pattern}"));
    } else if listing.pid != root.pid.into() {
        stderr::say(&format!("perfx: these are in process {}, a descendant of {}", listing.pid, root.pid));
    }
    destination.deliver(options.output.format().render(&listing)?)
}

/// Lists the matching functions of the first process that has any, among `root` and its descendants. The
/// descendants are searched because a master or a launcher may have none of its workers' code. If no process
/// has a match, returns the empty listing of the first process that runs Python.
fn list_in_process_tree(root: &Process, glob: &str) -> Result<Listing> {
    let mut first_listing = None;
    for process in root.try_clone()?.with_descendants(MAX_PROCESSES_SEARCHED) {
        let Ok(Some(runtime)) = Runtime::search(&process) else { continue };
        let listing = list(&process, &runtime, glob)?;
        tracing::debug!(pid = %process.pid, functions = listing.functions.len(), "searched a process");
        if !listing.functions.is_empty() {
            return Ok(listing);
        }
        first_listing.get_or_insert(listing);
    }
    match first_listing {
        Some(listing) => Ok(listing),
        // No process runs a usable Python. `Runtime::find` fails with the reason for the root.
        None => list(root, &Runtime::find(root)?, glob),
    }
}

fn list(process: &Process, runtime: &Runtime, glob: &str) -> Result<Listing> {
    let refusals = EngineKind::ALL.map(|engine| (engine, engine.check_interpreter(process, runtime).err()));
    let mut functions = Vec::new();
    for (name, copies) in catalog::functions(runtime, glob, None)? {
        if let Some(copy) = copies.into_iter().next() {
            functions.push(describe(name, copy, runtime, &refusals));
        }
    }
    Ok(Listing { pid: process.pid.into(), python: runtime.version.to_string(), functions })
}

/// Describes one function for the listing. `refusals` has each engine, with the reason why it cannot trace
/// this interpreter at all, if there is one.
fn describe(
    name: String,
    copy: LoadedCode,
    runtime: &Runtime,
    refusals: &[(EngineKind, Option<Error>)],
) -> Listed {
    let LoadedCode { code, function, .. } = copy;
    let mut engines = Vec::new();
    // The listing says why the default engine for a running process cannot trace the function.
    let mut obstacle_to_watch = None;
    for (engine, refusal) in refusals {
        let obstacle = match refusal {
            Some(refusal) => Some(refusal.cause.clone()),
            None => engine.obstacle(runtime, &code, function.is_some()),
        };
        if obstacle.is_none() {
            engines.push(engine.name());
        } else if *engine == EngineKind::Watch {
            obstacle_to_watch = obstacle;
        }
    }
    Listed {
        name,
        line: code.line,
        kind: code.kind.name(),
        file: code.file,
        engines,
        obstacle: obstacle_to_watch,
    }
}
