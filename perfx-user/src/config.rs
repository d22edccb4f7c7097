//! Reads pyproject.toml for a command.

use std::sync::Once;

use perfx_host::config::Config;
use perfx_results::error::Result;

use crate::output::stderr;

/// Reads the configuration that applies in the current folder. This warns of a skipped file only the first
/// time, because a command may read its configuration more than once.
pub fn nearest() -> Result<Config> {
    static WARNING: Once = Once::new();
    Config::nearest(|warning| WARNING.call_once(|| stderr::warn(&warning)))
}
