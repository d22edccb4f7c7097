"""The figures of a call agree with what the call has really done."""

import contextvars
import gc
import json
import os
import sys
import threading
import time
import tracemalloc

import pytest
from perfx import classify_bottleneck, get_results, performance, performance_block, recommend
from perfx.reporting.json_reporter import to_json
from work import MS, burn

GROUPS = {
    "timing": "wall_time_ns process_cpu_time_ns thread_cpu_time_ns",
    "cpu": "utilization_percent context_switches num_logical_cpus",
    "memory": "python_current_bytes python_peak_bytes rss_bytes rss_delta_bytes gc_collections",
    "gpu": "kernel_time_ns utilization_percent vram_allocated_bytes vram_peak_bytes power_watts",
    "accelerator": "kind compilation_time_ns execution_time_ns",
}
counts_allocations = pytest.mark.skipif("t" in sys.abiflags, reason="the build is free-threaded")


def measure(function, **options):
    with performance_block("measured", **options) as block:
        assert block.result is None
        kept = function()
    del kept
    return block.result


def missing(result):
    figures = [(group, field) for group, fields in GROUPS.items() for field in fields.split()]
    found = {
        f"{group}.{field}"
        for group, field in figures
        if getattr(getattr(result, group), field) is None
    }
    assert found == {name for name in map(".".join, figures) if result.why_unavailable(name)}
    return {name.partition(".")[0] for name in found}


@counts_allocations
def test_a_figure_that_was_not_measured_is_none_with_a_reason():
    assert missing(measure(tuple)) == {"gpu", "accelerator"}
    assert missing(measure(tuple, memory=False, gpu=True)) == {"memory", "gpu", "accelerator"}
    result = measure(tuple, cpu=False)
    assert missing(result) == {"timing", "cpu", "gpu", "accelerator"}
    assert result.why_unavailable("timing.thread_cpu_time_ns") == "cpu is False"
    assert result.gpu.availability == result.accelerator.availability == "unavailable"
    assert result.timing and result.memory and not result.cpu and not result.gpu
    assert result.exception is None and result is get_results("measured")[-1]


def test_the_times_match_the_clocks():
    def work():
        burn(10)
        time.sleep(0.01)
        thread = threading.Thread(target=burn, args=(20,))
        thread.start()
        thread.join()

    start_ns = time.perf_counter_ns()
    result = measure(work)
    timing = result.timing
    assert 40 * MS <= timing.wall_time_ns <= time.perf_counter_ns() - start_ns
    assert 10 * MS <= timing.thread_cpu_time_ns < 20 * MS
    assert 26 * MS <= timing.process_cpu_time_ns < 45 * MS
    percent = 100 * timing.process_cpu_time_ns / timing.wall_time_ns
    assert result.cpu.utilization_percent == pytest.approx(percent)
    assert result.cpu.context_switches >= 2 and result.cpu.num_logical_cpus == os.cpu_count()
    assert result.inclusive_time_ns == result.exclusive_time_ns == timing.wall_time_ns


def test_an_empty_call_uses_no_more_cpu_time_than_it_takes():
    empty = performance(name="empty")(tuple)
    for _ in range(200):
        empty()
    timings = [result.timing for result in get_results("empty")]
    assert all(one.thread_cpu_time_ns <= one.wall_time_ns for one in timings)


def test_the_exclusive_time_leaves_out_the_children():
    with performance_block("outer") as outer:
        burn(2)
        with performance_block("inner") as inner:
            burn(3)
    assert (inner.result.parent, outer.result.parent) == ("outer", None)
    assert outer.result.exclusive_time_ns >= 2 * MS
    assert (
        outer.result.exclusive_time_ns + inner.result.inclusive_time_ns
        == outer.result.inclusive_time_ns
    )


def grow():
    items = []
    for number in range(100_000):
        items.append(number + 1_000)
    return items


def churn():
    kept = [None] * 20_000
    for number in range(200_000):
        kept[number % 20_000] = {"key": str(number), "pair": (number, [number])}


@counts_allocations
@pytest.mark.parametrize(
    "function",
    [grow, churn, lambda: len(bytes(5_000_000)), lambda: json.loads(json.dumps([[1.5]] * 50_000))],
)
def test_python_memory_matches_tracemalloc(function):
    # Half of the heap is free, so the function can reuse memory that the process already has.
    heap = [[number] for number in range(100_000)][::2]
    tracemalloc.start()
    kept = function()
    current, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del kept, heap
    memory = measure(function).memory
    assert memory.python_peak_bytes == pytest.approx(peak, rel=0.15)
    assert memory.python_current_bytes == pytest.approx(current, rel=0.15, abs=100_000)
    assert not tracemalloc.is_tracing() and memory.resolution_bytes == 16_384


