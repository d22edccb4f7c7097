"""A decorated function behaves as it did, and records one result for each call."""

import functools
import gc
import inspect
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
import weakref

import cloudpickle
import pytest
from perfx import performance, performance_block, performance_class
from perfx.core.results_store import clear_results, get_results
from work import MS, burn


@performance()
def process(items: list, *, reverse: bool = False) -> list:
    """Sorts."""
    return sorted(items, reverse=reverse)


def test_the_metadata_and_the_signature_are_kept():
    assert (process.__name__, process.__doc__, process.__module__) == (
        "process",
        "Sorts.",
        __name__,
    )
    assert str(inspect.signature(process)) == "(items: list, *, reverse: bool = False) -> list"
    assert inspect.isfunction(process)


def test_each_call_has_a_result_under_both_names_with_the_oldest_first():
    assert process([2, 1]) == [1, 2]
    assert process([1, 2], reverse=True) == [2, 1]
    results = get_results("test_functions.process")
    assert [result.name for result in results] == ["test_functions.process"] * 2
    assert results == get_results("process")
    assert results[0].started_at_ns < results[1].started_at_ns <= time.time_ns()
    assert get_results("rocess") == []
    clear_results()
    assert get_results("process") == []


def test_a_script_has_the_module_main(script):
    source = """
        from perfx import performance
        from perfx.core.results_store import get_results

        @performance(cpu=True, memory=True, gpu="auto", accelerator="auto",
                     name=None, repeatable=True)
        def process(): pass

        process()
        print(len(get_results("__main__.process")), len(get_results("process")))
    """
    assert script(source, "-W", "error").stdout == "1 1\n"


def test_the_name_can_be_given_and_the_parentheses_left_out():
    performance(name="custom")(lambda: None)()
    assert performance(functools.partial(sorted, [2, 1]))() == [1, 2]
    assert len(get_results("custom")) == len(get_results("builtins.sorted")) == 1


def test_a_wrong_option_is_refused_when_the_function_is_decorated():
    with pytest.raises(ValueError, match='gpu must be True, False or "auto"'):
        performance(gpu="yes")
    with pytest.raises(TypeError, match="needs a function, and got str"):
        performance("name")


@pytest.mark.parametrize("error", [ValueError("bad"), KeyboardInterrupt(), StopIteration(3)])
def test_an_exception_passes_unchanged_and_is_recorded(error):
    @performance()
    def fail():
        raise error

    with pytest.raises(type(error)) as caught:
        fail()
    assert caught.value is error and error.__context__ is None
    assert traceback.extract_tb(error.__traceback__)[-1].name == "fail"
    assert get_results("fail")[-1].exception == repr(error)


def test_describing_an_exception_runs_none_of_the_programs_code():
    class Odd(Exception):
        def __repr__(self):
            called.append("__repr__")

        @property
        def args(self):
            called.append("args")

    called = []
    with pytest.raises(Odd), performance_block("odd"):
        raise Odd("tea", 2, None, Odd(), 10**5000, "x" * 10**6)
    text = get_results("odd")[0].exception
    assert text.startswith("Odd('tea', 2, None, <Odd>, <int>, 'xxx") and len(text) == 500
    assert called == []


@pytest.mark.skipif(sys.version_info.minor in (9, 14), reason="a signal can skip any `__exit__`")
def test_an_interrupt_leaves_no_call_open(script):
    source = """
        import signal, perfx

        options = {"cpu": False, "memory": False}
        function = perfx.performance(**options)(tuple)
        block = perfx.performance_block("block", **options)

        def repeat():
            signal.setitimer(signal.ITIMER_REAL, 50e-6)
            while True:
                function()
                with block:
                    function()

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(1_000):
            try:
                repeat()
            except KeyboardInterrupt:
                with perfx.performance_block("probe", **options) as probe:
                    pass
                assert probe.result.parent is None
    """
    script(source)


