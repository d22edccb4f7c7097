"""Workloads that measure the CPU time of their own functions, to compare with a sampler's."""

import os
import sys
import threading
import time
from collections import Counter

used_s = Counter()


def timed(function, *arguments):
    start = time.thread_time()
    function(*arguments)
    used_s[function.__name__] += time.thread_time() - start


def count(steps):
    for _ in range(steps):
        pass


def first(steps):
    count(steps)


def second(steps):
    count(steps)


def naps(seconds):
    time.sleep(seconds)


def tiny(number):
    return number + 1


def short_calls():
    for number in range(20_000):
        tiny(number)


def numbers():
    for number in range(20_000):
        yield number + 1


def generates():
    for _ in numbers():
        pass


def descend(depth):
    return depth and descend(depth - 1) + 1


def recurses():
    for _ in range(500):
        descend(40)


def repeat(seconds, step):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        step()


def run(seconds, *steps):
    """Repeats each step on a thread of its own, and returns the CPU time of each timed function."""
    used_s.clear()
    threads = [threading.Thread(target=repeat, args=(seconds, step)) for step in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return used_s


def burst():
    timed(first, 300_000)
    timed(second, 100_000)
    timed(naps, 0.005)


def changing_stacks():
    timed(short_calls)
    timed(generates)
    timed(recurses)


def busy():
    timed(first, 100_000)


def waits_for_the_gil():
    timed(naps, 0.0001)


def short_threads():
    thread = threading.Thread(target=timed, args=(first, 100_000))
    thread.start()
    thread.join()
    timed(second, 100_000)


def in_a_child(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        count(50_000)


def after_an_exec(seconds):
    in_a_child(seconds)


def fork_and_exec(seconds):
    """Uses this much CPU time in a forked child, and as much again after its exec."""
    if not os.fork():
        in_a_child(seconds)
        os.chdir(os.path.dirname(__file__))
        program = f"import known_shares; known_shares.after_an_exec({seconds})"
        os.execv(sys.executable, [sys.executable, "-Bc", program])
    os.wait()
