"""Ways for a call to raise or handle an exception. run_NAME(times) makes each scenario's calls."""

import contextlib
import sys

from ground_truth import enter, fail, leave

kept = []


def sometimes(index):
    start = enter()
    if index % 3 == 0:
        raise fail(start)
    leave(start)


def run_caught_by_the_caller(times):
    for index in range(times):
        with contextlib.suppress(ValueError):
            sometimes(index)


def run_through_c(times):
    for _ in range(times):
        with contextlib.suppress(ValueError):
            list(map(sometimes, (1, 2, 3)))


def with_finally(index):
    start = enter()
    try:
        if index % 2:
            raise ValueError
    finally:
        (fail if index % 2 else leave)(start)


def run_kept_tracebacks(times):
    for index in range(times):
        try:
            with_finally(index)
        except ValueError as error:
            kept.append(error)
        if index % 7 == 0:
            kept.clear()


def handles():
    start = enter()
    try:
        int("x")
    except ValueError:
        pass
    leave(start)


def run_handled_inside(times):
    for _ in range(times):
        handles()


def reraises():
    fail(enter())
    raise


def run_bare_raise(times):
    for _ in range(times):
        with contextlib.suppress(KeyError):
            try:
                raise KeyError
            except KeyError:
                reraises()


class Empty:
    def __iter__(self):
        return self

    def __next__(self):
        raise fail(enter(), StopIteration)

    def __getattr__(self, name):
        raise fail(enter(), AttributeError)


def run_stop_iteration(times):
    for _ in range(times):
        for _ in Empty():
            pass


def run_hasattr(times):
    for _ in range(times):
        hasattr(Empty(), "anything")


def descends(depth):
    start = enter()
    try:
        if not depth:
            raise ValueError
        descends(depth - 1)
    finally:
        fail(start)


def run_through_recursion(times):
    for _ in range(1 + times // 20):
        try:
            descends(20)
        except ValueError as error:
            kept.append(error)


def bottomless(starts):
    # Nothing here but the call itself can hit the recursion limit.
    starts += (None,)
    bottomless(starts)


def run_recursion_limit(times):
    limit = sys.getrecursionlimit()
    for _ in range(times):
        starts = []
        sys.setrecursionlimit(60)
        with contextlib.suppress(RecursionError):
            bottomless(starts)
        sys.setrecursionlimit(limit)
        for _ in starts:
            fail(enter())
