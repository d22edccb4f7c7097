"""Holds a class that its package exports lazily, through another lazy module."""

from shapes.selector_cases import ran


class Model:
    def generate(self):
        ran()
