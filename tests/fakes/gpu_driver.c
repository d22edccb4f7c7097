/* A fake GPU driver with CUDA's symbols, or with HIP's if HIP is defined.
 * Its device is a clock: a launch queues work, and a wait lasts until that is done. */
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

long kernel_ns, bytes_per_us = 4000, sleeps;
static long done_at;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static int launch_body(size_t unused) {
    long start = now();
    done_at = (done_at > start ? done_at : start) + kernel_ns;
    return 0;
}

static int wait_body(size_t bytes) {
    long start = now(), end = (done_at > start ? done_at : start) + 1000 * bytes / bytes_per_us;
    struct timespec until = {end / 1000000000, end % 1000000000};
    if (sleeps)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    while (now() < end) {
    }
    return 0;
}

static int queue_body(size_t bytes) {
    long start = now();
    done_at = (done_at > start ? done_at : start) + 1000 * bytes / bytes_per_us;
    return 0;
}

static int allocate_body(size_t bytes) { return bytes >> 40 ? 2 : 0; }

/* The real functions end by jumping through a table, too. */
static int (*volatile launch)(size_t) = launch_body, (*volatile wait_for)(size_t) = wait_body;
static int (*volatile allocate)(size_t) = allocate_body, (*volatile queue)(size_t) = queue_body;

#define DEFINE(name, body) \
    int name(size_t first, size_t second, size_t third, size_t fourth, size_t fifth) { return body; }
#define LAUNCH(name) DEFINE(name, launch(0))
#define WAIT(name) DEFINE(name, wait_for(0))
#define COPY(name) DEFINE(name, wait_for(third))
#define QUICK(name) DEFINE(name, allocate(0))
#define ALLOCATE(name) DEFINE(name, allocate(second))
/* These functions call another one of the driver's, and perfx must not count them twice. */
#define CALLS(name, other) DEFINE(name, other(first, second, third, fourth, fifth) * 2)
#define JUMPS(name, other) DEFINE(name, other(first, second, third, fourth, fifth))
#define ALIAS(name, other) int name(size_t, size_t, size_t, size_t, size_t) __attribute__((alias(#other)));

#ifdef HIP
LAUNCH(hipModuleLaunchKernel)
CALLS(hipLaunchKernel, hipModuleLaunchKernel)
JUMPS(hipLaunchKernel_spt, hipLaunchKernel)
LAUNCH(_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j)
LAUNCH(hipGraphLaunch)
WAIT(hipDeviceSynchronize)
WAIT(hipStreamSynchronize_spt)
COPY(hipMemcpy)
QUICK(hipMemcpyAsync)
COPY(hipMemcpyHtoD)
QUICK(hipMemcpyPeer)
ALLOCATE(hipMalloc)
ALLOCATE(hipHostMalloc)
QUICK(hipFree)
#define LAUNCH_KERNEL hipLaunchKernel
#define SYNCHRONIZE hipDeviceSynchronize
#else
LAUNCH(cuLaunchKernel)
JUMPS(cuLaunchKernel_ptsz, cuLaunchKernel)
CALLS(cuLaunchKernelEx, cuLaunchKernel)
LAUNCH(cuLaunchCooperativeKernel)
ALIAS(cuLaunchCooperativeKernel_ptsz, cuLaunchCooperativeKernel)
LAUNCH(cuGraphLaunch)
WAIT(cuCtxSynchronize)
WAIT(cuCtxSynchronize_v2)
WAIT(cuEventSynchronize)
WAIT(cuStreamSynchronize_ptsz)
COPY(cuMemcpyHtoD_v2)
COPY(cuMemcpyHtoD_v2_ptds)
DEFINE(cuMemcpyHtoDAsync_v2, queue(third))
/* A copy to pageable memory blocks, although the name says that it is asynchronous. */
COPY(cuMemcpyDtoHAsync_v2)
QUICK(cuMemcpyDtoD_v2)
QUICK(cuMemcpyPeerAsync)
COPY(cuMemcpy)
QUICK(cuMemcpy2D_v2)
QUICK(cuMemcpyBatchAsync)
ALLOCATE(cuMemAlloc)
ALLOCATE(cuMemAlloc_v2)
ALLOCATE(cuMemAllocAsync_ptsz)
ALLOCATE(cuMemHostAlloc)
QUICK(cuMemFree_v2)
#define LAUNCH_KERNEL cuLaunchKernel
#define SYNCHRONIZE cuCtxSynchronize
#endif

static void *work(void *launches) {
    for (size_t count = 0; count < (size_t)launches; count++)
        LAUNCH_KERNEL(0, 0, 0, 0, 0);
    SYNCHRONIZE(0, 0, 0, 0, 0);
    return NULL;
}

/* Launches kernels from a thread of its own, as PyTorch's backward() does. */
int in_another_thread(size_t launches) {
    pthread_t thread;
    return pthread_create(&thread, NULL, work, (void *)launches) || pthread_join(thread, NULL);
}
