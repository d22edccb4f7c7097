//! Devices, for a terminal.

use crate::model::device::Device;

/// What a trace or a benchmark shows of the devices that were read during it.
pub fn readings(_devices: &[Device]) -> Vec<String> {
    Vec::new()
}
