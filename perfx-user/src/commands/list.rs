//! `perfx list`

use crate::cli::ListOptions;
use crate::engine::watch::plan;
use crate::error::Result;
use crate::model::listing::{Listed, Listing};
use crate::output::Destination;
use crate::target::{Process, Runtime, catalog};
use crate::text;

pub fn run(options: &ListOptions) -> Result<()> {
    let destination = Destination::check(options.output.path.as_deref())?;
    let runtime = Runtime::find(&Process::open(options.pid)?)?;
    plan::check_interpreter(&runtime)?;
    let pattern = options.pattern.as_deref().unwrap_or("*");
    let functions: Vec<Listed> = catalog::functions(&runtime, pattern)?
        .into_iter()
        .map(|(name, code)| {
            let obstacle = plan::obstacle(&code);
            let engines = if obstacle.is_none() { vec!["watch"] } else { Vec::new() };
            Listed { name, file: code.file, line: code.line, kind: code.kind.name(), engines, obstacle }
        })
        .collect();
    if functions.is_empty() {
        text::say(&format!("perfx: no function in the imported modules matches {pattern}"));
    }
    let listing = Listing { pid: options.pid, python: runtime.version.to_string(), functions };
    destination.deliver(&options.output.format().render(&listing)?)
}
