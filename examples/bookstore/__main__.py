"""Serves the bookstore on loopback, prints its pid, and plays a customer for ten minutes."""

import http.client
import itertools
import os
import sys
import threading
import time
from wsgiref.simple_server import WSGIRequestHandler, make_server

from bookstore import stock_server
from bookstore.app import create_app

LIFETIME_SECONDS = 600
PAUSE_SECONDS = 0.02


class QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> None:
    stock_address = stock_server.start()
    server = make_server("127.0.0.1", 0, create_app(stock_address), handler_class=QuietHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"The stock server is at {stock_address}. The pid is:", file=sys.stderr)
    print(os.getpid(), flush=True)
    closing_time = time.monotonic() + LIFETIME_SECONDS
    for shelf in itertools.takewhile(lambda _: time.monotonic() < closing_time, itertools.count(1)):
        connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
        connection.request("GET", f"/shelves/{shelf}")
        connection.getresponse().read()
        connection.close()
        time.sleep(PAUSE_SECONDS)


main()
