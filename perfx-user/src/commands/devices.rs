//! `perfx devices` lists the machine's CPUs and accelerators.

use perfx_results::error::Result;

use crate::cli::DevicesOptions;

pub fn run(options: &DevicesOptions) -> Result<()> {
    let settings = options.devices.settings().or(crate::config::nearest()?.general());
    let destination = options.output.destination()?;
    let inventory = crate::devices::inventory(&options.devices.plugins, settings)?;
    destination.deliver(options.output.format().render(&inventory)?)
}
