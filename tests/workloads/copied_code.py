"""Functions whose code objects get copied, as by types.coroutine or cloudpickle."""

import functools
import runpy
import sys
import time
import types


def make_coroutine():
    @types.coroutine
    def copied(fails):
        yield
        if fails:
            raise KeyError

    return copied


def run_coroutines(times):
    for index in range(times):
        try:
            list(make_coroutine()(index % 5 == 0))
        except KeyError:
            pass
        # This generator is closed early, which does not count as an error.
        next(make_coroutine()(True))


def make_either(is_first):
    if is_first:

        @types.coroutine
        def copied():
            yield 1

    else:

        @types.coroutine
        def copied():
            yield 2

    return copied


nameless = lambda index: None  # noqa: E731


def plain():
    pass


def wraps_plain():
    plain()


backend = plain if sys.argv[0] == "-c" else wraps_plain


class Base:
    def run(self):
        pass


class Heir(Base):
    def run(self):
        super().run()


Backend = Base if sys.argv[0] == "-c" else Heir


def run_under_another_name(times):
    other = runpy.run_path(__file__, run_name="elsewhere")
    for _ in range(times):
        other["plain"]()


def work(index):
    if index % 10 == 0:
        raise KeyError


def attempt(index):
    try:
        work(index)
    except KeyError:
        pass


def hide(function):
    return lambda index: function(index)


@hide
def hidden(index):
    return index + 1


@functools.partial
def held(index):
    pass


def spin(index, seconds=2):
    """Runs for longer than the time between two of perfx's scans of a process."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


@functools.partial
def held_spin(index, seconds=2):
    """Imports this module in the worker, which then has the original beside the copy."""
    __import__(spin.__module__)
    spin(index, seconds)


def sent_by_value(function):
    import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[function.__module__])
    return function


def make_closure():
    def enclosed(index):
        pass

    return enclosed


if __name__ == "__main__":
    import os

    import joblib

    print(os.getpid(), flush=True)
    for line in sys.stdin:
        function, times = eval(line)
        jobs = (joblib.delayed(function)(index) for index in range(times))
        print(len(joblib.Parallel(n_jobs=2)(jobs)), flush=True)
