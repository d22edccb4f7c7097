"""The faults in a WSGI and an ASGI application that use no framework."""

import logging

from planted import faults

logging.disable()


def status_of(path):
    return {"/health": 200, "/broken": 500}.get(path, 200 if "/orders/" in path else 404)


def parse_order(path, query):
    return query.partition("=")[2], int(path.rpartition("/")[2])


def show_order(fault, number):
    faults.BLOCKING[fault](number)


async def await_order(fault, number):
    await faults.AWAITED[fault](number)


def wsgi(environ, start_response):
    path = environ["PATH_INFO"]
    if "/orders/" in path:
        show_order(*parse_order(path, environ["QUERY_STRING"]))
    start_response(f"{status_of(path)} Done", [("Content-Length", "2")])
    return [b"ok"]


async def asgi(scope, receive, send):
    if scope["type"] != "http":
        return
    path = scope["path"]
    if "/orders/" in path:
        await await_order(*parse_order(path, scope["query_string"].decode()))
    await send({"type": "http.response.start", "status": status_of(path), "headers": []})
    await send({"type": "http.response.body", "body": b"ok"})
