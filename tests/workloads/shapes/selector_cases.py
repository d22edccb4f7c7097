"""Runs the cases of selectors that both a trace and the benchmark's worker must resolve.

A module of cases has `CASES`, which maps each selector to something that makes one call. The
function that the selector means calls `ran()`, which records its count and its line.
"""

import collections
import importlib
import runpy
import sys

calls = collections.Counter()
lines = {}
current = None


def ran():
    calls[current] += 1
    lines[current] = sys._getframe(1).f_code.co_firstlineno


def call_all(module):
    """Calls each case a different number of times, so tracing the wrong one gives a wrong count."""
    global current
    calls.clear()
    for times, (current, call) in enumerate(importlib.import_module(module).CASES.items(), 1):  # noqa: B007
        for _ in range(times):
            call()
    return {selector: [calls[selector], lines[selector]] for selector in calls}


def lines_by_the_worker(lookup, selectors):
    find = runpy.run_path(lookup)["find"]
    return {selector: find(selector)[2].__code__.co_firstlineno for selector in selectors}
