"""shapes.disguises replaces this function, as instrumentation does."""

from shapes.table import ran


def replaced():
    ran()