@counts_allocations
def test_nested_calls_and_other_threads_have_their_own_peaks():
    thread = threading.Thread(target=bytes, args=(50_000_000,))
    with performance_block("outer") as outer:
        older = bytes(3_000_000)
        with performance_block("inner") as inner:
            del older
            bytes(1_000_000)
            thread.start()
            thread.join()
    assert outer.result.memory.python_peak_bytes == pytest.approx(3_000_000, abs=50_000)
    assert inner.result.memory.python_peak_bytes == pytest.approx(1_000_000, abs=50_000)


@counts_allocations
def test_the_deepest_calls_of_a_long_recursion_say_why_they_have_no_memory():
    @performance(name="descend")
    def descend(depth):
        return descend(depth - 1) if depth else len(bytes(1_000_000))

    descend(299)
    results = get_results("descend")
    assert "too many" in results[43].why_unavailable("memory.python_peak_bytes")
    assert all(one.memory.python_peak_bytes >= 1_000_000 for one in results[44:])


@counts_allocations
def test_generators_that_end_on_another_thread_do_not_use_up_this_one():
    def produce():
        with performance_block("moved"):
            yield

    for _ in range(300):
        items = produce()
        contextvars.Context().run(next, items)
        thread = threading.Thread(target=items.close)
        thread.start()
        thread.join()
    assert measure(lambda: bytes(1_000_000)).memory.python_peak_bytes >= 1_000_000


@counts_allocations
def test_tracemalloc_can_start_and_stop_at_any_time():
    def peak():
        return measure(lambda: bytes(1_000_000)).memory.python_peak_bytes

    measure(tracemalloc.start)
    assert peak() >= 1_000_000 and tracemalloc.get_traced_memory()[1] >= 1_000_000
    measure(tracemalloc.stop)
    tracemalloc.start()
    assert peak() >= 1_000_000
    assert "tracemalloc" in measure(tracemalloc.stop).why_unavailable("memory.python_peak_bytes")
    assert peak() >= 1_000_000


@counts_allocations
@pytest.mark.parametrize("allocator", ["debug", "malloc"])
def test_other_allocators_are_measured_too(script, allocator):
    source = """
        import perfx
        with perfx.performance_block("block") as block:
            items = [str(number) for number in range(50_000)]
        assert 2e6 < block.result.memory.python_current_bytes < 4e6
    """
    script(source, PYTHONMALLOC=allocator)


def test_the_resident_memory_and_the_collections_are_counted():
    def work():
        gc.collect()
        return b"x" * 50_000_000

    memory = measure(work).memory
    assert memory.rss_delta_bytes == pytest.approx(50e6, rel=0.1) and memory.rss_bytes > 50e6
    assert memory.gc_collections["gen2"] == 1 and memory.gc_time_ns > 0


def test_a_sleep_is_a_wait():
    result = measure(lambda: time.sleep(0.03))
    bottleneck = classify_bottleneck(result)
    assert bottleneck.classification == "Wait-bound" and 0.8 < bottleneck.confidence <= 1
    assert bottleneck.evidence["wait_ratio"] > 0.8 and bottleneck.evidence["waits"] >= 1
    [advice] = recommend(result, bottleneck)
    assert "perfx.trace" in advice and advice.endswith(".")
    assert json.loads(to_json(bottleneck))["classification"] == "Wait-bound"


def test_computing_is_cpu_bound():
    # On a loaded machine the scheduler may rightly be named, so this takes the least delayed call.
    results = [measure(lambda: burn(1)) for _ in range(50)]
    result = min(results, key=lambda one: one.timing.wall_time_ns)
    bottleneck = classify_bottleneck(result)
    assert bottleneck.classification == "CPU-bound" and len(bottleneck.reasons) == 2
    assert bottleneck.evidence["cpu_utilization_percent"] > 80
    assert "algorithm" in recommend(result, bottleneck)[0]


def test_without_cpu_time_there_is_no_verdict():
    result = measure(lambda: burn(1), cpu=False)
    bottleneck = classify_bottleneck(result)
    assert (bottleneck.classification, bottleneck.confidence) == ("Unknown", 0)
    assert "cpu=True" in recommend(result, bottleneck)[0]
