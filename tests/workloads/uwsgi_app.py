"""An application for uWSGI, and its client on loopback."""

import http.client
import os
import socket
import subprocess
import sys


def application(environment, start_response):
    start_response("200 OK", [])
    return [b"%d" % os.getpid()]


def serve():
    """Starts uWSGI, and returns the master's pid once both workers have answered."""
    global listener
    listener = socket.create_server(("127.0.0.1", 0))
    options = (
        "--master --processes 2 --threads 2 --module uwsgi_app --disable-logging --http-socket"
    )
    process = subprocess.Popen(
        [f"{sys.prefix}/bin/uwsgi", *options.split(), f"fd://{listener.fileno()}"],
        pass_fds=[listener.fileno()],
        cwd=os.path.dirname(__file__),
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    workers = set()
    while len(workers) < 2:
        workers.add(get())
    return process.pid


def get():
    connection = http.client.HTTPConnection(*listener.getsockname())
    connection.request("GET", "/")
    return int(connection.getresponse().read())


def send(requests):
    return len([get() for _ in range(requests)])
