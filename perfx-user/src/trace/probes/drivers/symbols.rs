//! The functions of CUDA's and HIP's libraries that are probed.

use perfx_common::telemetry::driver::{Act, Size, cookie};

use self::Returns::{AtOnce, WhenDone};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Returns {
    AtOnce,
    WhenDone,
}

const LIBRARIES: [&str; 2] = ["libcuda.so", "libamdhip64.so"];
/// The same function, for a program in which each thread has a default stream of its own.
const TWINS: [&str; 3] = ["_ptsz", "_ptds", "_spt"];

/// CUDA's copies and allocations that lack a `_v2` and have a twin with one take 32-bit sizes, and are left out.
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

/// A wheel may carry its own copy, under a name such as `libamdhip64-1a2b3c.so.6`.
pub fn is_driver(file_name: &str) -> bool {
    LIBRARIES.iter().any(|library| {
        file_name.starts_with(library)
            || file_name.starts_with(&library.replace(".so", "-")) && file_name.contains(".so")
    })
}

/// The cookie for a symbol that is to be probed.
pub fn meaning(symbol: &str) -> Option<u64> {
    let in_cpp = symbol.starts_with("_Z24hipExtModuleLaunchKernel").then_some("hipExtModuleLaunchKernel");
    let name = in_cpp.or_else(|| TWINS.iter().find_map(|twin| symbol.strip_suffix(twin))).unwrap_or(symbol);
    let mut rows = FUNCTIONS.iter().filter(|_| name.starts_with("cu") || name.starts_with("hip"));
    let &(act, size, returns, _) = rows.find(|(.., names)| names.split(' ').any(|known| known == name))?;
    Some(cookie(act, size, returns == WhenDone))
}
