import pytest
from events import record


def pytest_benchmark_update_json(config, benchmarks, output_json):
    record("json")


@pytest.fixture(scope="session")
def catalogue(request):
    assert not request.config.getoption("--benchmark-skip")
    record("catalogue opens")
    yield ["pen", "ink"]
    record("catalogue closes")


@pytest.fixture
def timed(benchmark):
    return lambda function: benchmark(function)
