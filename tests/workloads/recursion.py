"""Finds how deep a program can recurse, by letting forked children overflow their stacks."""

import ctypes
import mmap
import os
import resource
import sys
import threading

from process_quirks import on_a_stack_of

# A child writes its depth here, so that its parent can read it after the crash.
depth = ctypes.c_long.from_buffer(mmap.mmap(-1, 8))
# On 3.11 a Python call takes no C stack, so the recursion needs a limit of its own.
ENDLESS = 60_000


def in_python(levels=ENDLESS):
    depth.value += 1
    return in_python(levels - 1) if levels else 0


def through_c(levels=ENDLESS):
    depth.value += 1
    return sum(map(through_c, [levels - 1])) if levels else 0


def in_python_then_through_c(levels=5_000):
    return in_python_then_through_c(levels - 1) if levels else through_c()


def never_called():
    pass


def on_a_stack(thread_bytes, function, *arguments):
    """Calls a function on a thread with a stack of this size, or on the main thread if it is 0."""
    if not thread_bytes:
        return function(*arguments)
    return on_a_stack_of(thread_bytes, function, *arguments)


def deepest(function, thread_bytes):
    depth.value = 0
    child = os.fork()
    if not child:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        sys.setrecursionlimit(10**6)
        on_a_stack(thread_bytes, function)
        os._exit(0)
    os.waitpid(child, 0)
    return depth.value


def limit_main_stack(size):
    resource.setrlimit(resource.RLIMIT_STACK, (size, resource.getrlimit(resource.RLIMIT_STACK)[1]))


def beneath(levels, work):
    return beneath(levels - 1, work) if levels else work()


def leaf(fails=False):
    if fails:
        raise ValueError


def numbers():
    yield from range(3)


def mixed_calls():
    """Calls `leaf` three times, once with an error, and runs `numbers` once."""
    leaf()
    leaf()
    try:
        leaf(True)
    except ValueError:
        return list(numbers())


def on_every_thread_while_one_is_deep():
    """Runs `mixed_calls` on three threads while this one is deep in recursion, and again after."""
    barrier = threading.Barrier(3)

    def bystander():
        for _ in range(2):
            barrier.wait()
            mixed_calls()
            barrier.wait()

    def phase():
        barrier.wait()
        mixed_calls()
        barrier.wait()

    older, newer = (threading.Thread(target=bystander) for _ in range(2))
    older.start()
    beneath(5_000, lambda: (newer.start(), phase()))
    phase()
    older.join()
    newer.join()
