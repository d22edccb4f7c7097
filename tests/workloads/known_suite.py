"""A suite for pytest-benchmark, with a benchmark for each job of known_library.py."""

import known_library
import pytest


@pytest.mark.parametrize("job", range(len(known_library.JOBS)))
def test_job(benchmark, job):
    benchmark(known_library.run, job)
