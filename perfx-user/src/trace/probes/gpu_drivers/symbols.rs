//! Lists the functions of the CUDA and HIP libraries that perfx probes, and says what each one does.

use perfx_common::telemetry::driver::{DriverOperation, SizeArgument, cookie};

use self::Returns::{AtOnce, WhenDone};

/// Says whether a function returns at once, or only when the device has done the work.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Returns {
    AtOnce,
    WhenDone,
}

const LIBRARIES: [&str; 2] = ["libcuda.so", "libamdhip64.so"];
/// These suffixes mark the variant of a function for programs in which each thread has a default stream.
const PER_THREAD_SUFFIXES: [&str; 3] = ["_ptsz", "_ptds", "_spt"];

/// Each row has an operation, the arguments that hold its size in bytes, when the functions return, and their
/// names.
///
/// Where CUDA has a `_v2` of a copy or an allocation, the first version takes 32-bit sizes and is left out.
const FUNCTIONS: [(DriverOperation, SizeArgument, Returns, &str); 20] = [
    (
        DriverOperation::Launch,
        SizeArgument::None,
        AtOnce,
        "cuLaunchKernel cuLaunchKernelEx cuLaunchCooperativeKernel hipLaunchKernel hipExtLaunchKernel \
         hipModuleLaunchKernel hipExtModuleLaunchKernel hipLaunchCooperativeKernel",
    ),
    (DriverOperation::GraphLaunch, SizeArgument::None, AtOnce, "cuGraphLaunch hipGraphLaunch"),
    (
        DriverOperation::Wait,
        SizeArgument::None,
        WhenDone,
        "cuCtxSynchronize cuCtxSynchronize_v2 cuEventSynchronize cuStreamSynchronize hipDeviceSynchronize \
         hipStreamSynchronize hipEventSynchronize",
    ),
    (DriverOperation::ToDevice, SizeArgument::Third, WhenDone, "cuMemcpyHtoD_v2 hipMemcpyHtoD"),
    (DriverOperation::ToDevice, SizeArgument::Third, AtOnce, "cuMemcpyHtoDAsync_v2 hipMemcpyHtoDAsync"),
    (DriverOperation::ToHost, SizeArgument::Third, WhenDone, "cuMemcpyDtoH_v2 hipMemcpyDtoH"),
    (DriverOperation::ToHost, SizeArgument::Third, AtOnce, "cuMemcpyDtoHAsync_v2 hipMemcpyDtoHAsync"),
    (
        DriverOperation::OnDevice,
        SizeArgument::Third,
        AtOnce,
        "cuMemcpyDtoD_v2 cuMemcpyDtoDAsync_v2 hipMemcpyDtoD hipMemcpyDtoDAsync",
    ),
    (
        DriverOperation::OnDevice,
        SizeArgument::Fifth,
        AtOnce,
        "cuMemcpyPeer cuMemcpyPeerAsync hipMemcpyPeer hipMemcpyPeerAsync",
    ),
    (DriverOperation::OtherCopy, SizeArgument::Third, WhenDone, "cuMemcpy"),
    (DriverOperation::OtherCopy, SizeArgument::Third, AtOnce, "cuMemcpyAsync"),
    (DriverOperation::OtherCopy, SizeArgument::ThirdWithKind, WhenDone, "hipMemcpy hipMemcpyWithStream"),
    (DriverOperation::OtherCopy, SizeArgument::ThirdWithKind, AtOnce, "hipMemcpyAsync"),
    (DriverOperation::OtherCopy, SizeArgument::Plane, WhenDone, "cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2"),
    (DriverOperation::OtherCopy, SizeArgument::Plane, AtOnce, "cuMemcpy2DAsync_v2"),
    (DriverOperation::OtherCopy, SizeArgument::Batch, AtOnce, "cuMemcpyBatchAsync cuMemcpyBatchAsync_v2"),
    (
        DriverOperation::Allocate,
        SizeArgument::Second,
        AtOnce,
        "cuMemAlloc_v2 cuMemAllocManaged cuMemCreate cuMemAllocAsync cuMemAllocFromPoolAsync hipMalloc \
         hipMallocAsync hipMallocManaged hipMemCreate",
    ),
    (
        DriverOperation::Pin,
        SizeArgument::Second,
        AtOnce,
        "cuMemAllocHost_v2 cuMemHostAlloc cuMemHostRegister_v2 hipHostMalloc",
    ),
    (
        DriverOperation::Free,
        SizeArgument::None,
        AtOnce,
        "cuMemFree_v2 cuMemFreeHost cuMemRelease cuMemFreeAsync",
    ),
    (DriverOperation::Free, SizeArgument::None, AtOnce, "hipFree hipFreeAsync hipHostFree hipMemRelease"),
];

/// Returns whether a file is a GPU driver's library. A wheel may carry its own copy, under a name such as
/// `libamdhip64-1a2b3c.so.6`.
pub fn is_driver(file_name: &str) -> bool {
    LIBRARIES.iter().any(|library| {
        file_name.starts_with(library)
            || file_name.starts_with(&library.replace(".so", "-")) && file_name.contains(".so")
    })
}

/// Returns the cookie for a symbol's uprobes, or `None` if the symbol is not to be probed.
pub fn cookie_for(symbol: &str) -> Option<u64> {
    // This one function is exported under a C++ name.
    let name = if symbol.starts_with("_Z24hipExtModuleLaunchKernel") {
        "hipExtModuleLaunchKernel"
    } else {
        PER_THREAD_SUFFIXES.iter().find_map(|suffix| symbol.strip_suffix(suffix)).unwrap_or(symbol)
    };
    if !name.starts_with("cu") && !name.starts_with("hip") {
        return None;
    }
    let row = FUNCTIONS.iter().find(|(.., names)| names.split(' ').any(|known| known == name));
    let &(act, size, returns, _) = row?;
    Some(cookie(act, size, returns == WhenDone))
}
