//! Turns the flags of `perfx trace` and pyproject.toml into a checked configuration.

use perfx_results::error::Result;

use crate::cli::TraceOptions;
use crate::config::{Config, Settings, Switch};
use crate::cpython::selection::Selection;
use crate::devices;
use crate::trace::config::TraceConfig;

/// Returns the trace's configuration, and the settings for the devices that are sampled beside it.
pub fn read(options: &TraceOptions) -> Result<(TraceConfig, Settings)> {
    let selection = Selection::new(&options.selectors, &options.excludes, &options.blocks, &options.natives)?;
    let counters = options.counters()?;
    options.output.check()?;
    let settings = options.devices.settings().or(Config::general()?);
    devices::require(&options.devices.plugins, settings)?;
    let config = TraceConfig {
        engine: options.engine(),
        selection,
        follows_children: !options.no_subprocesses,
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
