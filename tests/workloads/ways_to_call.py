"""Ways to call a function. For each scenario, run_NAME(times) makes the calls."""

import _thread
import functools
import queue
import signal
import threading
import time

from ground_truth import durations, enter, leave


def plain(value=None):
    leave(enter())
    return 0


def run_plain(times):
    # One loop makes enough calls for the JIT to compile it.
    for _ in range(times if times < 100 else 10_000):
        plain()


def run_from_c(times):
    list(map(plain, range(times)))
    sorted(range(times), key=plain)
    functools.partial(plain, 1)()


def run_from_generators(times):
    def chain(depth):
        if depth:
            yield from chain(depth - 1)
        else:
            for _ in range(times):
                yield plain.__code__ and plain()

    for depth in (0, 20):
        list(chain(depth))


def run_from_a_signal_handler(times):
    signal.signal(signal.SIGUSR1, keywords)
    for _ in range(times):
        signal.raise_signal(signal.SIGUSR1)


def keywords(first, second=2, *rest, third=3, **more):
    leave(enter())


def run_keywords(times):
    for _ in range(times):
        keywords(1, third=4, other=5)
        keywords(*(1, 2, 3), **{"third": 4})


def run_failed_binding(times):
    for _ in range(times):
        for arguments in ({}, {"first": 1}):
            try:
                keywords(**arguments)
            except TypeError:
                pass
        try:
            keywords()
        except TypeError:
            keywords(1)


class Thing:
    def __init__(self):
        leave(enter())

    @property
    def size(self):
        leave(enter())

    def __getitem__(self, index):
        leave(enter())

    def method(self):
        leave(enter())


def run_init(times):
    for _ in range(times):
        Thing()


def run_property(times):
    thing = object.__new__(Thing)
    for _ in range(times):
        _ = thing.size


def run_subscript(times):
    thing = object.__new__(Thing)
    for index in range(times):
        thing[index]


def run_method(times):
    thing = object.__new__(Thing)
    bound = thing.method
    for _ in range(times):
        thing.method()
        bound()


def outer(value):
    def inner():
        leave(enter())
        return value

    return inner


def run_closures(times):
    kept = []
    for index in range(times):
        outer(index)()
        kept.append(outer(index))
        kept[0]()
        outer(index)


def recursive(depth):
    start = enter()
    if depth:
        recursive(depth - 1)
    leave(start)


def run_recursion(times):
    for _ in range(1 + times // 100):
        recursive(900)


def in_threads(count, work):
    threads = [threading.Thread(target=work) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def run_new_threads(times):
    in_threads(8, lambda: [plain() for _ in range(times)])


def thread_body():
    leave(enter())


def run_as_a_threads_body(times):
    for _ in range(times):
        running, calls = _thread._count(), len(durations)
        _thread.start_new_thread(thread_body, ())
        # A thread that `_thread` has started cannot be joined.
        while len(durations) == calls or _thread._count() > running:
            time.sleep(0.0001)


jobs = queue.Queue()


def old_thread():
    while True:
        jobs.get()
        plain()
        jobs.task_done()


def run_old_threads(times):
    for _ in range(times * 4):
        jobs.put(None)
    jobs.join()


for _ in range(4):
    threading.Thread(target=old_thread, daemon=True).start()
