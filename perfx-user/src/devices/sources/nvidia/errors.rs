//! Turns NVML's errors into reasons that a user can read.

use nvml_wrapper::error::NvmlError;

use crate::devices::reading::ReadResult;

pub const GPU_LOST: &str = "the GPU has fallen off the bus";

/// Converts the result of an NVML call into a `ReadResult`, whose error is a readable reason.
pub fn read<T>(result: Result<T, NvmlError>) -> ReadResult<T> {
    result.map_err(|error| explain(&error).into())
}

pub fn explain(error: &NvmlError) -> String {
    match error {
        NvmlError::NotSupported => "this GPU does not report it",
        NvmlError::NoPermission => "the driver does not permit this user to read it",
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => {
            "the driver's library lacks the function for it"
        }
        NvmlError::GpuLost => GPU_LOST,
        NvmlError::DriverNotLoaded => "NVIDIA's library is installed, and its kernel module is not loaded",
        NvmlError::LibRmVersionMismatch => {
            "the library and the kernel module are of different versions; reboot, or reload the module"
        }
        _ => return format!("NVML failed: {error}"),
    }
    .to_owned()
}
