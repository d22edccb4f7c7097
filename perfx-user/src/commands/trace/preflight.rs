//! Checks the selectors and the engine against the running processes, and refuses a request that cannot be
//! met before any probe is set. Only [`check_all_matched`] runs after the trace.

use perfx_results::error::{Error, ErrorKind, Result};

use crate::cpython::selection::{MAX_FUNCTIONS, Matches, Selection, SelectorId};
use crate::cpython::{Object, READS_PER_LOOKUP, ResolvedFunction, Runtime};
use crate::output::stderr;
use crate::process::{Cgroup, Process};
use crate::trace::config::TraceConfig;
use crate::trace::engines::EngineKind;
use crate::trace::function_set::ProbeTarget;
use crate::trace::ids::FunctionId;
use crate::trace::privileges;
use crate::trace::probes::native;
use crate::trace::registry::FunctionTable;
use crate::trace::scope::Scope;

/// A selector that matches in none of the processes.
struct Unmatched {
    selector_id: SelectorId,
    /// Why the selector does not match. This is `None` if no process runs Python.
    reason: Option<Error>,
}

/// Refuses a trace that cannot do without eBPF, if perfx lacks the capabilities for that.
pub fn check_privileges(config: &TraceConfig) -> Result<()> {
    if !config.engine.needs_bpf(&config.selection) {
        return privileges::check_open_files();
    }
    privileges::check().map_err(|mut refusal| {
        if refusal.kind == ErrorKind::MissingPrivilege && !EngineKind::Hook.needs_bpf(&config.selection) {
            refusal
                .fix
                .push_str("; or use --engine hook, which loads a helper into the process and needs no root");
        }
        refusal
    })
}

/// Refuses a request that the processes in `scope` cannot meet. The engine must be able to trace every
/// process in which a selector matches. `has_exporter` says whether the trace feeds an exporter.
pub fn check(engine: EngineKind, selection: &Selection, scope: &Scope, has_exporter: bool) -> Result<()> {
    let processes = scope.list()?;
    match scope {
        Scope::Tree { root, .. } => check_tree(engine, selection, root, &processes),
        Scope::Group(group) => check_group(engine, selection, group, &processes, has_exporter),
    }
}

/// Checks a trace of `root`. Each selector must match in `root` or in one of its descendants.
fn check_tree(
    engine: EngineKind,
    selection: &Selection,
    root: &Process,
    processes: &[Process],
) -> Result<()> {
    match find_unmatched(engine, selection, processes)?.into_iter().next() {
        None => Ok(()),
        Some(_) if selection.is_optional => Ok(()),
        Some(Unmatched { reason: Some(miss), .. }) => Err(miss),
        // No process runs Python. The error from `Runtime::find` says what `root` runs instead.
        Some(Unmatched { reason: None, .. }) => Runtime::find(root).map(drop),
    }
}

/// Checks a trace of a cgroup. Its processes may not have started yet, or not have imported a selector's
/// module yet, so in those cases perfx says that it is waiting and goes on. If the module is there but lacks
/// the name, the request is refused, unless the trace `has_exporter`. Such a trace
/// waits then too, since the module may be only half imported.
fn check_group(
    engine: EngineKind,
    selection: &Selection,
    group: &Cgroup,
    processes: &[Process],
    has_exporter: bool,
) -> Result<()> {
    engine.check_blocks(selection, None)?;
    let unmatched = find_unmatched(engine, selection, processes)?;
    if selection.is_optional {
        return Ok(());
    }
    for Unmatched { selector_id, reason } in unmatched {
        let why = match reason {
            Some(miss) if miss.kind != ErrorKind::NotLoaded && !has_exporter => return Err(miss),
            Some(miss) => miss.cause,
            None => format!("no Python is running in {group}"),
        };
        stderr::say(&format!("perfx: waiting for {}: {why}", selection.name(selector_id)));
    }
    Ok(())
}

fn find_unmatched(
    engine: EngineKind,
    selection: &Selection,
    processes: &[Process],
) -> Result<Vec<Unmatched>> {
    if engine.needs_uprobes(selection) {
        privileges::check_for_uprobes()?;
    }
    if !selection.natives.is_empty() {
        processes.iter().try_for_each(|process| check_natives(selection, process))?;
    }
    if !selection.needs_python() {
        return Ok(Vec::new());
    }

    let mut unmatched: Vec<SelectorId> =
        selection.ids().filter(|selector_id| !matches!(selector_id, SelectorId::Native(_))).collect();
    let mut all_misses = Vec::new();
    let mut first_unreadable = None;
    let mut has_python = false;
    let mut signatures = Vec::new();
    for process in processes {
        let runtime = match Runtime::search(process) {
            Ok(Some(runtime)) => runtime,
            Ok(None) => continue,
            Err(error) => {
                first_unreadable.get_or_insert(error);
                continue;
            }
        };
        has_python = true;
        let Matches { functions, misses, matched } = selection.find(&runtime);
        unmatched.retain(|selector_id| {
            !matched.contains(selector_id) && functions.iter().all(|(found, _)| found != selector_id)
        });
        all_misses.extend(misses);
        check_engine(engine, selection, process, &runtime, &functions)?;
        if !selection.values.is_empty() {
            signatures.extend(signatures_of(&runtime, &functions));
        }
    }
    if !signatures.is_empty() && (unmatched.is_empty() || selection.is_optional) {
        selection.values.check(signatures.iter().map(|(name, arguments)| (&**name, &**arguments)))?;
    }
    let reason_for = |selector_id: SelectorId| {
        if !has_python {
            return first_unreadable.clone();
        }
        let misses = all_misses.iter().filter(|(missed, _)| *missed == selector_id).map(|(_, miss)| miss);
        misses.min_by_key(|miss| miss.kind == ErrorKind::NotLoaded).cloned()
    };
    Ok(unmatched
        .into_iter()
        .map(|selector_id| Unmatched { selector_id, reason: reason_for(selector_id) })
        .collect())
}

