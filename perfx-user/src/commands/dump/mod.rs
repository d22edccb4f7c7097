//! `perfx dump` prints the stack of every thread and asyncio task. It only reads the processes' memory.

mod reader;

use perfx_common::process::MAX_PROCESSES;
use perfx_results::error::Result;
use perfx_results::model::dump::{self, Dump};

use self::reader::Budget;
use crate::cli::DumpOptions;
use crate::cpython::Runtime;
use crate::output::stderr;
use crate::process::Process;

pub fn run(options: &DumpOptions) -> Result<()> {
    let destination = options.output.destination()?;
    let root = Process::open(options.pid)?;
    let limit = if options.no_subprocesses { 1 } else { MAX_PROCESSES as usize };

    let mut budget = Budget::default();
    let mut processes = Vec::new();
    let mut refusals = Vec::new();
    for process in root.try_clone()?.with_descendants(limit) {
        match Runtime::search(&process) {
            Ok(Some(runtime)) => processes.push(reader::read(&process, &runtime, &mut budget)),
            Err(error) if !process.has_exited() => refusals.push(error),
            Ok(None) | Err(_) => {}
        }
    }
    if processes.is_empty() {
        if let Some(first) = refusals.into_iter().next() {
            return Err(first);
        }
        // No process runs Python. `Runtime::find` fails with the reason for the root.
        processes.push(reader::read(&root, &Runtime::find(&root)?, &mut budget));
    } else {
        for refusal in refusals {
            stderr::warn(&format!("a process is left out: {}; {}", refusal.cause, refusal.fix));
        }
    }
    let dump = Dump { format: dump::FORMAT, version: 1, processes };
    destination.deliver(options.output.format().render(&dump)?)
}
