//! `perfx devices`

use crate::cli::devices::InventoryOptions;
use crate::error::Result;

pub fn run(options: &InventoryOptions) -> Result<()> {
    crate::devices::require(&options.devices, options.devices.settings())
}