@pytest.mark.parametrize("run", ["next(generator())", "coroutine().send(None)"])
def test_a_daemon_thread_in_a_measured_call_does_not_abort_the_exit(script, run):
    source = f"""
        import threading, time, perfx

        def spin():
            is_inside.set()
            while True:
                pass

        @perfx.performance()
        def generator():
            yield spin()

        @perfx.performance()
        async def coroutine():
            spin()

        class LastToGo:
            @perfx.performance()
            def __del__(self, sleep=time.sleep):
                # The thread asks for the GIL meanwhile.
                sleep(0.05)

        is_inside = threading.Event()
        threading.Thread(target=lambda: {run}, daemon=True).start()
        is_inside.wait()
        time.last_to_go = LastToGo()
    """
    assert script(source).stderr == ""


def test_a_generator_works_after_python_has_cleared_the_modules(script):
    source = """
        import os, time, perfx

        @perfx.performance()
        def chunks():
            yield b"closed"

        class LastToGo:
            def __del__(self, write=os.write, chunks=chunks):
                for chunk in chunks():
                    write(1, chunk)

        time.last_to_go = LastToGo()
    """
    finished = script(source)
    assert (finished.stdout, finished.stderr) == ("closed", "")


def test_a_block_works_in_a_finalizer_at_exit(script):
    source = """
        from perfx import performance_block

        class Connection:
            def __del__(self):
                with performance_block("close"):
                    print("closed")

        connection = Connection()
    """
    finished = script(source)
    assert (finished.stdout, finished.stderr) == ("closed\n", "")


def test_a_name_may_have_surrogates():
    with performance_block("read \udcff.txt"):
        pass
    assert len(get_results("read \udcff.txt")) == 1


def test_a_block_that_two_threads_share_ends_each_threads_own_run():
    shared = performance_block("shared")
    has_entered = threading.Event()
    may_leave = threading.Event()

    def stay():
        with shared:
            has_entered.set()
            may_leave.wait()

    thread = threading.Thread(target=stay)
    with shared:
        thread.start()
        has_entered.wait()
    may_leave.set()
    thread.join()
    first, second = get_results("shared")
    assert first.started_at_ns < second.started_at_ns and first.cpu and second.cpu


def test_no_argument_value_or_exception_is_kept_alive():
    class Thing(Exception):
        pass

    @performance()
    def give_back(thing, fails):
        if fails:
            raise thing
        return thing

    things = [Thing(), Thing()]
    references = list(map(weakref.ref, things))
    give_back(things.pop(), fails=False)
    try:
        give_back(things.pop(), fails=True)
    except Thing:
        pass
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_endless_recursion_is_a_recursion_error_and_later_calls_have_no_parent():
    @performance()
    def recurse():
        recurse()

    with pytest.raises(RecursionError):
        recurse()
    process([])
    assert get_results("process")[0].parent is None


def test_a_cached_function_keeps_its_methods():
    cached = performance()(functools.lru_cache(abs))
    assert [cached(-1), cached(-1), cached.cache_info().hits] == [1, 1, 1]
    cached.cache_clear()
    assert cached.cache_info().currsize == 0


@performance_class(exclude=["skipped"])
class Pipeline:
    def __init__(self):
        self.factor = 2

    def run(self, value):
        return self.scale(value) + self.zero()

    def scale(self, value):
        burn(2)
        return self.factor * value

    @staticmethod
    def zero():
        return 0

    @classmethod
    def make(cls):
        return cls()

    @property
    def size(self):
        return 1

    @performance(name="own")
    def decorated(self):
        pass

    def skipped(self):
        pass


def test_a_class_has_its_methods_decorated_and_a_summary():
    pipeline = Pipeline.make()
    assert [pipeline.run(3), pipeline.run(4), pipeline.size] == [6, 8, 1]
    pipeline.skipped()
    pipeline.decorated()
    summary = Pipeline.performance_summary()
    counts = {name: figures["call_count"] for name, figures in summary.items()}
    assert counts == {"run": 2, "scale": 2, "zero": 2, "make": 1, "decorated": 1}
    assert summary == pipeline.performance_summary()
    run = summary["run"]
    inside_ns = summary["scale"]["total_wall_ns"] + summary["zero"]["total_wall_ns"]
    assert run["total_inclusive_ns"] - run["total_exclusive_ns"] == inside_ns >= 4 * MS
    assert len(get_results("Pipeline.run")) == 2


