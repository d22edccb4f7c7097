//! `perfx devices`

use crate::cli::devices::InventoryOptions;
use crate::config::Config;
use crate::error::Result;
use crate::output::Destination;

pub fn run(options: &InventoryOptions) -> Result<()> {
    let settings = options.devices.settings().or(Config::general()?);
    let destination = Destination::check(options.output.path.as_deref())?;
    let inventory = crate::devices::inventory(&options.devices.plugins, settings)?;
    destination.deliver(options.output.format().render(&inventory)?)
}
