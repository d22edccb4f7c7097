"""Services under load: many busy workers, bursts, and workers that come and go."""

import mmap
import os
import signal
import threading
import time


def handle():
    pass


def call_ns():
    """Returns the CPU time of one call, in the fastest of a few rounds."""

    def one_round():
        start = time.thread_time_ns()
        for _ in range(100):
            handle()
        return (time.thread_time_ns() - start) / 100

    return min(one_round() for _ in range(5))


def fork(work):
    child = os.fork()
    if not child:
        try:
            work()
        finally:
            os._exit(0)
    return child


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))


class Workers:
    """Processes that call `handle` between bits of other work, for as long as they live."""

    def __init__(self, number, cpus):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cpus])
        self.counts = memoryview(mmap.mmap(-1, 64 * number)).cast("Q")
        self.pids = [fork(lambda index=index: self.serve(8 * index)) for index in range(number)]

    def serve(self, slot):
        os.close(1)
        while True:
            sum(range(500))
            handle()
            self.counts[slot] += 1

    def calls_per_second(self, seconds):
        start, before = time.perf_counter(), sum(self.counts)
        time.sleep(seconds)
        return (sum(self.counts) - before) / (time.perf_counter() - start)


def quiet_then_burst(quiet_seconds, burst_seconds):
    """Calls `handle` rarely at first, and then nonstop. Returns the number of calls."""
    calls = round(quiet_seconds / 0.05)
    for _ in range(calls):
        handle()
        time.sleep(0.05)
    end = time.thread_time() + burst_seconds
    while time.thread_time() < end:
        handle()
        calls += 1
    return calls


def dispatch(index):
    if index == 0:
        handle()


def serve_for(seconds):
    """Calls `dispatch` nonstop, which rarely calls `handle`. Returns how often it did."""
    end = time.thread_time() + seconds
    rounds = 0
    while time.thread_time() < end:
        for index in range(100_000):
            dispatch(index)
        rounds += 1
    return rounds


def work_in_a_child(seconds):
    os.waitpid(fork(lambda: (handle(), compute(seconds))), 0)


def compute_in_a_thread(seconds):
    thread = threading.Thread(target=compute, args=[seconds])
    thread.start()
    thread.join()


def die_by(number):
    os.kill(os.getpid(), number)


def crash_a_worker():
    """Forks a worker that dies of SIGSEGV, and returns its pid."""
    worker = fork(lambda: die_by(signal.SIGSEGV))
    os.waitpid(worker, 0)
    return worker