/// Returns the name and the arguments of each Python function.
fn signatures_of(
    runtime: &Runtime,
    functions: &[(SelectorId, ResolvedFunction)],
) -> Vec<(String, Vec<String>)> {
    let named = functions.iter().filter(|(selector_id, _)| matches!(selector_id, SelectorId::Function(_)));
    let signature = |(_, function): &(SelectorId, ResolvedFunction)| {
        let code = Object(function.copies[0].code.address);
        (function.name.clone(), runtime.heap(READS_PER_LOOKUP).arguments(code))
    };
    named.map(signature).collect()
}

fn check_natives(selection: &Selection, process: &Process) -> Result<()> {
    let mappings = process.mappings().unwrap_or_default();
    selection.natives.iter().try_for_each(|selector| native::locate(selector, process, &mappings).map(drop))
}

/// Refuses functions that the engine cannot trace in this process, and names the engines that can.
fn check_engine(
    engine: EngineKind,
    selection: &Selection,
    process: &Process,
    runtime: &Runtime,
    functions: &[(SelectorId, ResolvedFunction)],
) -> Result<()> {
    if functions.len() > MAX_FUNCTIONS {
        return Err(Error::refusal(
            format!("{} functions match, and the limit is {MAX_FUNCTIONS}", functions.len()),
            "give narrower patterns, or use --exclude",
        ));
    }
    let mut targets = Vec::new();
    for (id, (_, function)) in (0..).zip(functions) {
        targets.extend(
            function.copies.iter().map(|copy| ProbeTarget { function: FunctionId(id), copy: copy.clone() }),
        );
    }
    if targets.is_empty() && selection.blocks.is_empty() {
        return Ok(());
    }
    let check = |engine: EngineKind| {
        engine.check_blocks(selection, Some(runtime))?;
        engine.check_targets(process, runtime, &targets, |id| functions[id.index()].1.name.clone())
    };
    check(engine)
        .map_err(|refusal| EngineKind::offer_alternatives(refusal, runtime, |other| check(other).is_ok()))
}

/// Refuses a selector that has never matched, and an expression that has applied to no function. For a launched
/// command, a `group`, or a library that is not loaded yet, that can be known only after the trace.
pub fn check_all_matched(
    selection: &Selection,
    functions: &FunctionTable,
    group: Option<&Cgroup>,
) -> Result<()> {
    check_selectors_matched(selection, functions, group)?;
    functions.check_values(&selection.values)
}

fn check_selectors_matched(
    selection: &Selection,
    functions: &FunctionTable,
    group: Option<&Cgroup>,
) -> Result<()> {
    if selection.is_optional {
        return check_any_matched(functions, group);
    }
    let Some(selector_id) = selection.ids().find(|selector_id| !functions.matched.contains(selector_id))
    else {
        return Ok(());
    };
    let cause = format!("{} never matched", selection.name(selector_id));
    Err(match functions.misses.get(&selector_id).filter(|miss| miss.kind != ErrorKind::NotLoaded) {
        Some(miss) => Error::refusal(
            format!("{cause}: {}", miss.cause),
            miss.fix_after_exit.as_deref().unwrap_or(&miss.fix),
        ),
        None if matches!(selector_id, SelectorId::Native(_)) => Error::refusal(
            format!("{cause}: no process was seen with that library loaded"),
            "check its name, or give its path. A short command that is not Python can end before perfx looks",
        ),
        None if let Some(other) = &functions.unsupported => Error::refusal(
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

/// Refuses a trace of selectors that perfx has chosen only if it has found no function at all, since there is
/// no result then.
fn check_any_matched(functions: &FunctionTable, group: Option<&Cgroup>) -> Result<()> {
    if !functions.entries.is_empty() {
        return Ok(());
    }
    Err(match (&functions.unsupported, group) {
        (Some(other), _) => Error::refusal(format!("nothing was traced: {}", other.cause), &other.fix),
        (None, Some(group)) => Error::refusal(
            format!("nothing was traced: no Python in {group} loaded a known server or task queue"),
            "trace it again while the program is running, or name a function with --func",
        ),
        (None, None) => Error::refusal(
            "nothing was traced: perfx found no Python script, server or task queue in the target",
            "name a function with --func. perfx cannot reach a short run if Python has -I, -E or -S, or if a \
             wrapper replaces PYTHONPATH",
        ),
    })
}
