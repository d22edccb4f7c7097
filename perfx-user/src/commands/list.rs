//! `perfx list`

use perfx_results::error::Result;
use perfx_results::model::listing::{Listed, Listing};

use crate::cli::ListOptions;
use crate::cpython::{LoadedCode, Runtime, Selector, catalog};
use crate::process::Process;
use crate::sys::stderr;
use crate::trace::engines::{Engine, capabilities};

pub fn run(options: &ListOptions) -> Result<()> {
    let destination = options.output.destination()?;
    let root = Process::open(options.pid)?;
    let typed = options.pattern.as_deref().unwrap_or("*");
    let pattern =
        typed.parse::<Selector>().map_or_else(|_| typed.replacen(':', ".", 1), |selector| selector.path());
    let glob = if pattern.contains(['*', '?']) { pattern.clone() } else { format!("*{pattern}*") };

    // A master or a launcher may have none of its workers' code.
    let mut listing: Option<Listing> = None;
    for process in root.try_clone()?.family(PROCESSES_SEARCHED) {
        if let Ok(Some(runtime)) = Runtime::search(&process) {
            let found = list(&process, &runtime, &glob)?;
            listing = listing.filter(|_| found.functions.is_empty()).or(Some(found));
        }
        if listing.as_ref().is_some_and(|listing| !listing.functions.is_empty()) {
            break;
        }
    }
    let listing = listing.map_or_else(|| list(&root, &Runtime::find(&root)?, &glob), Ok)?;
    if listing.functions.is_empty() {
        stderr::say(&format!("perfx: no function in the imported modules matches {pattern}"));
    } else if listing.pid != root.pid.into() {
        stderr::say(&format!("perfx: these are in process {}, a descendant of {}", listing.pid, root.pid));
    }
    destination.deliver(options.output.format().render(&listing)?)
}

const PROCESSES_SEARCHED: usize = 16;

fn list(process: &Process, runtime: &Runtime, glob: &str) -> Result<Listing> {
    let verdicts =
        Engine::ALL.map(|engine| (engine, capabilities::check_interpreter(engine, process, runtime).err()));
    let describe = |(name, copies): (String, Vec<LoadedCode>)| {
        let LoadedCode { code, function, .. } = copies.into_iter().next()?;
        let obstacles = verdicts.iter().map(|(engine, refusal)| {
            let cause = refusal.as_ref().map(|refusal| refusal.cause.clone());
            (*engine, cause.or_else(|| capabilities::obstacle(*engine, runtime, &code, function.is_some())))
        });
        let engines = obstacles
            .clone()
            .filter(|(_, obstacle)| obstacle.is_none())
            .map(|(engine, _)| engine.name())
            .collect();
        let obstacle = obstacles.clone().find(|(engine, _)| *engine == Engine::Watch)?.1;
        Some(Listed { name, line: code.line, kind: code.kind.name(), file: code.file, engines, obstacle })
    };
    let functions = catalog::functions(runtime, glob, None)?.into_iter().filter_map(describe).collect();
    Ok(Listing { pid: process.pid.into(), python: runtime.version.to_string(), functions })
}
