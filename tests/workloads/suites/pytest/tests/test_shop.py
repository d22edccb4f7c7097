"""Each way to use the fixture. A function raises if it is called in the wrong state."""

import time
import warnings

import pytest
from events import record


def nap(seconds, *, answer):
    time.sleep(seconds)
    return answer


def test_ordinary():
    record("ordinary test")


@pytest.mark.benchmark(group="naps")
@pytest.mark.parametrize("seconds", [0.002, 0.02])
def test_nap(benchmark, catalogue, seconds):
    warnings.warn("old", DeprecationWarning, stacklevel=1)
    benchmark.extra_info["items"] = len(catalogue)
    assert benchmark(nap, seconds, answer=42) == 42
    assert (benchmark.group, benchmark.name) == ("naps", f"test_nap[{seconds}]")
    assert benchmark.stats.stats.mean == benchmark.stats["max"] >= seconds


@pytest.mark.parametrize("source", [__file__, object(), object()], ids=str)
def test_names(codspeed_benchmark, source):
    @codspeed_benchmark
    def result():
        return 1

    assert result == 1


class TestCart:
    def test_pedantic(self, benchmark):
        carts = []

        def setup():
            assert not carts
            carts.append(["pen"])
            return (carts[0],), {}

        def teardown(cart):
            assert carts.pop() is cart

        assert benchmark.pedantic(list.pop, setup=setup, teardown=teardown, rounds=3) == "pen"
        assert not carts

    def test_one_call_only(self, benchmark):
        benchmark.pedantic(record, args=("the only call",))


@pytest.mark.benchmark
def test_whole(catalogue):
    time.sleep(0.002 * len(catalogue))


def test_wrong_answer(benchmark):
    record("wrong answer")
    assert benchmark(sum, [1, 2]) == 4


@pytest.mark.skip(reason="needs a GPU")
def test_skipped(benchmark):
    benchmark(record, "skipped test")


@pytest.mark.xfail(reason="a known bug")
def test_expected_failure(benchmark):
    benchmark(int, "x")


def bench_with_the_fixture(benchmark):
    benchmark(int)
