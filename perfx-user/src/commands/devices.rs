//! `perfx devices` lists the machine's CPUs and accelerators.

use perfx_results::error::Result;

use crate::cli::DevicesOptions;
use crate::config::Config;

pub fn run(options: &DevicesOptions) -> Result<()> {
    let settings = options.devices.settings().or(Config::general()?);
    let destination = options.output.destination()?;
    let inventory = crate::devices::inventory(&options.devices.plugins, settings)?;
    destination.deliver(options.output.format().render(&inventory)?)
}
