/* Native functions with known costs. The tests build them with -O2, so tail calls become jumps. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static volatile int sink;

__attribute__((noinline)) int nap(int microseconds) {
    usleep(microseconds);
    return sink++;
}

int jumps_within(int microseconds) { return nap(microseconds + 1); }

int jumps_away(int microseconds) { return usleep(microseconds + 1); }

int branches(int way) {
    switch (way % 6) {
    case 0: return sink;
    case 1: sink += 2; break;
    case 2: sink *= 3; return 7;
    case 3: sink ^= 5; break;
    case 4: sink -= 9; return 11;
    default: sink |= 1;
    }
    return sink + 1;
}

int calls_back(void (*callback)(void)) {
    usleep(1000);
    callback();
    return sink;
}

static int run(void (*callback)(void)) { return callback(), 0; }

/* The callback runs after a jump into the C library. */
int jumps_away_and_calls_back(void (*callback)(void)) {
    static pthread_once_t controls[64];
    return pthread_once(&controls[sink++ % 64], callback);
}

int (*volatile pointer)(void (*)(void)) = run;

int jumps_through_a_pointer(void (*callback)(void)) { return pointer(callback); }

int sometimes_jumps_through_a_pointer(int number) {
    if (number % 3)
        return sink;
    return pointer((void (*)(void))getpid);
}

/* Returns the monotonic clock's time, less the time for which this thread has waited for a CPU. */
static long unqueued_us(void) {
    long queued_ns = 0;
    struct timespec now;
    FILE *counts = fopen("/proc/thread-self/schedstat", "r");
    if (!counts || fscanf(counts, "%*d %ld", &queued_ns) != 1)
        abort();
    fclose(counts);
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + (now.tv_nsec - queued_ns) / 1000;
}

/* Stays on a CPU for this long. The thread's CPU clock would leave out a hypervisor's steal time. */
static void *spin(void *microseconds) {
    long end = unqueued_us() + (long)microseconds;
    /* The inner loop keeps most of the time in user code, and out of the reads of /proc. */
    while (unqueued_us() < end)
        for (volatile int turn = 0; turn < 50000; turn++);
    return NULL;
}

int delegates(int microseconds) {
    pthread_t worker;
    pthread_create(&worker, NULL, spin, (void *)(long)microseconds);
    return pthread_join(worker, NULL) + sink;
}
