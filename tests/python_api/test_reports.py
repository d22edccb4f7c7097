"""Results are rendered by the command's code, and open in the command."""

import html
import json
import statistics
from pathlib import Path

import perfx
import pytest
from perfx.reporting.console import render_console
from perfx.reporting.html import render_benchmark_html, render_performance_html
from perfx.reporting.json_reporter import to_json
from perfx.reporting.markdown import render_benchmark_markdown
from work import burn

HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J"


def call_result(name="step", milliseconds=1):
    with perfx.performance_block(name) as block:
        burn(milliseconds)
    return block.result


def test_a_call_is_rendered_with_its_figures():
    text = render_console(call_result())
    assert all(label in text for label in ["step", "Wall time", "CPU time", "RSS"])
    page = render_performance_html(call_result())
    assert (
        page.lower().startswith("<!doctype html>") and page.endswith("</html>\n") and "step" in page
    )


def test_a_name_stays_text():
    result = call_result(HOSTILE)
    assert "\x1b" not in render_console(result) + to_json(result)
    assert "<img" not in render_performance_html(result)
    frame = result._repr_html_()
    assert frame.count("<") == 2 and "<img" not in html.unescape(frame)


def test_a_benchmark_is_rendered_as_the_command_renders_it(command):
    result = perfx.benchmark(sorted, args=([3, 1, 2],))
    Path("result.json").write_text(to_json(result))
    assert command("report", "result.json", "--format", "console").stdout == render_console(result)
    markdown = command("report", "result.json", "--format", "markdown").stdout
    assert markdown == render_benchmark_markdown(result) and "builtins.sorted" in markdown
    assert "builtins.sorted" in render_benchmark_html(result)
    assert json.loads(to_json(result))["samples_ns"] == result.samples_ns


def test_every_kind_of_result_opens_in_the_command(command):
    with perfx.Profiler() as profiler:
        call = call_result()
    estimate = perfx.complexity(range, [10, 100, 1_000])(sum).analyze()
    single = perfx.benchmark(tuple, iterations=1)
    for result, name in [(call, "step"), (profiler, "step"), (estimate, "sum"), (single, "tuple")]:
        Path("text.json").write_text(to_json(result))
        result.save("saved.json")
        for file in ("text.json", "saved.json"):
            shown = command("report", file)
            assert shown.returncode == 0 and name in shown.stdout, shown.stderr
    assert json.loads(to_json(call))["timing"]["wall_time_ns"] == call.timing.wall_time_ns
    assert [one["name"] for one in json.loads(to_json([call, call]))] == ["step", "step"]


@pytest.mark.parametrize("kind", ["calls", "benchmark"])
def test_saved_results_can_be_compared(command, kind):
    for file, milliseconds in [("before.json", 0.1), ("after.json", 3)]:
        if kind == "calls":
            result = [call_result(milliseconds=milliseconds) for _ in range(20)]
        else:
            result = perfx.benchmark(burn, args=(milliseconds,), iterations=20)
        perfx.save(result, file)
    slower = command("compare", "before.json", "after.json")
    assert slower.returncode == 1 and "regressed" in slower.stdout.lower(), slower
    assert command("compare", "after.json", "before.json").returncode == 0


def test_the_files_extension_chooses_the_format():
    result = call_result()
    result.save(Path("page.html"))
    assert Path("page.html").read_text().lower().startswith("<!doctype html>")
    with pytest.raises(ValueError, match="csv"):
        result.save("table.csv")
    with pytest.raises(TypeError, match="one result, and got list"):
        render_console([result])


def test_a_profiler_has_each_regions_statistics_and_their_tree(capsys):
    @perfx.performance(name="shop.price")
    def price(index):
        burn(0.01 * index)

    price(0)
    perfx.clear_results()
    with perfx.Profiler() as profiler:
        for _ in range(2):
            with profiler.region("order"):
                for index in range(50):
                    price(index)
        price(0)
    times = sorted(result.inclusive_time_ns for result in perfx.get_results("price"))
    price(0)

    stats = profiler["price"]
    assert [stats.count, stats.total_ns, stats.min_ns, stats.max_ns] == [
        101,
        sum(times),
        times[0],
        times[-1],
    ]
    assert [
        stats.mean_ns,
        stats.median_ns,
        stats.p95_ns,
        stats.p99_ns,
        stats.stdev_ns,
    ] == pytest.approx(
        [statistics.mean(times), times[50], times[95], times[99], statistics.stdev(times)], rel=0.01
    )
    order, alone = profiler.tree
    [inside] = order.children
    assert [(node.name, node.count) for node in (order, inside, alone)] == [
        ("order", 2),
        ("shop.price", 100),
        ("shop.price", 1),
    ]
    assert order.total_ns == order.self_ns + inside.total_ns
    assert perfx.get_results("order")[0].file == __file__

    profiler.print_tree()
    printed = capsys.readouterr().out
    assert "stddev" in printed and printed.count("shop.price") == 3


def test_recursion_counts_each_call_and_its_time_once():
    @perfx.performance(name="fib", cpu=False, memory=False)
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    with perfx.Profiler() as profiler:
        fib(10)
    results = perfx.get_results("fib")
    [root] = profiler.tree
    assert (root.count, root.children) == (177, [])
    assert root.total_ns == root.self_ns == results[-1].inclusive_time_ns
    perfx.save(results, "calls.json")
    [function] = json.loads(Path("calls.json").read_text())["functions"]
    assert function["metrics"]["wall_ns"]["total"] == root.total_ns


def test_a_tree_that_is_too_deep_says_so_and_still_opens(command):
    def nest(depth):
        with profiler.region(f"level {depth}"):
            if depth < 70:
                nest(depth + 1)

    with perfx.Profiler() as profiler:
        nest(1)
    assert "leave out 6 calls" in str(profiler)
    profiler.save("deep.json")
    assert command("report", "deep.json").returncode == 0
