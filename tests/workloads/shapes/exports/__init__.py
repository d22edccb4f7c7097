"""A package that imports its exports lazily in `__getattr__`, and never caches them."""

import importlib

SOURCES = {"by_a_table": ".tabled", "Model": ".models", "never_used": ".unused"}


def __getattr__(name):
    if name == "by_a_branch":
        from .branched import by_a_branch

        return by_a_branch
    if name not in SOURCES:
        raise AttributeError(name)
    return getattr(importlib.import_module(SOURCES[name], __name__), name)
