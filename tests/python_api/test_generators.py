"""Generators and coroutines are timed for their run, and keep their whole protocol."""

import asyncio
import contextlib
import contextvars
import gc
import inspect
import sys
import time

import greenlet
import pytest
from perfx import (
    Profiler,
    aperformance,
    benchmark,
    classify_bottleneck,
    get_results,
    performance,
    performance_block,
)
from work import MS, burn


def test_a_generator_is_timed_without_its_consumer():
    @performance()
    def produce():
        for item in range(3):
            burn(2)
            yield item

    assert inspect.isgeneratorfunction(produce)
    items = produce()
    assert get_results("produce") == []
    with performance_block("consumer") as consumer:
        for _ in items:
            with performance_block("body"):
                burn(10)
    [result] = get_results("produce")
    bodies = get_results("body")
    assert 6 * MS <= result.timing.thread_cpu_time_ns < 15 * MS
    assert [one.parent for one in [result, *bodies]] == ["consumer"] * 4
    inside_ns = sum(one.inclusive_time_ns for one in [result, *bodies])
    assert consumer.result.inclusive_time_ns - consumer.result.exclusive_time_ns == inside_ns


def test_a_generator_takes_values_and_exceptions_and_returns():
    @performance()
    def echo():
        try:
            received = yield "ready"
            yield received
        except KeyError:
            yield "caught"
        return "done"

    items = echo()
    assert [next(items), items.send(7), items.throw(KeyError())] == ["ready", 7, "caught"]
    with pytest.raises(StopIteration) as stop:
        next(items)
    assert stop.value.value == "done"

    closed = echo()
    next(closed)
    closed.close()
    assert [result.exception for result in get_results("echo")] == [None, None]


def test_a_block_that_is_open_at_a_yield_leaves_out_the_consumer():
    @performance()
    def produce():
        with performance_block("inner"):
            yield
            with performance_block("later"):
                pass

    for _ in produce():
        with performance_block("body"):
            burn(20)
    assert [get_results(name)[0].parent for name in ("body", "later")] == [None, "inner"]
    [inner] = get_results("inner")
    [outer] = get_results("produce")
    assert inner.timing.thread_cpu_time_ns < 10 * MS
    assert outer.inclusive_time_ns - outer.exclusive_time_ns == inner.inclusive_time_ns


@pytest.mark.parametrize("action", ["return", "yield", "raise"])
def test_closing_a_generator_has_the_outcome_that_it_had(action):
    def stubborn():
        try:
            yield
        except GeneratorExit:
            if action == "yield":
                yield
            elif action == "raise":
                raise KeyError from None
            return "value"

    def outcome(items):
        next(items)
        try:
            return items.close()
        except Exception as error:
            return repr(error)

    assert outcome(performance()(stubborn)()) == outcome(stubborn())


def test_a_generator_can_be_a_context_manager():
    @contextlib.contextmanager
    @performance()
    def resource():
        yield "open"

    with pytest.raises(KeyError), resource():
        raise KeyError
    assert get_results("resource")[0].exception == "KeyError()"


@pytest.mark.parametrize("decorator", [aperformance, performance])
def test_a_coroutine_is_timed_for_its_awaited_run_with_only_its_own_cpu_time(decorator):
    @decorator()
    async def fetch(other_has_run):
        await other_has_run.wait()
        burn(2)
        return "page"

    async def other(has_run):
        burn(30)
        has_run.set()

    async def main():
        has_run = asyncio.Event()
        coroutine = fetch(has_run)
        assert get_results("fetch") == []
        return (await asyncio.gather(coroutine, other(has_run)))[0]

    assert inspect.iscoroutinefunction(fetch)
    assert asyncio.run(main()) == "page"
    [result] = get_results("fetch")
    assert result.timing.wall_time_ns >= 32 * MS and result.timing.suspended_time_ns >= 30 * MS
    assert 2 * MS <= result.timing.thread_cpu_time_ns < 10 * MS


def test_a_function_that_returns_a_future_is_awaited():
    @aperformance()
    def later():
        return asyncio.get_running_loop().run_in_executor(None, burn, 5)

    asyncio.run(later())
    assert get_results("later")[0].timing.wall_time_ns >= 5 * MS


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Python 3.12 has added the mark")
def test_a_function_that_is_marked_as_a_coroutine_may_return_a_future():
    @performance()
    @inspect.markcoroutinefunction
    def later():
        return asyncio.get_running_loop().run_in_executor(None, abs, -3)

    assert asyncio.run(later()) == 3


