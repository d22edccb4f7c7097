"""The function of the extension module, written with NumPy."""

import numpy


def sum_of_roots(count):
    return numpy.sqrt(numpy.arange(count)).sum()
