/* Native functions with known costs. Built with -O2, so that the last calls are jumps. */
#include <pthread.h>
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

static void *spin(void *microseconds) {
    struct timespec used;
    do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    while (used.tv_sec * 1000000 + used.tv_nsec / 1000 < (long)microseconds);
    return NULL;
}

int delegates(int microseconds) {
    pthread_t worker;
    pthread_create(&worker, NULL, spin, (void *)(long)microseconds);
    return pthread_join(worker, NULL) + sink;
}
