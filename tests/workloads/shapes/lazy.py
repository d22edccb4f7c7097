"""A module that is never loaded, for the tests of selectors that name such a module."""


def later():
    pass
