"""Functions and methods that call each other, for the tests of call trees and deep stacks."""

import time


class Pipeline:
    def run(self):
        time.sleep(0.004)
        self.load()
        self.load()
        self.save()

    def load(self):
        time.sleep(0.002)
        self._parse()

    def save(self):
        self._parse()

    def _parse(self):
        time.sleep(0.001)


def descend(depth):
    time.sleep(0.001)
    if depth:
        bounce(depth - 1)


def bounce(depth):
    descend(depth)


def timed(function, *arguments):
    start = time.perf_counter_ns()
    function(*arguments)
    return time.perf_counter_ns() - start


def deep(depth, at_the_bottom=int):
    return 1 + deep(depth - 1, at_the_bottom) if depth else at_the_bottom()


def nested_list_text(depth):
    """Recurses in C, through `repr`."""
    nested = []
    for _ in range(depth):
        nested = [nested]
    return repr(nested)


def describe_failure(function):
    """Returns all that a caller can see of a function that raises."""
    import inspect
    import traceback

    try:
        function()
    except ValueError:
        return [
            str(inspect.signature(function)),
            function.__code__.co_code.hex(),
            traceback.format_exc(),
        ]
