//! `perfx devices`

use perfx_results::error::Result;

use crate::cli::devices::InventoryOptions;
use crate::config::Config;

pub fn run(options: &InventoryOptions) -> Result<()> {
    let settings = options.devices.settings().or(Config::general()?);
    let destination = options.output.destination()?;
    let inventory = crate::devices::inventory(&options.devices.plugins, settings)?;
    destination.deliver(options.output.format().render(&inventory)?)
}
