"""Threads and asyncio tasks that stay at known places, for the tests that read live stacks."""

import asyncio
import collections
import os
import socket
import threading
import time

FOREVER = 100_000
held_lock = threading.Lock()
held_lock.acquire()
# The loop keeps only weak references to its tasks.
tasks = {}


def start_thread(name, function, *arguments):
    thread = threading.Thread(target=function, args=arguments, name=name, daemon=True)
    thread.start()
    return thread.native_id


def on_lock():
    held_lock.acquire()


def on_socket():
    ours, _theirs = socket.socketpair()
    ours.recv(1)


def asleep():
    time.sleep(FOREVER)


def computing():
    while True:
        pass


def descend(depth):
    return descend(depth - 1) if depth else asleep()


def start_waiting_threads():
    return {
        function.__name__: start_thread(function.__name__, function)
        for function in (on_lock, on_socket, asleep)
    }


class Slotted:
    __slots__ = ("inner", "unset")
    shared = "of the class"

    @property
    def computed(self):
        return "never read"


class Plain:
    def __init__(self):
        self.items = ["first", {"key": "in a dict"}, -(2**40)]
        self.pair = collections.namedtuple("Pair", "left right")("left", "right")


def start_thread_with_variables():
    free = "free"

    def with_variables(argument, captured):
        local = Slotted()
        local.inner = Plain()
        asleep()
        unbound = lambda: (captured, free)  # noqa: E731
        return argument, unbound

    return start_thread("variables", with_variables, "argument", "captured")


async def leaf():
    await asyncio.sleep(FOREVER)


async def middle():
    await leaf()


async def in_chain():
    await middle()


async def on_task():
    await asyncio.ensure_future(middle())


async def on_gather():
    await asyncio.gather(asyncio.sleep(0), leaf(), middle(), leaf())


async def on_wait():
    await asyncio.wait([asyncio.ensure_future(leaf()), asyncio.ensure_future(middle())])


async def on_wait_for():
    await asyncio.wait_for(middle(), FOREVER)


async def on_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(middle())


async def on_thread():
    await asyncio.to_thread(on_lock)


async def on_queue():
    await asyncio.Queue().get()


async def on_stream():
    ours, _theirs = socket.socketpair()
    reader, _writer = await asyncio.open_connection(sock=ours)
    await reader.read(1)


async def on_uvloop_coroutine():
    ours, _theirs = socket.socketpair()
    ours.setblocking(False)
    await asyncio.create_task(asyncio.get_running_loop().sock_recv(ours, 1), name="compiled")


async def short_step():
    await asyncio.sleep(0)


async def short_task():
    await short_step()


async def churn():
    while True:
        await asyncio.gather(short_task(), short_task(), short_task(), short_task())


async def on_python_task():
    await asyncio.tasks._PyTask(middle())


async def numbers():
    yield 1
    await middle()
    yield 2


async def in_async_for():
    async for _ in numbers():
        pass


class Awaitable:
    def __await__(self):
        yield from middle().__await__()


async def on_awaitable():
    await Awaitable()


async def on_future(future):
    await future


async def blocks_the_loop(future=None):
    # This lets the other tasks reach their awaits first.
    await asyncio.sleep(0.01)
    if future:
        future.set_result(None)
    asleep()


async def on_blocking_task(future):
    await asyncio.ensure_future(blocks_the_loop(future))


def start_loop(coroutines, new_loop=asyncio.new_event_loop):
    """Runs each of `coroutines(loop)` as a task of a new loop. Returns their addresses by name."""
    loop = new_loop()
    addresses = {}
    for coroutine in coroutines(loop):
        tasks[coroutine] = loop.create_task(coroutine, name=coroutine.__name__)
        addresses[coroutine.__name__] = id(coroutine)
    start_thread("loop", loop.run_forever)
    return addresses


def start_tasks(names, new_loop=asyncio.new_event_loop):
    return start_loop(lambda _: [globals()[name]() for name in names], new_loop)


def wait_until_parked():
    """Returns once the latest loop has run for long enough that its tasks are at their awaits."""
    loop = list(tasks.values())[-1].get_loop()
    for _ in range(10):
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()


def start_blocked_loop():
    def coroutines(loop):
        future = loop.create_future()
        return [on_future(future), on_blocking_task(future)]

    return start_loop(coroutines)


def start_request(path):
    """Calls a FastAPI application behind a BaseHTTPMiddleware. Returns the coroutine's address."""
    from fastapi import FastAPI

    app = FastAPI()

    @app.middleware("http")
    async def middleware(request, call_next):
        return await call_next(request)

    @app.get("/sync")
    def sync_endpoint():
        on_socket()

    @app.get("/async")
    async def async_endpoint():
        await leaf()

    async def request():
        scope = {"type": "http", "method": "GET", "path": path, "headers": [], "query_string": b""}
        await app(scope, leaf, None)

    return start_loop(lambda _: [request()])["request"]


def start_sync_to_async():
    from asgiref.sync import sync_to_async

    async def on_asgiref():
        await sync_to_async(on_lock)()

    return start_loop(lambda _: [on_asgiref()])["on_asgiref"]


def start_templates(folder):
    """Parks one thread on line 3 of django.html, and one on line 1003 of jinja.html."""
    import django.conf
    import django.template
    import jinja2

    for name, text in [
        ("django.html", "<p>\n{% with a=1 %}\n{{ park }}\n{% endwith %}"),
        (
            "jinja.html",
            "{{ 1 + a }}\n" * 1000 + "<p>\n{% block body %}\n{{ park() }}\n{% endblock %}",
        ),
    ]:
        with open(os.path.join(folder, name), "w") as file:
            file.write(text)
    django.conf.settings.configure()
    page = django.template.Engine(dirs=[folder]).get_template("django.html")
    start_thread("django", page.render, django.template.Context({"park": asleep}))
    page = jinja2.Environment(loader=jinja2.FileSystemLoader(folder)).get_template("jinja.html")
    start_thread("jinja", page.render, {"a": 1, "park": asleep})
