//! Lists the functions of the CUDA and HIP libraries that perfx probes, and says what each one does.

use perfx_common::telemetry::driver::{Act, Size, cookie};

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

/// Each row has an action, the arguments that hold its size, when it returns, and the functions' names.
///
/// Where CUDA has a `_v2` of a copy or an allocation, the first version takes 32-bit sizes and is left out.
const FUNCTIONS: [(Act, Size, Returns, &str); 20] = [
    (
        Act::Launch,
        Size::None,
        AtOnce,
        "cuLaunchKernel cuLaunchKernelEx cuLaunchCooperativeKernel hipLaunchKernel hipExtLaunchKernel \
         hipModuleLaunchKernel hipExtModuleLaunchKernel hipLaunchCooperativeKernel",
    ),
    (Act::GraphLaunch, Size::None, AtOnce, "cuGraphLaunch hipGraphLaunch"),
    (
        Act::Wait,
        Size::None,
        WhenDone,
        "cuCtxSynchronize cuCtxSynchronize_v2 cuEventSynchronize cuStreamSynchronize hipDeviceSynchronize \
         hipStreamSynchronize hipEventSynchronize",
    ),
    (Act::ToDevice, Size::Third, WhenDone, "cuMemcpyHtoD_v2 hipMemcpyHtoD"),
    (Act::ToDevice, Size::Third, AtOnce, "cuMemcpyHtoDAsync_v2 hipMemcpyHtoDAsync"),
    (Act::ToHost, Size::Third, WhenDone, "cuMemcpyDtoH_v2 hipMemcpyDtoH"),
    (Act::ToHost, Size::Third, AtOnce, "cuMemcpyDtoHAsync_v2 hipMemcpyDtoHAsync"),
    (
        Act::OnDevice,
        Size::Third,
        AtOnce,
        "cuMemcpyDtoD_v2 cuMemcpyDtoDAsync_v2 hipMemcpyDtoD hipMemcpyDtoDAsync",
    ),
    (Act::OnDevice, Size::Fifth, AtOnce, "cuMemcpyPeer cuMemcpyPeerAsync hipMemcpyPeer hipMemcpyPeerAsync"),
    (Act::OtherCopy, Size::Third, WhenDone, "cuMemcpy"),
    (Act::OtherCopy, Size::Third, AtOnce, "cuMemcpyAsync"),
    (Act::OtherCopy, Size::ThirdWithKind, WhenDone, "hipMemcpy hipMemcpyWithStream"),
    (Act::OtherCopy, Size::ThirdWithKind, AtOnce, "hipMemcpyAsync"),
    (Act::OtherCopy, Size::Plane, WhenDone, "cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2"),
    (Act::OtherCopy, Size::Plane, AtOnce, "cuMemcpy2DAsync_v2"),
    (Act::OtherCopy, Size::Batch, AtOnce, "cuMemcpyBatchAsync cuMemcpyBatchAsync_v2"),
    (
        Act::Allocate,
        Size::Second,
        AtOnce,
        "cuMemAlloc_v2 cuMemAllocManaged cuMemCreate cuMemAllocAsync cuMemAllocFromPoolAsync hipMalloc \
         hipMallocAsync hipMallocManaged hipMemCreate",
    ),
    (Act::Pin, Size::Second, AtOnce, "cuMemAllocHost_v2 cuMemHostAlloc cuMemHostRegister_v2 hipHostMalloc"),
    (Act::Free, Size::None, AtOnce, "cuMemFree_v2 cuMemFreeHost cuMemRelease cuMemFreeAsync"),
    (Act::Free, Size::None, AtOnce, "hipFree hipFreeAsync hipHostFree hipMemRelease"),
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

#[allow(unused_imports)] // TEMPORARY
pub use cookie_for as meaning; // TEMPORARY
