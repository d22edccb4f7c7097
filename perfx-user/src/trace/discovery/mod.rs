//! Chooses what to trace in running processes, when the user has named no function.
//!
//! It runs before anything is armed, and writes nothing to the target. `sampling` reads the stacks for a
//! moment. From those `samples`, `entry_points` chooses where requests and tasks begin, or else `functions`
//! chooses the user's heaviest functions. `fitting` then cuts the `choice` down to what the engine can trace.

mod choice;
mod entry_points;
mod fitting;
mod functions;
mod samples;
mod sampling;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use perfx_results::error::{Error, Result};
use perfx_results::model::breakdown::Place;

pub use self::choice::Choice;
use self::functions::OwnCode;
use self::samples::ProcessSamples;
use super::engines::EngineKind;
use super::ids::ProcessKey;
use super::pipeline::aggregate::selectors_of;
use super::sampler::SampledProcess;
use super::scope::Scope;
use crate::cpython::{Runtime, Selector};

const MAX_FUNCTIONS: usize = 8;
/// In each process, selectors are looked up for this many of the user's functions, by their samples.
const MAX_LOOKUPS: usize = 64;

pub fn discover(scope: &Scope, engine: EngineKind) -> Result<Choice> {
    let has_helper = engine.capabilities().has_helper;
    let pythons = find_pythons(scope)?;
    if pythons.is_empty() {
        if has_helper {
            return Ok(Choice::EveryEntryPoint);
        }
        return Err(Error::refusal(
            format!("no Python is running in {scope}, so perfx cannot choose what to trace"),
            format!(
                "name a function with --func, or wait for any with `{} --engine hook`",
                scope.trace_command()
            ),
        ));
    }
    let picked = sampling::pick(&pythons);
    let samples = sampling::sample(&picked);
    if pythons.iter().all(|sampled| sampled.process.has_exited()) {
        return Err(Error::refusal(
            format!("the Python in {scope} has exited"),
            "trace it while it runs, or let perfx launch it",
        ));
    }
    let rows = entry_points::choose(&samples);
    let mut choice = if rows.is_empty() {
        Choice::Functions(heaviest_functions(&picked, &samples).ok_or_else(|| no_function(scope))?)
    } else {
        Choice::EntryPoints(rows)
    };
    if !has_helper {
        let accepted = fitting::fit(engine, &choice.selection()?, &pythons).map_err(|refusal| {
            let command = scope.trace_command();
            let fix = format!("run `{command} --engine hook`, which loads a helper into the process");
            Error::refusal(refusal.cause, fix)
        })?;
        choice.keep(&accepted);
    }
    Ok(choice)
}

/// Returns the processes that run a supported Python. Only a cgroup may have none, since one may yet start
/// there.
fn find_pythons(scope: &Scope) -> Result<Vec<SampledProcess>> {
    let mut pythons = Vec::new();
    let mut first_error = None;
    for process in scope.list()? {
        match Runtime::search(&process) {
            Ok(Some(runtime)) => {
                let key = ProcessKey::in_own_namespace(process.pid);
                pythons.extend(SampledProcess::new(process, key, runtime));
            }
            Err(error) if !process.has_exited() => first_error = first_error.or(Some(error)),
            Ok(None) | Err(_) => {}
        }
    }
    match (scope, first_error) {
        _ if !pythons.is_empty() => Ok(pythons),
        (_, Some(error)) => Err(error),
        // The error from `Runtime::find` says what the process runs instead.
        (Scope::Tree { root, .. }, None) => Runtime::find(root).and(Err(Error::refusal(
            format!("Python is still starting in {scope}"),
            "try again once it is running",
        ))),
        (Scope::Group(_), None) => Ok(pythons),
    }
}

fn heaviest_functions(picked: &[&SampledProcess], samples: &[ProcessSamples]) -> Option<Vec<Selector>> {
    let mut selectors: HashMap<&Place, Selector> = HashMap::new();
    let mut looked_up = HashSet::new();
    for (sampled, process) in picked.iter().zip(samples) {
        let mut places = own_functions(process);
        places.retain(|&place| looked_up.insert(place));
        if places.is_empty() {
            continue;
        }
        for (place, name) in selectors_of(&sampled.runtime, &places) {
            // A name from the target must not act as a glob, or need quotes when the user repeats it.
            if name.chars().all(|letter| letter.is_alphanumeric() || "._".contains(letter))
                && let Ok(selector) = name.parse()
            {
                selectors.insert(place, selector);
            }
        }
    }
    let mut chosen: Vec<Selector> = Vec::new();
    for place in functions::choose(samples, |place| selectors.contains_key(place)) {
        if chosen.len() < MAX_FUNCTIONS && !chosen.contains(&selectors[place]) {
            chosen.push(selectors[place].clone());
        }
    }
    (!chosen.is_empty()).then_some(chosen)
}

/// Returns the user's functions that were seen most often.
fn own_functions(process: &ProcessSamples) -> Vec<&Place> {
    let own_code = OwnCode::of(process);
    let mut frames: HashMap<&Place, usize> = HashMap::new();
    for frame in process.stacks().flatten().filter(|frame| own_code.contains(frame)) {
        *frames.entry(&frame.function).or_default() += 1;
    }
    let mut places: Vec<&Place> = frames.keys().copied().collect();
    places.sort_by_key(|place| Reverse(frames[place]));
    places.truncate(MAX_LOOKUPS);
    places
}

fn no_function(scope: &Scope) -> Error {
    let flags = perfx_results::text::shell_words(&scope.flags());
    Error::refusal(
        format!("perfx saw no known server or task queue in {scope}, and no function of your own at work"),
        format!(
            "`perfx top {flags}` shows where the time goes. Name a function with --func, or lines outside \
             any function with --block FILE:FIRST-LAST; or launch the script with `perfx trace -- COMMAND`"
        ),
    )
}
