"""Serves the shop on loopback, prints its pid, and plays a customer for ten minutes."""

import http.client
import itertools
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from shop import views

LIFETIME_SECONDS = 600


class Shop(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            status, body = 200, views.checkout(int(self.path.rpartition("/")[2]))
        except views.CardDeclined:
            status, body = 402, "card declined"
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Shop)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(os.getpid(), flush=True)
    closing_time = time.monotonic() + LIFETIME_SECONDS
    for order in itertools.takewhile(lambda _: time.monotonic() < closing_time, itertools.count(1)):
        connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
        connection.request("POST", f"/checkout/{order}")
        connection.getresponse().read()
        connection.close()


main()
