"""Workloads that each have one known cause of slowness, called the planted cause.

Each workload measures what share of its time the cause takes, by other means than perfx uses. A
comment marks the line that perfx should blame.
"""

import gc
import hashlib
import mmap
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager

import schedstat

now = time.perf_counter
planted_s = 0.0


def line_of(name, file=__file__):
    with open(file) as source:
        return next(number for number, line in enumerate(source, 1) if line.endswith(f"# {name}\n"))


def plant(seconds):
    global planted_s
    planted_s += seconds


def queued_s():
    return schedstat.runqueue_ns() / 1e9


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(index * index for index in range(300))  # spin


@contextmanager
def waiting():
    """Adds the time for which the thread is blocked inside the `with` to `planted_s`."""
    before = now() - time.thread_time() - queued_s()
    yield
    plant(now() - time.thread_time() - queued_s() - before)


@contextmanager
def threads(work, count=1):
    is_running = [True]

    def repeat():
        while is_running:
            work()

    started = [threading.Thread(target=repeat) for _ in range(count)]
    for thread in started:
        thread.start()
    yield
    is_running.clear()
    for thread in started:
        thread.join()


class Compute:
    @contextmanager
    def around(self):
        yield

    def trigger(self):
        start = time.thread_time()
        sum(index * index for index in range(600_000))  # compute
        plant(time.thread_time() - start)


class Sleep(Compute):
    def trigger(self):
        with waiting():
            time.sleep(0.03)  # sleep


class Half(Compute):
    def trigger(self):
        spin(0.015)
        with waiting():
            time.sleep(0.015)


class Gil:
    """Waits for the GIL. The competing threads run only during `trigger`."""

    @contextmanager
    def around(self):
        self.go = threading.Event()
        with threads(lambda: self.go.wait(0.05) and sum(range(2000)), 3):
            yield

    def trigger(self):
        self.go.set()
        with waiting():
            for _ in range(4):
                time.sleep(0.0001)  # gil
        self.go.clear()


class Lock:
    @contextmanager
    def around(self):
        self.lock, self.asked, self.held = (
            threading.Lock(),
            threading.Semaphore(0),
            threading.Semaphore(0),
        )
        with threads(self.hold):
            yield

    def hold(self):
        if self.asked.acquire(timeout=0.05):
            with self.lock:
                self.held.release()
                time.sleep(0.03)

    def trigger(self):
        self.asked.release()
        self.held.acquire()
        with waiting():
            self.lock.acquire()  # lock
        self.lock.release()


class Socket:
    @contextmanager
    def around(self):
        with socket.create_server(("127.0.0.1", 0)) as server:
            self.client = socket.create_connection(server.getsockname(), timeout=60)
            self.peer = server.accept()[0]
        with self.peer, threads(self.answer), self.client:
            yield

    def answer(self):
        if self.peer.recv(100):
            time.sleep(0.03)
            self.peer.sendall(bytes(1000))

    def trigger(self):
        self.client.sendall(bytes(10))
        with waiting():
            self.client.makefile("rb").read(1000)  # socket


class Fsync:
    @contextmanager
    def around(self):
        # /tmp may be in memory, where fsync would not wait for a disk.
        with tempfile.TemporaryFile(dir="/var/tmp", buffering=0) as self.file:
            yield

    def trigger(self):
        end = now() + 0.03
        with waiting():
            while now() < end:
                self.file.write(b"x" * 512)
                os.fsync(self.file.fileno())  # fsync


class Starvation:
    """Waits for a CPU. The competing processes share its one CPU, and run only during `trigger`."""

    COMPETITOR = """
import os, time
print(flush=True)
while os.read(0, 1):
    end = time.time() + 0.03
    while time.time() < end:
        pass
"""

    @contextmanager
    def around(self):
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {max(allowed)})
        command = [sys.executable, "-c", self.COMPETITOR]
        self.competitors = [
            subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0) for _ in range(4)
        ]
        for competitor in self.competitors:
            competitor.stdout.readline()
        yield
        for competitor in self.competitors:
            competitor.communicate()
        os.sched_setaffinity(0, allowed)

    def trigger(self):
        before, end = queued_s(), now() + 0.032
        for competitor in self.competitors:
            competitor.stdin.write(b"x")
        while now() < end and sum(range(2000)):  # starvation
            pass
        plant(queued_s() - before)


class Faults(Compute):
    """Causes page faults. A second, fault-free pass measures the other costs, to subtract them."""

    PAGES = 12_000

    def trigger(self):
        start, dots = time.thread_time(), b"." * self.PAGES
        with mmap.mmap(-1, self.PAGES * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            memory[:: mmap.PAGESIZE] = dots  # faults
            again = time.thread_time()
            memory[:: mmap.PAGESIZE] = dots
            again = time.thread_time() - again
        plant(time.thread_time() - start - 2 * again)


class Garbage:
    @contextmanager
    def around(self):
        self.kept, self.collections = [[index] for index in range(300_000)], [0, 0, 0]
        gc.collect()
        gc.callbacks.append(self.note)
        yield
        gc.callbacks.remove(self.note)

    def note(self, phase, info):
        if phase == "start":
            self.start = time.thread_time()
        else:
            plant(time.thread_time() - self.start)
            self.collections[info["generation"]] += 1

    def trigger(self):
        for _ in range(2):
            for _ in range(3_000):
                cycle = []
                cycle.append(cycle)
            gc.collect()  # garbage


class Workers:
    @contextmanager
    def around(self):
        self.tasks = queue.Queue()
        with threads(self.work):
            yield
            self.tasks.put(0)

    def work(self):
        try:
            end = self.tasks.get(timeout=0.05) + time.thread_time()
            while time.thread_time() < end:
                hashlib.pbkdf2_hmac("sha256", b"", b"", 5_000)
            self.tasks.task_done()
        except queue.Empty:
            pass

    def trigger(self):
        self.tasks.put(0.03)
        with waiting():
            self.tasks.join()  # workers


def handle(cause, is_triggered):
    spin(0.001)
    if is_triggered:
        cause.trigger()


def run(name, calls, every=1):
    """Triggers a cause in one of `every` calls, and returns its share of the calls' time."""
    global planted_s
    cause, wall_s = globals()[name.title()](), 0.0
    queued_s()
    with cause.around():
        planted_s = 0.0
        for index in range(1, calls + 1):
            start = now()
            handle(cause, index % every == 0)
            wall_s += now() - start
        return planted_s / wall_s