def test_only_the_included_methods_are_decorated(caplog):
    @performance_class(include=["first", "__call__", "misspelt"], cpu=False)
    class Job:
        def first(self):
            self.second()

        def second(self):
            pass

        def __call__(self):
            self.first()

    Job()()
    assert sorted(Job.performance_summary()) == ["__call__", "first"]
    assert get_results("Job.first")[0].timing.thread_cpu_time_ns is None
    assert "'misspelt'" in caplog.text


def test_threads_lose_no_call_and_are_not_each_others_children():
    inside = threading.Barrier(4)

    def work():
        with performance_block("thread"):
            inside.wait()
            for _ in range(500):
                process([1])

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [result.parent for result in get_results("process")] == ["thread"] * 2000
    assert [result.parent for result in get_results("thread")] == [None] * 4
    assert {result.thread for result in get_results("thread")} == {one.native_id for one in threads}


def count_in_worker(items):
    clear_results()
    process(items)
    return os.getpid(), get_results("process")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_functions_and_results_cross_to_other_processes(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map(process, [[2, 1]]) == [[1, 2]]
        pid, [result] = pool.apply(count_in_worker, ([1],))
    assert result.pid == result.thread == pid and result.cpu.context_switches >= 0
    assert pickle.loads(pickle.dumps(result)) == result
    assert pickle.loads(pickle.dumps(Pipeline())).run(1) == 2


def test_cloudpickle_sends_a_local_function_by_value():
    function = performance(name="sent")(lambda number: number + 1)
    source = (
        "import pickle, perfx, sys\n"
        "print(pickle.load(sys.stdin.buffer)(1), len(perfx.get_results('sent')))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", source], input=cloudpickle.dumps(function)
    )
    assert output == b"2 1\n"


def test_a_call_that_forks_has_no_false_figures_in_the_child(script):
    source = """
        import os, threading, perfx

        @perfx.performance()
        def busy():
            return [str(number) for number in range(300)]

        def repeat():
            while True:
                busy()

        threading.Thread(target=repeat, daemon=True).start()
        fork = perfx.performance(name="fork")(os.fork)
        for _ in range(20):
            pid = fork()
            if pid == 0:
                busy()
                result = perfx.get_results("fork")[-1]
                os._exit("another thread or process" not in result.why_unavailable("cpu.waits"))
            assert os.waitpid(pid, 0)[1] == 0
        assert perfx.get_results("fork")[-1].cpu
    """
    script(source)


def test_the_store_keeps_the_latest_results_and_exact_totals():
    @performance_class(cpu=False, memory=False)
    class Hot:
        def call(self, fails):
            if fails:
                raise ValueError

    for _ in range(25_000):
        Hot().call(False)
    with pytest.raises(ValueError):
        Hot().call(True)
    results = get_results("Hot.call")
    assert len(results) == 10_000 and results[-1].exception == "ValueError()"
    assert Hot.performance_summary()["call"]["call_count"] == 25_001


def test_memory_does_not_grow_with_calls_or_names(script):
    source = """
        import perfx

        def resident_bytes_after(first):
            for index in range(first, first + 30_000):
                with perfx.performance_block(f"request {index}", cpu=False, memory=False):
                    for function in functions:
                        function()
            with perfx.performance_block("probe") as probe:
                pass
            return probe.result.memory.rss_bytes

        functions = [perfx.performance(name=f"f{n}", memory=False)(int) for n in range(20)]
        before = resident_bytes_after(0)
        assert resident_bytes_after(30_000) - before < 4e6
        assert perfx.get_results("request 59999") and not perfx.get_results("request 0")
        assert 1_000 < len(perfx.get_results("f0")) <= 5_000
    """
    script(source)
