"""The general workload: functions with known costs, and ways to keep them running."""

import itertools
import os
import socket
import sys
import threading
import time

SLOW_SECONDS = 0.02


def first():
    pass


def second():
    pass


def third():
    pass


def fourth():
    pass


def fifth():
    pass


def repeat(function, times, *arguments):
    for _ in range(times):
        function(*arguments)


def nap(seconds):
    time.sleep(seconds)


def fails():
    raise ValueError


def fail(times):
    for _ in range(times):
        try:
            fails()
        except ValueError:
            pass


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))


def compute_then_sleep():
    compute(0.005)
    time.sleep(0.010)


def starved(seconds):
    """Computes on a CPU that a child competes for. Returns the kernel's figure for the wait."""
    # The import is here because some tests copy this file without the other workloads.
    import schedstat

    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    competitor = os.fork()
    if not competitor:
        compute(10 * seconds)
        os._exit(0)
    before = schedstat.runqueue_ns()
    compute(seconds)
    waited = schedstat.runqueue_ns() - before
    os.kill(competitor, 9)
    os.waitpid(competitor, 0)
    return waited


def hangs(entered):
    entered.set()
    threading.Event().wait()


def hang():
    """Starts a call that never ends, and returns its thread."""
    entered = threading.Event()
    thread = threading.Thread(target=hangs, args=(entered,), daemon=True)
    thread.start()
    entered.wait()
    return thread.native_id


def waits_then_raises(entered, release):
    entered.set()
    release.wait()
    raise ValueError


def begin_a_call():
    """Starts a call, and returns a function that makes it raise."""
    entered, release = threading.Event(), threading.Event()

    def caller():
        try:
            waits_then_raises(entered, release)
        except ValueError:
            pass

    thread = threading.Thread(target=caller)
    thread.start()
    entered.wait()
    return lambda: (release.set(), thread.join())


def hot(is_slow):
    if is_slow:
        time.sleep(SLOW_SECONDS)


def run_hot(seconds, slow_every=sys.maxsize):
    """Calls `hot` nonstop. Returns the number of calls, and the longest by the caller's clock."""
    longest = 0
    end = time.perf_counter() + seconds
    for index in itertools.count(1):
        start = time.perf_counter()
        if start > end:
            return {"calls": index - 1, "longest_ns": longest * 1e9}
        hot(index % slow_every == 0)
        longest = max(longest, time.perf_counter() - start)


def copies(sender, receiver, payload):
    for _ in range(8):
        sender.sendall(payload[1:])
        receiver.recv(len(payload) - 1, socket.MSG_WAITALL)


def run_copies(seconds):
    """Calls `copies` nonstop, and returns the number of calls."""
    (sender, receiver), payload = socket.socketpair(), bytes(65_537)
    end = time.perf_counter() + seconds
    with sender, receiver:
        for count in itertools.count():
            if time.perf_counter() > end:
                return count
            copies(sender, receiver, payload)


armed = threading.Event()
counted = []


def marked(is_counted):
    """Raises if `is_counted`, so that perfx's error count leaves out calls during the attach."""
    if is_counted:
        counted.append(None)
        raise ValueError


def call_marked():
    try:
        marked(armed.is_set())
    except ValueError:
        pass


def churn(idle_threads):
    """Keeps starting threads and specialising call sites, until the returned function is called.

    Some threads stay idle until then. The returned function gives the number of counted calls.
    """
    stop, threads = threading.Event(), []

    def start(work):
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        return thread

    def call_later():
        armed.wait()
        call_marked()

    def start_threads():
        for generation in itertools.count():
            if stop.is_set():
                return
            start(lambda: exec("for _ in range(3): call_marked()", globals())).join()
            if generation % 10 == 0 and len(threads) < 3 * idle_threads:
                threads.append(start(call_later))

    threads.extend(start(call_later) for _ in range(idle_threads))
    starters = [start(start_threads) for _ in range(2)]

    def settle():
        armed.set()
        while len(counted) < 3 * idle_threads:
            time.sleep(0.001)
        stop.set()
        for thread in starters:
            thread.join()
        for thread in threads:
            thread.join()
        return len(counted)

    return settle


def fork_worker(seconds):
    """Starts a copy of this process that keeps napping, and returns its pid."""
    worker = os.fork()
    if not worker:
        os.close(1)
        repeat(nap, 100_000, seconds)
        os._exit(0)
    return worker


def call_in_a_child(times):
    child = os.fork()
    if not child:
        repeat(first, times)
        os._exit(0)
    return os.waitpid(child, 0)[1]


def execute_again():
    os.execv(sys.executable, [sys.executable, *sys.argv])
