"""Runs shapes.libraries in a real server: `celery`, `gunicorn` or `ddtrace`.

It prints its pid when it is ready. For each number that it reads, it makes that many requests.
"""

import multiprocessing
import os
import socket
import sys
import threading
import urllib.request

finished = multiprocessing.Semaphore(0)


def say(number):
    print(number, file=sys.__stdout__, flush=True)


def serve_commands(call):
    say(os.getpid())
    # Reading `sys.stdin` would hold its lock, and a forked worker would hang when it closes it.
    for line in open(os.dup(0)):
        for _ in range(int(line)):
            call()
        say(int(line))


def serve_commands_in_a_thread(call):
    threading.Thread(target=serve_commands, args=(call,), daemon=True).start()


def run_celery():
    from celery import signals

    from shapes import libraries

    def call():
        for task in (libraries.send_mail, libraries.resize, libraries.clean_up):
            task.delay()
        for _ in range(3):
            finished.acquire()

    libraries.queue.conf.update(
        broker_url="memory://",
        broker_transport_options={"polling_interval": 0.01},
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=0,
    )
    signals.task_postrun.connect(lambda **_: finished.release(), weak=False)
    signals.worker_ready.connect(lambda **_: serve_commands_in_a_thread(call), weak=False)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    libraries.queue.start(["--quiet", "worker", "--concurrency=2", *quiet])


def run_gunicorn():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.urls import path
    from gunicorn.app.base import BaseApplication

    from shapes import libraries

    global application, urlpatterns
    urlpatterns = [path(view, getattr(libraries, view)) for view in ("orders", "invoices")]
    settings.ROOT_URLCONF, settings.ALLOWED_HOSTS = __name__, ["127.0.0.1"]
    application = get_wsgi_application()
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call():
        for view in ("orders", "invoices", "invoices"):
            direct.open(f"http://127.0.0.1:{port}/{view}").read()

    class Server(BaseApplication):
        def load_config(self):
            self.cfg.set("bind", f"fd://{listener.fileno()}")
            self.cfg.set("loglevel", "error")
            self.cfg.set("control_socket_disable", True)
            self.cfg.set("post_worker_init", lambda _: finished.release())

        def load(self):
            return application

    threading.Thread(
        target=lambda: finished.acquire() and serve_commands(call), daemon=True
    ).start()
    Server().run()


def run_ddtrace():
    # ddtrace reports only to these two sockets, which nothing serves.
    agent, metrics = socket.socket(), socket.socket(type=socket.SOCK_DGRAM)
    for sink in (agent, metrics):
        sink.bind(("127.0.0.1", 0))
    os.environ["DD_TRACE_AGENT_URL"] = f"http://127.0.0.1:{agent.getsockname()[1]}"
    os.environ["DD_DOGSTATSD_URL"] = f"udp://127.0.0.1:{metrics.getsockname()[1]}"
    uploads = "INSTRUMENTATION_TELEMETRY REMOTE_CONFIGURATION CRASHTRACKING SYMBOL_DATABASE_UPLOAD"
    os.environ.update({f"DD_{feature}_ENABLED": "false" for feature in uploads.split()})
    import ddtrace.auto  # noqa: F401
    import flask

    site = flask.Flask(__name__)
    site.get("/")(home)
    stub = home.__code__

    def call():
        site.test_client().get("/")
        assert home.__code__ is not stub, "ddtrace no longer rewrites a view at its first call"

    serve_commands(call)


def home():
    return ""


if __name__ == "__main__":
    globals()[f"run_{sys.argv[1]}"]()
