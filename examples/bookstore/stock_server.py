"""An XML-RPC server that stands for a database. A query takes 2 ms, whatever its size."""

import threading
import time
from xmlrpc.server import SimpleXMLRPCRequestHandler, SimpleXMLRPCServer

QUERY_SECONDS = 0.002


class KeepAliveHandler(SimpleXMLRPCRequestHandler):
    protocol_version = "HTTP/1.1"


class Stock:
    def count(self, book: int) -> int:
        return self.count_many([book])[0]

    def count_many(self, books: list[int]) -> list[int]:
        time.sleep(QUERY_SECONDS)
        return [book % 7 for book in books]


def start() -> str:
    """Serves on loopback from a thread of its own, and returns the address."""
    server = SimpleXMLRPCServer(("127.0.0.1", 0), KeepAliveHandler, logRequests=False)
    server.register_instance(Stock())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"127.0.0.1:{server.server_address[1]}"
