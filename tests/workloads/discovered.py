"""Programs of several kinds, in which perfx is to find what to trace. The argument names one.

Each prints its pid once its work has begun.
"""

import asyncio
import os
import socket
import sys
import threading
import time


def say_ready():
    print(os.getpid(), file=sys.__stdout__, flush=True)


def tiny(number):
    return number * number


def compute():
    deadline = time.monotonic() + 0.03
    while time.monotonic() < deadline:
        tiny(3)


def save():
    time.sleep(0.015)


def step():
    compute()
    save()


def heartbeat():
    threading.Event().wait()


def run_batch():
    threading.Thread(target=heartbeat, daemon=True).start()
    say_ready()
    while True:
        step()


async def idle():
    say_ready()
    await asyncio.Event().wait()


def run_idle_loop():
    asyncio.run(idle())


async def spin():
    # A call of another function could be sampled, and the watch engine could trace that one.
    print(os.getpid(), flush=True)
    while True:
        pass


def run_coroutine():
    asyncio.run(spin())


def run_wsgiref():
    from wsgiref.simple_server import WSGIServer

    class Server(WSGIServer):
        def service_actions(self):
            self.service_actions = lambda: None
            say_ready()

    Server(("127.0.0.1", 0), None).serve_forever(0.05)


def run_dramatiq():
    import dramatiq
    from dramatiq.brokers.stub import StubBroker

    broker = StubBroker()
    dramatiq.Worker(broker, worker_threads=1).start()
    say_ready()
    heartbeat()


def run_rq():
    import fakeredis
    import rq

    class Worker(rq.Worker):
        def dequeue_job_and_maintain_ttl(self, *_):
            say_ready()
            heartbeat()

    Worker(["default"], connection=fakeredis.FakeRedis()).work(logging_level="ERROR")


def run_flask_in_a_request():
    """Holds one request open under Werkzeug's server, in a process that has loaded Django too."""
    import django.core.handlers.wsgi  # noqa: F401
    import flask
    from werkzeug.serving import make_server

    site = flask.Flask(__name__)

    @site.get("/")
    def view():
        say_ready()
        heartbeat()

    server = make_server("127.0.0.1", 0, site)
    with socket.create_connection(server.server_address) as client:
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        server.serve_forever()


if __name__ == "__main__":
    if sys.argv[1] == "module_level":
        say_ready()
        while True:
            sum(range(1000))
    globals()[f"run_{sys.argv[1]}"]()
