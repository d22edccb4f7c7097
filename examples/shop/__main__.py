"""Serves the shop on loopback, prints its pid, and plays a customer for ten minutes."""

import http.client
import itertools
import os
import threading
import time
from wsgiref.simple_server import WSGIRequestHandler, make_server

from shop.app import create_app

LIFETIME_SECONDS = 600
VISIT = [("GET", "/products"), ("GET", "/cart"), ("POST", "/checkout")]


class QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> None:
    server = make_server("127.0.0.1", 0, create_app(), handler_class=QuietHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(os.getpid(), flush=True)
    closing_time = time.monotonic() + LIFETIME_SECONDS
    for order in itertools.takewhile(lambda _: time.monotonic() < closing_time, itertools.count(1)):
        for method, page in VISIT:
            connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
            connection.request(method, f"{page}/{order}")
            connection.getresponse().read()
            connection.close()


main()
