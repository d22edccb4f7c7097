"""Functions that use known amounts of memory, I/O and garbage collection."""

import gc
import hashlib
import mmap
import os
import resource
import socket
import tempfile
import threading
import time

import planted_causes

kept = []


def touches(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    for offset in range(0, len(memory), mmap.PAGESIZE):
        memory[offset] = 1
    kept.append(memory)


def frees():
    kept.clear()


def faults_of(work, *arguments):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    work(*arguments)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def moves(file, near, far):
    os.write(file, bytes(8192))
    os.fsync(file)
    os.pread(file, 3000, 0)
    near.sendall(bytes(700))
    far.recv(200, socket.MSG_PEEK)
    far.recv(500)


def move_bytes():
    near, far = socket.socketpair()
    with tempfile.TemporaryFile(dir="/var/tmp") as file, near, far:
        moves(file.fileno(), near, far)


def collects(rounds):
    for _ in range(rounds):
        kept.append([[] for _ in range(5_000)])
        time.sleep(0.001)
    gc.collect()


def bystander(is_done):
    while not is_done:
        time.sleep(0.0005)


def collect_beside_a_bystander():
    """Returns how many collections of each generation ran during `collects`."""
    counts, is_done = [0, 0, 0], []

    def note(phase, info):
        counts[info["generation"]] += phase == "stop"

    # Both threads share one CPU. On another, the bystander could take the GIL without being woken,
    # and be charged for a collection. docs/reference/causes.md states that limit.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    gc.collect()
    thread = threading.Thread(target=bystander, args=[is_done])
    thread.start()
    gc.callbacks.append(note)
    collects(20)
    gc.callbacks.remove(note)
    is_done.append(True)
    thread.join()
    return counts


def works_and_naps():
    for _ in range(3):
        planted_causes.spin(0.004)
        time.sleep(0.004)


def beside_a_busy_thread():
    """Returns the other thread's CPU time during the calls, and this thread's."""
    with planted_causes.threads(lambda: hashlib.pbkdf2_hmac("sha256", b"", b"", 50_000)):
        its_clock = time.pthread_getcpuclockid(threading.enumerate()[-1].ident)
        planted_causes.spin(0.02)
        before = time.clock_gettime_ns(its_clock), time.thread_time_ns()
        for _ in range(10):
            works_and_naps()
        return time.clock_gettime_ns(its_clock) - before[0], time.thread_time_ns() - before[1]
