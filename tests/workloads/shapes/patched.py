"""Holds a function that shapes.decorated replaces, as instrumentation would."""

from shapes.selector_cases import ran


def replaced():
    ran()
