//! Turns the flags of `perfx trace` and pyproject.toml into a checked configuration.

use perfx_host::config::{Settings, Switch};
use perfx_results::error::{Error, Result};
use perfx_results::text::{capitalized, printable};

use crate::cli::TraceOptions;
use crate::cpython::frameworks::ENTRY_POINTS;
use crate::cpython::selection::Selection;
use crate::devices;
use crate::output::stderr;
use crate::trace::config::TraceConfig;
use crate::trace::discovery;
use crate::trace::scope::Scope;

/// Returns the trace's configuration, and the settings for the devices that are sampled beside it.
pub fn read(options: &TraceOptions) -> Result<(TraceConfig, Settings)> {
    let mut selection = selection(options)?;
    selection.values = options.values()?;
    let callees = options.callees()?;
    let counters = options.counters()?;
    options.output.check()?;
    let settings = options.devices.settings().or(crate::config::nearest()?.general());
    devices::require(&options.devices.plugins, settings)?;
    let config = TraceConfig {
        engine: options.engine(),
        selection,
        is_automatic: options.is_automatic(),
        callees,
        follows_children: !options.target.no_subprocesses,
        splits_by_test: options.splits_by_test(),
        max_overhead: options.budget(),
        counters,
        probes_gpu: settings.gpu != Some(Switch::Off),
        duration: options.duration,
        count: options.count,
        slower_than: options.slower_than,
    };
    Ok((config, settings))
}

/// Returns what is to be traced. With no selector, nothing shows yet what a launched command will run, so it
/// gets every entry point and its script. A running target's selection is empty until [`choose`] fills it.
fn selection(options: &TraceOptions) -> Result<Selection> {
    if !(options.is_automatic() && options.target.launches()) {
        return Selection::new(&options.selectors, &options.excludes, &options.blocks, &options.natives);
    }
    let engine = options.engine();
    if !engine.capabilities().has_helper {
        return Err(Error::refusal(
            format!(
                "the {} engine cannot choose the functions of a command that has yet to start",
                engine.name()
            ),
            "drop --engine, or name a function with --func",
        ));
    }
    let mut selection = Selection::of_entry_points(ENTRY_POINTS);
    selection.covers_script = true;
    Ok(selection)
}

/// Tells the user of each value that will not be read.
pub fn announce_redactions(config: &TraceConfig) {
    for value in config.selection.values.0.iter().filter(|value| value.is_redacted) {
        let expression = printable(&value.expression.text);
        stderr::say(&format!("perfx: {expression} is redacted, because its name looks like a secret's"));
    }
}

/// Chooses what to trace for a user who has named nothing, and says what that is. `scope` is `None` for a
/// launched command. Returns a note on the choice for the live view, which covers the lines that are printed here.
pub fn choose(config: &mut TraceConfig, scope: Option<&Scope>) -> Result<Option<String>> {
    let Some(scope) = scope else {
        stderr::say("perfx: no function is named, so the script and any requests or tasks are timed");
        return Ok(None);
    };
    let choice = discovery::discover(scope, config.engine)?;
    let values = std::mem::take(&mut config.selection.values);
    config.selection = choice.selection()?;
    config.selection.values = values;
    stderr::say(&format!("perfx: {}", choice.reason()));
    if let Some(flags) = choice.flags(config.callees) {
        stderr::say(&format!("perfx: the same choice is: {flags}"));
    }
    let mut note = format!("{}.", capitalized(&choice.reason()));
    if !config.engine.capabilities().has_helper {
        stderr::say(&format!("perfx: {}", choice.what_hook_adds()));
        note = format!("{note} {}.", choice.what_hook_adds());
    }
    Ok(Some(note))
}
