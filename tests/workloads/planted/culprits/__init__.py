"""Faults whose culprit is a peer or a holder, each beside its healthy form.

A view calls one by its function's name, with the order's number. The tests find each line by its
comment, which has that name.
"""

import inspect

from planted import faults

# The number of books in a database. Each has an author of its own.
BOOKS = 100
SLOW_SECONDS = 0.12


def served(function):
    """Lets the views call a function by its name."""
    table = faults.AWAITED if inspect.iscoroutinefunction(function) else faults.BLOCKING
    table[function.__name__] = function
    return function
