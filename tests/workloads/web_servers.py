"""A Flask view and a FastAPI endpoint, a server for each on loopback, and their client."""

import asyncio
import http.client
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import fastapi
import flask

wsgi = flask.Flask(__name__)
asgi = fastapi.FastAPI()


@wsgi.route("/")
def view():
    time.sleep(0.002)
    return str(os.getpid())


@asgi.get("/")
async def endpoint():
    await asyncio.sleep(0.002)
    return os.getpid()


def serve(server):
    """Starts `python -m SERVER`, with {fd} for the listening socket. Returns its pid."""
    global listener, process
    listener = socket.create_server(("127.0.0.1", 0))
    process = subprocess.Popen(
        [sys.executable, "-m", *server.format(fd=listener.fileno()).split()],
        pass_fds=[listener.fileno()],
        cwd=os.path.dirname(__file__),
        stdout=subprocess.DEVNULL,
    )
    return process.pid


def get(_):
    connection = http.client.HTTPConnection(*listener.getsockname())
    connection.request("GET", "/")
    worker = int(connection.getresponse().read())
    connection.close()
    return worker


def send(requests):
    """Sends requests, and returns how many each worker answered."""
    with ThreadPoolExecutor(8) as pool:
        workers = list(pool.map(get, range(requests)))
    return {worker: workers.count(worker) for worker in workers}


def wait_for_workers(count):
    seen = set()
    while len(seen) < count:
        seen.update(send(16))


def stop():
    process.terminate()
    process.wait()
