"""`benchmark` and `complexity` time the real work of any callable."""

import asyncio
import statistics
import sys
from pathlib import Path

import pytest
from perfx import benchmark, complexity, get_results, performance
from work import MS, burn


def test_a_closure_is_called_exactly_as_often_as_asked():
    calls = []
    result = benchmark(lambda first, second: calls.append(first + second), (1,), {"second": 2})
    assert calls == [3] * 35 and len(result.samples_ns) == 30
    calls.clear()
    result = benchmark(lambda: calls.append(None), warmup=0, iterations=1)
    assert len(calls) == len(result.samples_ns) == 1


def test_the_statistics_are_those_of_the_samples():
    lengths = iter([0.1] * 10 + [40] + [0.1] * 9)
    result = benchmark(lambda: burn(next(lengths)), warmup=1, iterations=19)
    samples = result.samples_ns
    percentiles = statistics.quantiles(samples, n=100, method="inclusive")
    assert [result.min_ns, result.max_ns] == [min(samples), max(samples)]
    assert [result.mean_ns, result.median_ns, result.stdev_ns] == pytest.approx(
        [statistics.mean(samples), statistics.median(samples), statistics.stdev(samples)]
    )
    assert [result.p90_ns, result.p95_ns, result.p99_ns] == pytest.approx(
        [percentiles[89], percentiles[94], percentiles[98]]
    )
    assert samples[9] >= 40 * MS and samples[9] in result.outliers_ns
    low, high = result.confidence_interval_95_ns
    assert low < result.mean_ns
    assert high - result.mean_ns == pytest.approx(2.101 * result.stdev_ns / 19**0.5, rel=0.001)


def test_each_call_gets_the_argument_as_it_was_given():
    seen = []

    def sort(items):
        seen.append(items[0])
        items.sort()

    benchmark(sort, args=([3, 1, 2],))
    assert seen == [3] * 35


def test_an_argument_that_cannot_be_copied_gets_a_warning():
    assert "uses up an argument" in benchmark(list, args=(iter(range(9)),)).warnings[0]


def generator():
    burn(1)
    yield


async def coroutine():
    await asyncio.sleep(0)
    burn(1)


@pytest.mark.parametrize("function", [generator, coroutine])
def test_lazy_work_is_run_even_inside_an_event_loop(function):
    async def in_a_notebook():
        return benchmark(function, iterations=3)

    assert benchmark(function, iterations=3).min_ns >= MS
    assert asyncio.run(in_a_notebook()).min_ns >= MS


def test_decorators_measure_only_the_warm_up():
    function = performance(name="decorated")(tuple)
    benchmark(function, warmup=2)
    function()
    assert len(get_results("decorated")) == 3


def test_an_exception_and_a_wrong_count_reach_the_caller():
    with pytest.raises(ZeroDivisionError):
        benchmark(lambda: 1 / 0)
    with pytest.raises(ValueError, match="iterations must be a whole number from 1"):
        benchmark(tuple, iterations=0)


def test_a_function_that_is_not_repeatable_is_never_called(command):
    @performance(repeatable=False)
    def charge(_=None):
        pytest.fail("it was called")

    with pytest.raises(ValueError, match="charge is marked as not repeatable"):
        benchmark(charge)
    with pytest.raises(ValueError, match="not repeatable"):
        complexity(workload=int, sizes=[1, 2, 3, 4])(charge)
    with pytest.raises(ValueError, match="repeatable=True"):
        complexity(workload=int, sizes=[1, 2, 3, 4], repeatable=False)

    Path("pay.py").write_text(
        "import perfx\ncharge = perfx.performance(repeatable=False)(lambda: 1 / 0)"
    )
    refused = command("benchmark", "pay:charge", "--python", sys.executable)
    assert refused.returncode == 2 and "not repeatable" in refused.stderr


def test_a_quadratic_function_is_recognized():
    @complexity(workload=lambda n: list(range(n)), sizes=[160, 20, 40, 80])
    def pairs(items, *, unused=1):
        return sum(1 for first in items for second in items if first < second)

    assert pairs([1, 2, 3]) == 3
    report = pairs.analyze()
    assert report.best_model == "O(n^2)" and 0 < report.confidence <= 1
    assert report.sizes == [20, 40, 80, 160]
    assert report.measured_times_ns == sorted(report.measured_times_ns)
    assert "Empirical Complexity Estimate" in report.note


def test_three_sizes_and_a_function_that_uses_up_its_input():
    def drain(items):
        assert items
        while items:
            items.pop()

    report = complexity(lambda n: [None] * n, [100, 1_000, 10_000])(drain).analyze()
    assert "O(n)" in report.candidates and not hasattr(drain, "analyze")
    with pytest.raises(ValueError, match="sizes must have 2 to 200"):
        complexity(list, [5, 5])
