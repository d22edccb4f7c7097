//! The settings that user space writes for the kernel programs.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use perfx_common::process::KernelConfig;

#[map]
static CONFIG: Array<KernelConfig> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn get() -> Option<&'static KernelConfig> {
    CONFIG.get(0)
}

#[inline(always)]
pub fn is_telemetry_on() -> bool {
    get().is_some_and(|config| config.explains != 0)
}

/// Returns whether user space turns events into calls. See [`KernelConfig::replays`].
#[inline(always)]
pub fn replays() -> bool {
    get().is_some_and(|config| config.replays != 0)
}
