//! Refuses a request that cannot be met, before anything is loaded or touched.

use perfx_common::process::MAX_PROCESSES;
use perfx_results::error::{Error, ErrorKind, Result};

use crate::cpython::Runtime;
use crate::cpython::selection::{Choice, MAX_FUNCTIONS, Matches, Selection};
use crate::process::{Group, Process};
use crate::sys::stderr;
use crate::trace::backend::bpf::privileges;
use crate::trace::engines::{Aim, Engine, capabilities};
use crate::trace::probes::native;
use crate::trace::registry::Contents;

/// Each selector must match in the process or in one of its descendants, and the engine must
/// be able to serve every process in which one does.
pub fn check(engine: Engine, selection: &Selection, root: &Process, follows_children: bool) -> Result<()> {
    let family = root.try_clone()?.family(if follows_children { MAX_PROCESSES as usize } else { 1 });
    match unmatched(engine, selection, &family)?.into_iter().next() {
        None => Ok(()),
        Some((_, Some(miss))) => Err(miss),
        Some((_, None)) => Runtime::find(root).map(drop),
    }
}

/// A group's processes may be yet to start, or to import a module, so that is waited for. A trace
/// that `is_unattended` also waits for a name that its module lacks: it may be half imported.
pub fn check_group(engine: Engine, selection: &Selection, group: &Group, is_unattended: bool) -> Result<()> {
    capabilities::check_blocks(engine, selection, None)?;
    let pids = group.pids().into_iter().filter(|pid| pid.parent_if_separate().is_some());
    let processes: Vec<Process> = pids.flat_map(Process::open).take(MAX_PROCESSES as usize).collect();
    for (choice, miss) in unmatched(engine, selection, &processes)? {
        let why = match miss {
            Some(miss) if miss.kind != ErrorKind::NotLoaded && !is_unattended => return Err(miss),
            Some(miss) => miss.cause,
            None => format!("no Python is running in {group}"),
        };
        stderr::say(&format!("perfx: waiting for {}: {why}", selection.name(choice)));
    }
    Ok(())
}

/// The selectors that match in none of the processes, each with the reason if any runs Python.
fn unmatched(
    engine: Engine,
    selection: &Selection,
    family: &[Process],
) -> Result<Vec<(Choice, Option<Error>)>> {
    if engine != Engine::Watch || !selection.natives.is_empty() {
        privileges::check_for_uprobes()?;
    }
    for process in family.iter().filter(|_| !selection.natives.is_empty()) {
        let mappings = process.mappings().unwrap_or_default();
        selection
            .natives
            .iter()
            .try_for_each(|selector| native::locate(selector, process, &mappings, 0).map(drop))?;
    }
    if !selection.needs_python() {
        return Ok(Vec::new());
    }

    let (mut unmatched, mut misses): (Vec<Choice>, Vec<(Choice, Error)>) = Default::default();
    unmatched.extend(selection.choices().filter(|choice| !matches!(choice, Choice::Native(_))));
    let (mut unreadable, mut has_python) = (None, false);
    for process in family {
        let found = Runtime::search(process).map_err(|error| unreadable = unreadable.take().or(Some(error)));
        let Ok(Some(runtime)) = found else { continue };
        has_python = true;
        let Matches { functions, misses: missed, matched } = selection.find(&runtime);
        unmatched
            .retain(|choice| !matched.contains(choice) && functions.iter().all(|(found, _)| found != choice));
        misses.extend(missed);
        if functions.len() > MAX_FUNCTIONS {
            return Err(Error::refusal(
                format!("{} functions match, and the limit is {MAX_FUNCTIONS}", functions.len()),
                "give narrower patterns, or use --exclude",
            ));
        }
        let numbered = functions.iter().zip(0..).flat_map(|((_, function), number)| {
            function.copies.iter().map(move |copy| Aim { function: number, copy: copy.clone() })
        });
        let aims: Vec<Aim> = numbered.collect();
        let fits = |engine| {
            capabilities::check_blocks(engine, selection, Some(&runtime))?;
            capabilities::check(engine, process, &runtime, &aims, |number| {
                functions[usize::from(number)].1.name.clone()
            })
        };
        if !(aims.is_empty() && selection.blocks.is_empty()) {
            fits(engine).map_err(|refusal| {
                capabilities::with_alternatives(refusal, &runtime, |other| fits(other).is_ok())
            })?;
        }
    }
    let explain = |choice: Choice| {
        let of_it = misses.iter().filter(|(missed, _)| *missed == choice).map(|(_, miss)| miss);
        (
            choice,
            unreadable
                .as_ref()
                .filter(|_| !has_python)
                .or(of_it.min_by_key(|miss| miss.kind == ErrorKind::NotLoaded))
                .cloned(),
        )
    };
    Ok(unmatched.into_iter().map(explain).collect())
}

/// For a launched command, a `group`, or a library that is not loaded yet, this can be known only
/// afterwards.
pub fn check_all_matched(selection: &Selection, registry: &Contents, group: Option<&Group>) -> Result<()> {
    let Some(choice) = selection.choices().find(|choice| !registry.matched.contains(choice)) else {
        return Ok(());
    };
    let cause = format!("{} never matched", selection.name(choice));
    Err(match registry.misses.get(&choice).filter(|miss| miss.kind != ErrorKind::NotLoaded) {
        Some(miss) => {
            // The process that the advice would list is gone.
            let fix = miss
                .fix
                .split_once("`perfx list")
                .map_or_else(|| miss.fix.clone(), |(start, _)| format!("{start}check the name"));
            Error::refusal(format!("{cause}: {}", miss.cause), fix)
        }
        None if matches!(choice, Choice::Native(_)) => Error::refusal(
            format!("{cause}: no process was seen with that library loaded"),
            "check its name, or give its path. A short command that is not Python can end before perfx looks",
        ),
        None if let Some(other) = &registry.unsupported => Error::refusal(
            format!("{cause} in any supported Python, and {}", other.cause),
            format!("{}; if the function runs in one of those, check its name", other.fix),
        ),
        None if let Some(group) = group => Error::refusal(
            format!("{cause}: perfx did not find it in any supported Python in {group}"),
            "check the name with `perfx list --pid PID`; a script's own module is __main__",
        ),
        None => Error::refusal(
            format!("{cause}: perfx did not find it in any supported Python that the command ran"),
            "check the name; a script's own module is __main__. A short run can end before perfx reaches it if \
             the engine is not hook, if Python has -I, -E or -S, or if a wrapper replaces PYTHONPATH",
        ),
    })
}