def test_a_task_that_outlives_a_call_of_its_name_counts_in_the_total():
    @aperformance(name="retry")
    async def retry(tasks):
        if tasks:
            await asyncio.sleep(0.02)
        else:
            tasks.append(asyncio.ensure_future(retry([None])))
            await asyncio.sleep(0)

    async def main():
        tasks = []
        await retry(tasks)
        await tasks[0]

    with Profiler() as profiler:
        asyncio.run(main())
    results = get_results("retry")
    assert [one.is_recursive for one in results] == [False, False]
    assert profiler["retry"].total_ns == sum(one.inclusive_time_ns for one in results)


def test_a_task_that_starts_after_its_maker_has_ended_is_a_child_of_the_call_around_that():
    @aperformance(name="task")
    async def task():
        pass

    async def main():
        with performance_block("request"):
            with performance_block("maker"):
                with performance_block("earlier"):
                    pass
                made = asyncio.ensure_future(task())
            await made

    asyncio.run(main())
    assert get_results("task")[0].parent == "request"


def test_a_context_that_was_copied_in_a_benchmark_is_measured_afterwards():
    contexts = []
    benchmark(lambda: contexts.append(contextvars.copy_context()), warmup=0, iterations=2)
    contexts[-1].run(performance(name="later")(tuple))
    assert len(get_results("later")) == 1


def test_tasks_that_overlap_are_children_and_are_subtracted_once():
    @aperformance(name="child")
    async def child():
        await asyncio.sleep(0.02)

    @aperformance(name="parent")
    async def parent():
        burn(5)
        await asyncio.gather(child(), child(), child())

    asyncio.run(parent())
    children = get_results("child")
    [result] = get_results("parent")
    assert [one.parent for one in children] == ["parent"] * 3
    assert 5 * MS <= result.exclusive_time_ns
    assert result.exclusive_time_ns <= result.inclusive_time_ns - children[0].inclusive_time_ns


def test_a_cancelled_coroutine_cleans_up_and_is_recorded():
    steps = []

    @aperformance()
    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            steps.append("cleaned")

    async def main():
        task = asyncio.ensure_future(hang())
        await asyncio.sleep(0)
        assert task.get_coro().cr_await.cr_frame.f_code.co_name == "hang"
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(main()) and steps == ["cleaned"]
    assert get_results("hang")[0].exception_type == "CancelledError"


def test_an_abandoned_task_is_collected():
    @aperformance()
    async def forgotten():
        await asyncio.Future()

    async def main():
        asyncio.ensure_future(forgotten())
        await asyncio.sleep(0)
        gc.collect()
        return len(get_results("forgotten"))

    assert asyncio.run(main()) == 1


def test_an_async_generator_keeps_its_protocol_and_is_closed_once_at_shutdown(caplog):
    closed = []

    @performance()
    async def stream():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        finally:
            await asyncio.sleep(0)
            closed.append(True)

    async def main():
        first = stream()
        got = [await first.asend(None), await first.asend(7), await first.athrow(KeyError())]
        await first.aclose()
        got += [item async for item in stream()]
        unfinished.append(stream())
        await unfinished[0].asend(None)
        return got

    unfinished = []
    assert inspect.isasyncgenfunction(stream)
    assert asyncio.run(main()) == ["ready", 7, "caught", "ready", None]
    assert len(closed) == 3 and not caplog.records
    assert [result.exception for result in get_results("stream")] == [None] * 3


def test_a_block_that_awaits_gets_no_verdict_from_another_tasks_cpu_time():
    async def other():
        burn(20)

    async def main():
        with performance_block("alone") as alone:
            burn(1)
        async with performance_block("awaits") as awaits:
            await asyncio.ensure_future(other())
        return alone.result, awaits.result

    alone, awaits = asyncio.run(main())
    assert awaits.has_shared_thread and not alone.has_shared_thread
    assert classify_bottleneck(awaits).classification != "CPU-bound"


def test_greenlets_are_not_each_others_children():
    main = greenlet.getcurrent()

    @performance(name="request")
    def request():
        main.switch()
        with performance_block("query"):
            time.sleep(0)

    greenlets = [greenlet.greenlet(request) for _ in range(2)]
    for one in greenlets * 2:
        one.switch()
    assert [(one.parent, one.has_shared_thread) for one in get_results("request")] == [
        (None, True)
    ] * 2
    assert [one.parent for one in get_results("query")] == ["request"] * 2


def test_a_chain_of_tasks_does_not_keep_its_past():
    @aperformance(cpu=False, memory=False)
    async def link(left, done):
        if left:
            asyncio.ensure_future(link(left - 1, done))
            await asyncio.sleep(0)
        else:
            done.set_result(sys.getallocatedblocks())

    async def blocks_after(links):
        done = asyncio.get_running_loop().create_future()
        await link(links, done)
        return await done

    assert asyncio.run(blocks_after(20_000)) - asyncio.run(blocks_after(10)) < 5_000
