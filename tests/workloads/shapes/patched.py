"""shapes.decorated replaces this function, as instrumentation does."""

from shapes.selector_cases import ran


def replaced():
    ran()
