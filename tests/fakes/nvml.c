/* A fake libnvidia-ml.so.1. Each of its GPUs shows different pitfalls of the real library.
 *
 * A test controls it through files in the folder $FAKE_NVML:
 *   init    The code that nvmlInit returns. With -1 it never returns.
 *   count   How many of the GPUs exist. By default all do.
 *   forbid  If it is set, no GPU gives a handle.
 *   pids    The target's pid on the host, and then its pid in its container.
 *   lose    If it is set, the last GPU has fallen off the bus.
 *   hang    If it is set, reading a temperature never returns.
 *
 * It appends letters to the file `log` there: L when it is loaded, S for each sample, P when the
 * first GPU's PCIe traffic is read, and H when it hangs. With -DOLD it lacks the newer functions.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, NOT_SUPPORTED = 3, NO_PERMISSION, NOT_FOUND = 6, INSUFFICIENT_SIZE, GPU_IS_LOST = 15 };
enum { PLAIN, FORBIDDEN, DIVIDED, CONFUSED, SHARED, FRAIL, GPUS, OTHERS_INSTANCE, OWN_INSTANCE };
enum { OTHER_PID = 4000000 };

typedef unsigned long long u64;
typedef long gpu;
struct memory { unsigned version; u64 total, reserved, free, used; };
struct pci { char legacy_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char id[32]; };
struct process { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; };
struct sample { unsigned pid; u64 time; unsigned sm, memory, encoder, decoder; };

static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

static FILE *open_file(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("FAKE_NVML"), name);
    return fopen(path, mode);
}

static int setting(const char *name, int place, int otherwise) {
    FILE *file = open_file(name, "re");
    int values[2] = {otherwise, otherwise};
    if (file) {
        if (fscanf(file, "%d %d", &values[0], &values[1]) < 1) values[0] = otherwise;
        fclose(file);
    }
    return values[place];
}

static void note(char event) {
    FILE *file = open_file("log", "ae");
    if (file) fputc(event, file), fclose(file);
}

static void hang(void) {
    pthread_mutex_lock(&driver_lock);
    note('H');
    for (;;) pause();
}

__attribute__((constructor)) static void load(void) { note('L'); }
__attribute__((destructor)) static void unload(void) {
    pthread_mutex_lock(&driver_lock);
    pthread_mutex_unlock(&driver_lock);
}

#define UNLESS_LOST(g) if (g == FRAIL && setting("lose", 0, 0)) return GPU_IS_LOST

int nvmlInit_v2(void) {
    if (setting("init", 0, OK) < 0) hang();
    return setting("init", 0, OK);
}
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *text, unsigned room) { return snprintf(text, room, "560.35"), OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = setting("count", 0, GPUS), OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, gpu *g) {
    return *g = index, index == FORBIDDEN || setting("forbid", 0, 0) ? NO_PERMISSION : OK;
}
int nvmlDeviceGetUUID(gpu g, char *text, unsigned room) {
    const char *names[] = {"GPU-plain", "", "GPU-divided", "GPU-confused", "GPU-shared", "GPU-frail",
                           "", "MIG-others", "MIG-own"};
    return snprintf(text, room, "%s", names[g]), OK;
}
int nvmlDeviceGetName(gpu g, char *text, unsigned room) {
    return snprintf(text, room, "Stand-in%s", g == FRAIL ? "\033[2J" : ""), OK;
}
int nvmlDeviceGetPciInfo_v3(gpu g, struct pci *pci) { return pci->bus = 0x1a + g, OK; }
int nvmlDeviceGetCudaComputeCapability(gpu g, int *major, int *minor) {
    return *major = 8, *minor = g == DIVIDED ? 0 : 6, OK;
}

int nvmlDeviceGetMigMode(gpu g, unsigned *current, unsigned *pending) {
    return *current = g == DIVIDED, *pending = 1, g == PLAIN ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetMaxMigDeviceCount(gpu g, unsigned *count) { return *count = 7, OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(gpu g, unsigned index, gpu *instance) {
    return *instance = index ? OWN_INSTANCE : OTHERS_INSTANCE, index == 0 || index == 2 ? OK : NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(gpu g, unsigned rates[2]) {
    UNLESS_LOST(g);
    if (g == PLAIN) note('S');
    rates[0] = g == CONFUSED ? 4000 : 73, rates[1] = 21;
    return g == DIVIDED || g > GPUS ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetPowerUsage(gpu g, unsigned *milliwatts) {
    UNLESS_LOST(g);
    return *milliwatts = 250500, OK;
}
int nvmlDeviceGetTotalEnergyConsumption(gpu g, u64 *millijoules) {
    static u64 reads[GPUS];
    UNLESS_LOST(g);
    return *millijoules = 9000000000 + 5000 * reads[g]++, g == CONFUSED ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetTemperature(gpu g, int sensor, unsigned *degrees) {
    if (setting("hang", 0, 0)) hang();
    return *degrees = 61, OK;
}
int nvmlDeviceGetClockInfo(gpu g, int clock, unsigned *megahertz) { return *megahertz = 1410, OK; }
int nvmlDeviceGetCurrentClocksThrottleReasons(gpu g, u64 *reasons) {
    return *reasons = g == CONFUSED ? 0x40 : g == SHARED ? 0x4 : 0x1 | 0x2 | 0x10 | 0x100, OK;
}
int nvmlDeviceGetPcieThroughput(gpu g, int is_received, unsigned *kilobytes) {
    if (g == PLAIN && is_received) note('P');
    return *kilobytes = is_received ? 3000 : 500, OK;
}

#ifndef OLD
int nvmlDeviceGetMemoryInfo_v2(gpu g, struct memory *memory) {
    memory->total = 8000000000, memory->used = 1000000000 + g;
    return g == DIVIDED ? NO_PERMISSION : OK;
}

static int list(const struct process *all, unsigned length, unsigned *count, struct process *into) {
    unsigned room = *count;
    *count = length;
    if (room < length) return INSUFFICIENT_SIZE;
    return length ? memcpy(into, all, length * sizeof *all), OK : OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(gpu g, unsigned *count, struct process *into) {
    unsigned outer = setting("pids", 0, 0), inner = setting("pids", 1, 0);
    struct process all[] = {{OTHER_PID, 999}, {outer, 300000000}};
    if (g == CONFUSED) all[1] = (struct process){inner, 0};
    if (g == FRAIL) all[1].memory = -1;
    if (g == OWN_INSTANCE) all[1] = (struct process){inner, 7000};
    return list(all, g == SHARED || g == OTHERS_INSTANCE ? 1 : 2, count, into);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(gpu g, unsigned *count, struct process *into) {
    return list(&(struct process){setting("pids", 0, 0), 5000}, g == SHARED, count, into);
}

int nvmlDeviceGetProcessUtilization(gpu g, struct sample *into, unsigned *count, u64 seen) {
    unsigned pid = setting("pids", 0, 0);
    struct sample all[] = {
        {pid, seen + 1, seen ? 40 : 99}, /* With no time given, this sample is a stale one. */
        {OTHER_PID, seen + 2, 33},
        {pid, seen + 3, 250},            /* This sample and the rest are invalid. */
        {pid, seen, 1},
        {pid, 1ULL << 62, 2},
    };
    if (g == SHARED) return NOT_FOUND;
    *count = sizeof all / sizeof *all;
    return into ? memcpy(into, all, sizeof all), OK : INSUFFICIENT_SIZE;
}
#endif
