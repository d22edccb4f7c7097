"""Calls the fake GPU driver, with known counts and sizes."""

import ctypes
import time

driver = None
planted_ns = 0


def load(path):
    global driver
    driver = ctypes.CDLL(path)


def call(name, *arguments):
    return getattr(driver, name)(*map(ctypes.c_size_t, arguments))


def configure(**settings):
    for name, value in settings.items():
        ctypes.c_long.in_dll(driver, name).value = value


def every_cuda_call():
    for name in "Kernel Kernel_ptsz KernelEx CooperativeKernel CooperativeKernel_ptsz".split():
        call("cuLaunch" + name)
    call("cuGraphLaunch")
    for name in "CtxSynchronize CtxSynchronize_v2 EventSynchronize StreamSynchronize_ptsz".split():
        call("cu" + name)
    call("cuMemcpyHtoD_v2", 1, 2, 1_000)
    call("cuMemcpyHtoD_v2_ptds", 1, 2, 200)
    call("cuMemcpyDtoHAsync_v2", 1, 2, 30)
    call("cuMemcpyDtoD_v2", 1, 2, 2**33)
    call("cuMemcpyPeerAsync", 1, 2, 3, 4, 8)
    call("cuMemcpy", 1, 2, 7)
    plane = (ctypes.c_size_t * 16)()
    plane[2], plane[9], plane[14], plane[15] = 2, 1, 100, 5
    call("cuMemcpy2D_v2", ctypes.addressof(plane))
    sizes = (ctypes.c_size_t * 3)(10, 20, 30)
    call("cuMemcpyBatchAsync", 1, 2, ctypes.addressof(sizes), 3)
    call("cuMemAlloc_v2", 1, 2**32)
    call("cuMemAllocAsync_ptsz", 1, 4)
    assert call("cuMemAlloc_v2", 1, 2**50) != 0
    call("cuMemAlloc", 1, 999)
    call("cuMemHostAlloc", 1, 64)
    call("cuMemFree_v2", 1)


def every_hip_call():
    mangled = "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j"  # noqa: E501
    for name in "hipLaunchKernel", "hipLaunchKernel_spt", "hipModuleLaunchKernel", mangled:
        call(name)
    call("hipGraphLaunch")
    call("hipDeviceSynchronize")
    call("hipStreamSynchronize_spt")
    call("hipMemcpy", 1, 2, 1_000, 1)
    call("hipMemcpyHtoD", 1, 2, 200)
    call("hipMemcpyAsync", 1, 2, 30, 2)
    call("hipMemcpyAsync", 1, 2, 400, 3)
    call("hipMemcpyPeer", 1, 2, 3, 4, 8)
    call("hipMemcpy", 1, 2, 7, 4)
    call("hipMalloc", 1, 2**32)
    call("hipHostMalloc", 1, 64)
    call("hipFree", 1)


def too_large_a_batch():
    sizes = (ctypes.c_size_t * 300)()
    call("cuMemcpyBatchAsync", 1, 2, ctypes.addressof(sizes), 300)


def launch(count, each_ns):
    configure(kernel_ns=each_ns)
    for _ in range(count):
        driver.cuLaunchKernel()


def planted(name, *arguments):
    global planted_ns
    start = time.perf_counter_ns()
    call(name, *arguments)
    planted_ns += time.perf_counter_ns() - start


def kernels():
    launch(20, 1_000_000)
    planted("cuCtxSynchronize")


def reads_the_loss():
    launch(20, 1_000_000)
    planted("cuMemcpyDtoHAsync_v2", 1, 2, 4)


def copies():
    planted("cuMemcpyHtoD_v2", 1, 2, 80_000_000)


def copies_from_pinned_memory():
    call("cuMemcpyHtoDAsync_v2", 1, 2, 80_000_000)
    planted("cuCtxSynchronize")


def prefetches():
    call("cuMemcpyHtoDAsync_v2", 1, 2, 8_000_000)
    kernels()


def lock_step():
    for _ in range(20):
        launch(1, 1_000_000)
        planted("cuCtxSynchronize")


def backward():
    configure(kernel_ns=1_000_000)
    planted("in_another_thread", 20)


def computes():
    launch(20, 1_000)
    end = time.thread_time() + 0.02
    while time.thread_time() < end:
        sum(range(1_000))
    planted("cuCtxSynchronize")


def step(name):
    globals()[name]()


def run(name, calls):
    """Runs a scenario, and returns the share of its time that it spent waiting in the driver."""
    global planted_ns
    planted_ns, start = 0, time.perf_counter_ns()
    for _ in range(calls):
        step(name)
    return planted_ns / (time.perf_counter_ns() - start)


def launch_ns(count):
    start = time.perf_counter_ns()
    launch(count, 0)
    return (time.perf_counter_ns() - start) / count


def loads_and_launches(path):
    load(path)
    launch(1, 0)
