"""Holds a function that its package exports lazily, from a branch of `__getattr__`."""

from shapes.selector_cases import ran


def by_a_branch():
    ran()


def by_a_table():
    """The package exports another function of this name."""


def never_used():
    """The package exports another function of this name, which is not loaded."""
