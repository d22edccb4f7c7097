"""Holds a function that its package exports lazily, through a table of names."""

from shapes.selector_cases import ran


def by_a_table():
    ran()
